"""Tokenizing, as an op. `tw.text.Tokenizer` finds the definition that this takes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorwright._graph.graph import NamePool, graph_for, outermost
from tensorwright._graph.output import Output, build, note_dim_names
from tensorwright._ops.arguments import arguments_of, rows_of
from tensorwright._primitives.opaque import HostCall
from tensorwright._primitives.spec import Spec, agree
from tensorwright.dtypes import Int64, String

RESULTS = ("input_ids", "attention_mask", "token_type_ids")


def tokenize(
    texts: Sequence[Output[String]], definition: str, max_length: int | None, pad_id: int
) -> dict[str, Output[Int64]]:
    """Each row of one text or of a pair, as ids padded to the longest row."""
    with arguments_of("Tokenizer", *texts):
        rows = agree([rows_of(text) for text in texts], "the numbers of texts in a pair")
    graph = graph_for(texts)
    spec = Spec(Int64, (rows, NamePool(outermost(graph)._dim_names).claim("tokens")))
    note_dim_names(graph, spec)
    attributes = {"tokenizer": definition, "max_length": max_length or 0, "pad_id": pad_id}
    results = build(HostCall((spec,) * len(RESULTS), "Tokenize", attributes), texts)
    return dict(zip(RESULTS, results, strict=True))
