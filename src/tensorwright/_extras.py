"""Optional dependencies, imported on first use."""

import importlib
import json
from typing import Any

from tensorwright._errors import Error


class MissingExtraError(Error, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an error with the command that installs its `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which the {extra!r} extra installs: "
            f'pip install "{_requirement(extra)}"'
        ) from error


def _requirement(extra: str) -> str:
    """Name the place that this copy was installed from, since the name alone may not find it."""
    from importlib import metadata

    try:
        origin = json.loads(
            metadata.distribution("tensorwright").read_text("direct_url.json") or ""
        )
    except (metadata.PackageNotFoundError, ValueError):
        return f"tensorwright[{extra}]"
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return f"tensorwright[{extra}] @ {url}"
