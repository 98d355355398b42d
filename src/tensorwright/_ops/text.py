"""Tokenizing, as an op. `tw.text.Tokenizer` finds the definition that this takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorwright._graph.graph import NamePool, graph_for, outermost
from tensorwright._graph.output import Output, build, note_dim_names
from tensorwright._ops.arguments import arguments_of, rows_of
from tensorwright._primitives.opaque import HostCall
from tensorwright._primitives.spec import Spec, agree
from tensorwright.dtypes import Int64, String

RESULTS = ("input_ids", "attention_mask", "token_type_ids")


def tokenize(
    strings: Sequence[Output[String]], attributes: Mapping[str, object]
) -> dict[str, Output[Int64]]:
    """Each row of one text or of a pair, as ids padded to the longest row.

    `docs/raw-inputs.md` lists the attributes. Those that are `None` are left out.
    """
    with arguments_of("Tokenizer", *strings):
        rows = agree([rows_of(text) for text in strings], "the numbers of texts in a pair")
    graph = graph_for(strings)
    spec = Spec(Int64, (rows, NamePool(outermost(graph)._dim_names).claim("tokens")))
    note_dim_names(graph, spec)
    stated = {name: value for name, value in attributes.items() if value is not None}
    results = build(HostCall((spec,) * len(RESULTS), "Tokenize", stated), strings)
    return dict(zip(RESULTS, results, strict=True))
