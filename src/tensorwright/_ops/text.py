"""Text as token ids, and answers from its windows. See `docs/stored-formats.md`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensorwright._graph.graph import NamePool, graph_for, outermost
from tensorwright._graph.output import Output, build, note_dim_names
from tensorwright._onnx.marks import SPAN_COLUMNS
from tensorwright._ops.arguments import arguments_of, dims_of, rows_of
from tensorwright._primitives.opaque import HostCall
from tensorwright._primitives.spec import Spec, agree
from tensorwright.dtypes import Float32, Int64, String

RESULTS = ("input_ids", "attention_mask", "token_type_ids")


class Windows(NamedTuple):
    """Where each window lies."""

    text: Output[String]
    rows: Output[Int64]
    """The row that each window is of."""
    spans: Output[Int64]
    """Each token's place in that row's text."""


def tokenize(
    strings: Sequence[Output[String]], attributes: Mapping[str, object], results: int = 3
) -> tuple[Output[Int64], ...]:
    """Each row's ids, mask and type ids, padded to the longest row, and its prompt's length."""
    with arguments_of("Tokenizer", *strings):
        rows = agree([rows_of(text) for text in strings], "the numbers of texts in a pair")
    tokens = Spec(Int64, (rows, _new_dim(strings, "tokens")))
    specs = [tokens, tokens, tokens, Spec(Int64, (rows,))]
    return host_call("Tokenize", strings, specs[:results], attributes)


def tokenize_windows(
    strings: Sequence[Output[String]], attributes: Mapping[str, object]
) -> tuple[tuple[Output[Int64], ...], Windows]:
    """The four results of `tokenize` for each window, and where the windows lie."""
    dims = _new_dim(strings, "windows"), _new_dim(strings, "tokens")
    tokens, each, spans = (Spec(Int64, x) for x in (dims, dims[:1], (*dims, SPAN_COLUMNS)))
    *results, rows, places = host_call(
        "TokenizeWindows", strings, [tokens, tokens, tokens, each, each, spans], attributes
    )
    return tuple(results), Windows(strings[-2 if "prompts" in attributes else -1], rows, places)


def combine_windows(
    windows: Windows, mask: Output[Int64], values: Output[Float32], method: str
) -> Output[Float32]:
    """The largest of each row's `values`, or their mean by the windows' numbers of tokens."""
    width = dims_of(values)[1]
    spec = Spec(Float32, (rows_of(windows.text), width))
    operands = windows.text, windows.rows, mask, values
    return host_call("CombineWindows", operands, [spec], {"method": method, "width": width})[0]


def nonzeros(windows: Windows, values: Output[Float32]) -> tuple[Output[Any], ...]:
    """The positions and the values that are not 0 among each row's largest, and their count."""
    operands = windows.text, windows.rows, values
    return host_call("Nonzeros", operands, _lists(windows, Int64, Float32), {})


def entities(
    windows: Windows, logits: Output[Float32], labels: Sequence[str]
) -> tuple[Output[Any], ...]:
    """The starts, ends, labels and scores of each row's entities, and their count."""
    specs = _lists(windows, Int64, Int64, String, Float32)
    return host_call("Entities", (*windows, logits), specs, {"labels": list(labels)})


def answer(
    windows: Windows, logits: Output[Float32], longest: int, has_class_token: bool
) -> tuple[Output[Any], ...]:
    """Each row's best answer of `longest` tokens at most, with its start, its end and its score."""
    specs = [Spec(dtype, (rows_of(windows.text),)) for dtype in (String, Int64, Int64, Float32)]
    attributes = {"longest": longest, "class_token": int(has_class_token)}
    return host_call("Answer", (*windows, logits), specs, attributes)


def generate(
    inputs: Sequence[Output[Any]], attributes: Mapping[str, object]
) -> tuple[Output[String], ...]:
    """Each row's new text, and why it ended."""
    return host_call("Generate", inputs, [Spec(String, (rows_of(inputs[0]),))] * 2, attributes)


def _lists(windows: Windows, *dtypes: Any) -> list[Spec]:
    dims = rows_of(windows.text), _new_dim(windows, "longest")
    return [*(Spec(dtype, dims) for dtype in dtypes), Spec(Int64, dims[:1])]


def _new_dim(operands: Sequence[Output[Any]], name: str) -> str:
    return NamePool(outermost(graph_for(operands))._dim_names).claim(name)


def host_call(
    name: str,
    operands: Sequence[Output[Any]],
    specs: Sequence[Spec],
    attributes: Mapping[str, object],
) -> tuple[Output[Any], ...]:
    """One of our own operators. Attributes that are `None` are left out."""
    for spec in specs:
        note_dim_names(graph_for(operands), spec)
    stated = {key: value for key, value in attributes.items() if value is not None}
    return build(HostCall(tuple(specs), name, stated), operands)
