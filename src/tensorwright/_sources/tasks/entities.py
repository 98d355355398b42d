"""Entities: the labelled spans of a text, from a head that classifies each token."""

from tensorwright._ops import text as text_ops
from tensorwright._sources.architectures.layers import width_of
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright._sources.tasks.classification import labels_of


def build(assembly: Assembly) -> Outputs:
    text, windows = assembly.read_windows("text")
    logits = assembly.logits(assembly.text_network.token_logits(text.tokens), 3)
    found = text_ops.entities(windows, logits, labels_of(assembly.config, width_of(logits)))
    return assembly.lists(
        dict(zip(("start", "end", "label", "score", "count"), found, strict=True))
    )
