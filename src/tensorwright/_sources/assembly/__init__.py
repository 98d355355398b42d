"""`pretrained`: a whole model, from raw input to answer, assembled from a repository's files.

For `sentence-transformers/all-MiniLM-L6-v2`:

1. `tasks` finds in `modules.json` that the model makes embeddings.
2. `text` tokenizes the input, with the longest length of `sentence_bert_config.json`.
3. `networks` finds no ONNX file, so `encoder` builds BERT on the weights in `model.safetensors`.
4. `embeddings` adds the modules that follow: mean pooling, and normalisation. For the other tasks,
   `tasks` turns logits into scores or labels.
5. `workbench`, which has collected the weights and the inner values' names, exports the graph.
"""

from __future__ import annotations

import os
from typing import Literal, TypeAlias, get_args

from tensorwright._base.errors import InputError, ModelError, no_such, with_context
from tensorwright._model import Model

Task: TypeAlias = Literal["embedding", "rerank", "classification"]
Pooling: TypeAlias = Literal[
    "mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"
]


def pretrained(
    source: str | os.PathLike[str],
    task: Task | None = None,
    *,
    file: str | None = None,
    pooling: Pooling | None = None,
    max_length: int | None = None,
    long_text: Literal["cut", "refuse"] | None = None,
) -> Model:
    """Make a model that takes text or pictures, from `hf://owner/repo` or a folder.

    Each argument is needed only where the repository does not state it.

    Args:
        source: The repository. Only the files that are needed are downloaded.
        task: `"embedding"` takes `text` or `image`, and gives `embedding`. `"rerank"` takes `query`
            and `text`, and gives `score`. `"classification"` takes `text` or `image`, and gives
            `label` and `probabilities`.
        file: The ONNX file to use, by its path in the repository, or `"model.safetensors"`.
        pooling: How the vectors of a row's tokens become one embedding.
        max_length: The most tokens to keep of a text, special ones included.
        long_text: What to do with a longer text. Embeddings and reranking cut it by default.
    """
    from tensorwright._sources.assembly.tasks import assemble
    from tensorwright._sources.long_text import check_long_text
    from tensorwright._sources.repository import Repository
    from tensorwright._sources.tokenizer import check_max_length

    for noun, value, known in (("task", task, Task), ("pooling method", pooling, Pooling)):
        if value is not None and value not in get_args(known):
            raise InputError(no_such(noun, value, get_args(known)))
    check_max_length(max_length)
    check_long_text(long_text)
    try:
        return assemble(Repository(source), task, file, pooling, max_length, long_text)
    except ModelError as error:
        raise with_context(f"Cannot load {source}", error) from error.__cause__
