"""Sparse embeddings: a weight for each word of the vocabulary that a text evokes, as in SPLADE."""

import tensorwright as tw
from tensorwright._ops import text as text_ops
from tensorwright._sources.repository import Settings
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright._sources.tasks.modules import modules_of
from tensorwright.dtypes import Float32

MODULES = ("SpladePooling",)


def build(assembly: Assembly) -> Outputs:
    repository = assembly.repository
    settings = next((x.settings(repository) for x in modules_of(repository)), Settings("", {}))
    takes_largest = settings.one_of("pooling_strategy", "max", "sum") == "max"
    logs_twice = settings.one_of("activation_function", "relu", "log1p_relu") != "relu"
    settings.refuse_others("word_embedding_dimension", "embedding_dimension", "chunk_size")
    repository.settings("config_sentence_transformers.json").refuse("max_active_dims")

    text, windows = assembly.read_windows("text")
    logits = assembly.logits(assembly.text_network.vocabulary_logits(text.tokens), 3)
    x = tw.nn.relu(logits) * text.tokens.mask.cast(Float32)[..., None]
    if takes_largest:  # The logarithm keeps the order, so it can wait until only these are left.
        x = tw.max(x, axis=1, keepdims=True)
    x = tw.log1p(tw.log1p(x) if logs_twice else x)
    indices, values, count = text_ops.nonzeros(windows, tw.sum(x, axis=1))
    return assembly.lists({"indices": indices, "values": values, "count": count})
