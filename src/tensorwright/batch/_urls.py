"""URLs as people write them: a key is literal, as for `aws s3`, and a password may hold a slash."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

# What follows a colon is a port, and no password, if it is digits and then a slash.
_CREDENTIALS = r"[^/:]*:(?!\d+/)[^@]*@(?:[^/@]*@)*|[^/]*@"
_URL = re.compile(rf"(?s)(.*?)://({_CREDENTIALS})?([^/?]*)(.*)")
_STORES = ("s3", "gs", "gcs", "file")
_STORE_OPTIONS = re.compile(
    r"(?i)\?(?:region|scheme|endpoint_override|smart_defaults|location|project_id"
    r"|(?:allow|tls|retry|access|secret|session|x-amz)[_-][\w-]+)="
)
_ANY_OPTIONS = re.compile(r"\?[\w.-]+=")


@dataclass(frozen=True)
class Url:
    """A URL in parts, of which only `label` may be shown."""

    scheme: str
    credentials: str = field(repr=False)
    host: str
    path: str
    options: str = field(repr=False)
    """Arrow's, such as `?region=eu-west-1`. Any other question mark is part of the path."""

    @classmethod
    def parse(cls, text: str) -> Url | None:
        if not (found := _URL.fullmatch(text)):
            return None
        scheme, credentials, host, rest = found.groups("")
        options = (_STORE_OPTIONS if scheme.lower() in _STORES else _ANY_OPTIONS).search(rest)
        end = options.start() if options else len(rest)
        return cls(scheme.lower(), credentials.removesuffix("@"), host, rest[:end], rest[end:])

    @property
    def label(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}".rstrip("/")

    def for_arrow(self) -> str:
        """Escaped, so that Arrow's strict parser finds the same parts."""
        secret = ":".join(quote(unquote(x), safe="") for x in self.credentials.split(":", 1))
        path = self.path
        if self.scheme == "file":  # Programs write these with escapes, and people without.
            path = quote(path, safe="/:") if _has_stray_percent(path) else quote(path, safe="/:%")
        elif self.scheme != "hf" and not self.scheme.startswith("fsspec+"):
            path = quote(path)
        return f"{self.scheme}://{secret and f'{secret}@'}{self.host}{path}{self.options}"


def _has_stray_percent(path: str) -> bool:
    return bool(re.search("%(?![0-9A-Fa-f]{2})", path))


def without_password(text: str) -> str:
    """A path or an address for a message. `Path` makes `s3://a:b@c` into `s3:/a:b@c`."""
    return re.sub(rf"^([a-z][\w+]+:/+)(?:{_CREDENTIALS})", r"\1", text)
