"""Loading a model from the start-up cache, if its files are what they were.

The cache holds a copy of the whole model, so what is asked of it later never depends on files that
may have changed since. That copy is mapped, and is read only if something needs the graph.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tensorwright._base import cache
from tensorwright._base.cache import Bytes, Key
from tensorwright._base.mapping import (
    LEAST_MAPPED_BYTES,
    Fingerprint,
    Read,
    recording_reads,
    release,
)
from tensorwright._base.starting import import_onnx_ir
from tensorwright._model import Model
from tensorwright._model.memo import Memo, Origin
from tensorwright._sources import trees

if TYPE_CHECKING:
    import onnx_ir as ir


def remembered(source: Key, build: Callable[[], Model]) -> Model:
    """The model that `build` makes. `source` names all that decides it, but the files' content."""
    if not cache.most_bytes():
        return build()
    if (paths := cache.recall(("files", source))) and (model := _recalled(source, paths)):
        return model
    with recording_reads() as reads:
        model = build()
    # The memo must not hold the model, or only the cycle collector would free its weights.
    file = reads[0].content if _is_one_file(source, [read.path for read in reads]) else b""
    store = partial(_store, source, reads, file, model._without_memo())
    open_files = {read.path: read.fingerprint for read in reads if read.may_change}
    is_unchanged = partial(_are_as, open_files) if open_files else None
    size = sum(len(read.content) for read in reads)
    model._memo = Memo(Origin(store, None, file, is_unchanged, size))
    return model


def _is_one_file(source: Key, paths: Sequence[str]) -> bool:
    """Such a model is copied as it is, and any other is written as one ONNX message."""
    return source == (*paths,)


def _recalled(source: Key, paths: Sequence[str]) -> Model | None:
    try:
        identity = _identity(source, {path: _current_digest(path) for path in paths})
    except OSError:
        return None
    header = cache.recall((identity, "header"))
    if header is None or (content := cache.recall_bytes((identity, "model"))) is None:
        return None
    origin = Origin(None, identity, content if _is_one_file(source, paths) else b"")
    return Model._deferred(header, partial(_read, content), Memo(origin))


def _read(content: memoryview) -> ir.Model:
    import_onnx_ir()
    from tensorwright._onnx.reading import read

    forest = trees.from_file(content)
    return forest._ir if forest else read(content, None)


def _store(source: Key, reads: Sequence[Read], file: Bytes, model: Model) -> str | None:
    digests = {read.path: _digest(read.content) for read in reads}
    # Weights that are read on demand may have come from a file that has been rewritten since.
    if not reads or not _are_as(files := {read.path: read.fingerprint for read in reads}):
        return None
    for read in reads:
        if read.is_settled:
            cache.keep(("digest", read.fingerprint), digests[read.path])
    identity = _identity(source, digests)
    whole, size = ([file], len(file)) if file else _serialized(model)

    def chunks() -> Iterator[Bytes]:
        yield from whole
        if not _are_as(files):
            raise OSError("The model's files have changed.")

    if not cache.keep_bytes((identity, "model"), chunks(), size):
        return None
    cache.keep((identity, "header"), model._header)
    if cache.recall(("files", source)) != [*digests]:
        cache.forget(("files", source))
        cache.keep(("files", source), [*digests])
    return identity


def _serialized(model: Model) -> tuple[Iterable[Bytes], int]:
    from tensorwright._onnx.writing import Serialization

    whole = Serialization(model._ir)
    return whole.chunks(), whole.size


def _are_as(files: Mapping[str, Fingerprint]) -> bool:
    try:
        return all(Fingerprint.of(Path(path).stat()) == was for path, was in files.items())
    except OSError:
        return False


def _identity(source: Key, digests: dict[str, str]) -> str:
    return hashlib.sha256(repr((source, digests)).encode()).hexdigest()


def _current_digest(path: str) -> str:
    """A file's hash. It is computed again whenever the file's fingerprint is new."""
    if known := cache.recall(("digest", Fingerprint.of(Path(path).stat()))):
        return str(known)
    with Path(path).open("rb") as file:
        fingerprint = Fingerprint.of(os.fstat(file.fileno()))
        is_settled, digest = fingerprint.is_settled, hashlib.file_digest(file, "sha256").hexdigest()
        if is_settled and fingerprint == Fingerprint.of(os.fstat(file.fileno())):
            cache.keep(("digest", fingerprint), digest)
    return digest


def _digest(content: bytes | memoryview) -> str:
    hashed, view = hashlib.sha256(), memoryview(content)
    for start in range(0, len(view), LEAST_MAPPED_BYTES):
        hashed.update(piece := view[start : start + LEAST_MAPPED_BYTES])
        release(piece)
    return hashed.hexdigest()
