"""`pretrained`: a whole model, from raw input to answer, assembled from a repository's files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tensorwright._base.errors import ModelError, with_context
from tensorwright._base.starting import fewer_collections, import_onnx_ir
from tensorwright._model import Model
from tensorwright._onnx.marks import LongText
from tensorwright._sources.choices import Choices, Modality, Pooling, Task
from tensorwright._sources.defaults import Defaults, with_defaults
from tensorwright._sources.remembering import remembered

if TYPE_CHECKING:
    from tensorwright._sources.repository import Repository

__all__ = ["LongText", "Modality", "Pooling", "Task", "pretrained"]


def pretrained(
    source: str | os.PathLike[str],
    task: Task | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    modality: Modality | None = None,
    pooling: Pooling | None = None,
    prompts: Mapping[str, str] | None = None,
    dimensions: int | None = None,
    max_length: int | None = None,
    long_text: LongText | None = None,
    defaults: Defaults | None = None,
) -> Model:
    """Make a model that takes text or pictures, from `hf://owner/repo` or a folder.

    Each argument is needed only where the repository does not state it.

    Args:
        source: The repository. Only the files that are needed are downloaded.
        task: What the model is for, which decides its inputs and outputs.
        file: An ONNX file to use as the network, in place of the safetensors: its path in the
            repository, or the path of one that you exported.
        modality: Whether to take text or pictures, for a model that can take either.
        pooling: How the vectors of a row's tokens become one embedding.
        prompts: Prefixes by name, added to the repository's. The input `prompt_name` chooses one.
        dimensions: How many of an embedding's first values to keep. Vectors that had length 1 are
            scaled to have it again.
        max_length: The most tokens to read at once, special ones included.
        long_text: Whether to cut a longer text, to refuse it, or to read it in overlapping windows.
            Embeddings and reranking cut, entities and answers use windows, and the rest refuse.
        defaults: Values for the rows that leave out an optional input, such as `prompt_name`,
            `language` or `max_tokens`, in place of the repository's. A default for `query` or
            `question` makes that input optional.
    """
    path = os.fspath(file) if isinstance(file, os.PathLike) else file
    choices = Choices(task, path, modality, pooling, prompts, dimensions, max_length, long_text)
    choices.check()
    try:
        model = _from_repository(source, choices)
    except ModelError as error:
        raise with_context(f"Cannot load {source}", error) from error.__cause__
    return with_defaults(model, defaults) if defaults else model


def _from_repository(source: str | os.PathLike[str], choices: Choices) -> Model:
    from tensorwright._sources.repository import Repository

    repository, path = Repository(source), choices.file
    build = partial(_assemble, repository, choices)
    if (folder := repository.folder) is None:
        return build()
    # A file that is named may lie outside the repository.
    own_file = str(Path(path).absolute()) if path and Path(path).is_file() else None
    return remembered((str(folder), sorted(repository.names), repr(choices), own_file), build)


@fewer_collections("load")
def _assemble(repository: Repository, choices: Choices) -> Model:
    import_onnx_ir()
    from tensorwright._sources.tasks import assemble

    return assemble(repository, choices)
