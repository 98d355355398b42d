"""`BatchJob`: what to score and where the results go, and what follows from that."""

import dataclasses
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorwright._base.errors import InputError
from tensorwright._base.forks import cached_property
from tensorwright._model import Model
from tensorwright._runtime.batching.pace import Pace
from tensorwright._runtime.function import Function
from tensorwright._runtime.references import Target, parse_reference
from tensorwright._runtime.session import Session
from tensorwright._sources.options import ModelOptions
from tensorwright._tables.facts import media_inputs
from tensorwright._tensor import Field
from tensorwright.batch._checkpoint import FUNCTION
from tensorwright.batch._local import LocalRunner
from tensorwright.batch._options import ReadOptions, ScoringOptions
from tensorwright.batch._reading.files import MEDIA, Files, find_files, fingerprint
from tensorwright.batch._reading.reader import CHUNK_BYTES
from tensorwright.batch._storage import Location
from tensorwright.batch._targets import identity_of, model_of, resolve_target

if TYPE_CHECKING:
    from tensorwright.batch._ray import RayRunner

_FEWEST_ROWS, _MOST_ROWS = 256, 65536
# A chunk's rows times the model's bytes. This bounds the work that an interruption loses.
_CHUNK_WORK = 1 << 36
_FUNCTION_ROWS = 1024
_ASSUMED_OPEN_SIZE = 32  # For an output axis whose size the signature leaves open.


@dataclass(frozen=True)
class BatchJob:
    """The arguments of `run`, which describes them."""

    model: Any
    sources: Sequence[str]
    output: Location
    scoring: ScoringOptions = field(default_factory=ScoringOptions)
    reading: ReadOptions = field(default_factory=ReadOptions)
    errors: Location | None = None
    part_format: str | None = None
    """The format of the parts, if the output is a folder of them."""
    raw_text: bool = False
    overwrite: bool = False
    restart: bool = False
    chunk_rows: int | None = None
    threads: int | None = None
    ray: str | None = None
    actors: int | None = None
    model_options: ModelOptions | None = None

    @cached_property
    def target(self) -> Target:
        return resolve_target(self.model, self.model_options)

    def find_files(self) -> Files:
        media = next((kind for kind, x in media_inputs(model_of(self.target)).items() if x), None)
        try:
            return find_files(self.sources, self.reading.format, media)
        except OSError as error:
            raise InputError(f"Cannot list the input: {error}") from None

    def input_identity(self, files: Files) -> str:
        """Where this process does not read the files in turn, it does not look inside them."""
        with_content = not self.part_format and files.format not in MEDIA
        return fingerprint(files.paths, with_content=with_content)

    def identity(self, files: Files) -> dict[str, Any]:
        """What decides the output, under the names that unfinished jobs store it by."""
        options = dataclasses.asdict(self.scoring) | dataclasses.asdict(self.reading)
        options |= {"input": options.pop("inputs"), "from": options.pop("format")}
        options |= {"raw_text": self.raw_text, "to": self.part_format}
        if options["metric"] == "max":  # Older checkpoints lack the flag.
            options["metric"] = None
        flags = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
        if isinstance(self.target, Function):
            from tensorwright.batch._function_hash import function_hash

            flags[FUNCTION] = function_hash(self.target.function)
        return {"model": identity_of(self.target), "input": self.input_identity(files), **flags}

    def has_changed(self, files: Files, identity: str) -> bool:
        """Whether one of the files is no longer what it was when the job began."""
        if files.paths[0].remote:  # One listing, where asking for each would be a request each.
            listed = {file.path: file for file in self.find_files().paths}
            now = [listed.get(file.path) for file in files.paths]
        else:
            now = [file.find() for file in files.paths]
        present = files._replace(paths=[*filter(None, now)])
        return self.input_identity(present) != identity

    def runner(self) -> "LocalRunner | RayRunner":
        if self.ray is None:
            return LocalRunner(self.target, self.threads)
        from tensorwright.batch._ray import RayRunner

        return RayRunner(
            self._for_workers(), self.scoring.device, self.threads, self.ray, self.actors
        )

    def _for_workers(self) -> object:
        if isinstance(self.target, Model):
            return self.target.to_bytes()
        if reference := parse_reference(self.model):  # Each worker imports it for itself.
            module, name = reference
            file = Path(module if module.endswith(".py") else f"{module}.py")
            return f"{file.absolute() if file.exists() else module}:{name}"
        if isinstance(self.target, Session):
            raise InputError("A session cannot be sent to a cluster. Give its model.")
        return self.target

    def rows_a_chunk(self) -> int:
        """Fewer rows for a larger model, and for one whose results are large."""
        if self.chunk_rows:
            return self.chunk_rows
        values = sum(
            math.prod(dim if isinstance(dim, int) else _ASSUMED_OPEN_SIZE for dim in dims[1:])
            for output in self._outputs()
            if (dims := output.shape.dims)
        )
        by_work = _FUNCTION_ROWS
        if model := model_of(self.target):
            size = model._kept("stored bytes", lambda: _stored_size(model))
            by_work = min(max(_CHUNK_WORK // size, _FEWEST_ROWS), _MOST_ROWS)
        return max(1, min(by_work, CHUNK_BYTES // max(4 * values, 1)))

    def pace(self) -> Pace | None:
        """What cuts chunks shorter, where only the results can show how large they are."""
        if all(x.shape.dims is not None and x.shape[1:].is_fully_defined for x in self._outputs()):
            return None
        return Pace(2 * CHUNK_BYTES, is_size_known=False)

    def _outputs(self) -> list[Field]:
        fields, chosen = self.target.signature.outputs, self.scoring.outputs
        return [output for name, output in fields.items() if name in (chosen or [name])]

    def check_targets(self, files: Files) -> None:
        """Refuse places that cannot be written, or that would overwrite the input."""
        targets = [x for x in (self.errors, None if self.part_format else self.output) if x]
        if self.errors and _real(self.errors) == _real(self.output):
            raise InputError("--errors needs a file of its own, but names the output.")
        for target in targets:
            path, is_local = Path(target.path), not target.remote
            if is_local and not path.parent.is_dir():
                raise InputError(
                    f"Cannot write {target}, because there is no folder {target.parent}."
                )
            if is_local and path.exists() and not path.is_file():
                raise InputError(f"Cannot write {target}, because it is not a regular file.")
            if target.find() and any(
                _is_same(target, x) for x in [*files.paths, *self._model_files()]
            ):
                raise InputError(f"{target} is part of the input, which is never overwritten.")
        if self.part_format:
            folder = f"{_real(self.output)}/"
            sources = [f"{_real(Location.of(source))}/" for source in self.sources]
            if any(map(folder.startswith, sources)) or any(x.startswith(folder) for x in sources):
                raise InputError(
                    f"The parts in {self.output} would mix with the input. Put them apart."
                )

    def _model_files(self) -> list[Location]:
        """A tree model's own file may be named like an output."""
        is_file = isinstance(self.model, str | os.PathLike) and os.path.isfile(self.model)  # noqa: PTH113
        return [Location.of(self.model)] if is_file else []


def _stored_size(model: Model) -> int:
    from tensorwright._onnx.writing import Serialization

    return Serialization(model._ir).size


def _real(place: Location) -> str:
    return place.label if place.remote else os.path.realpath(place.path)


def _is_same(one: Location, other: Location) -> bool:
    if one.remote or other.remote:
        return one.label == other.label
    return Path(one.path).samefile(other.path)
