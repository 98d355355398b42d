"""`/models/NAME/predict`."""

import re
from typing import Any

import orjson

from tensorwright._base.errors import DecodeError, Error, with_context
from tensorwright._runtime.batching import Outcome
from tensorwright._tables.columns import ColumnChoice, as_flag, bind
from tensorwright._wire import DecodeLimits
from tensorwright.serving._codecs.documents import read_json
from tensorwright.serving._codecs.streaming import array_of_rows
from tensorwright.serving._core import RequestContext, RowPrediction, Servable
from tensorwright.serving._core.scheduler import result_bytes
from tensorwright.serving._protocols.endpoints import (
    HttpReply,
    HttpRequest,
    Route,
    json_reply,
)
from tensorwright.serving._protocols.records.description import BODIES

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_COPIES = 4
"""A value is parsed, spelt as text, put in a column, and then converted."""
_MOST_CELLS = 2**21


def predict(context: RequestContext, request: HttpRequest) -> HttpReply | RowPrediction[HttpReply]:
    """Run a model on one JSON record, on a list of them, or on the bytes of a picture."""
    from tensorwright._tables import blocks, records, results, spelling

    model = context.admit(request.model, request.version)
    given = _parsed(context, model, request.body)
    rows = given if type(given) is list else [given]
    if not rows:
        return json_reply([])
    if set(map(type, rows)) != {dict}:
        example = f"{{{orjson.dumps(next(iter(model.inputs), 'x')).decode()}: ...}}"
        raise DecodeError(f"Expected a record such as {example}, or a list of them.")
    header, batcher = records.header_of(rows), model.row_batcher
    columns = bind(
        model.signature,
        ColumnChoice(model.keys),
        header,
        lambda *fed: f"the server's {as_flag(*fed)}",
    )
    if len(rows) * len(columns.dtypes) > _MOST_CELLS:
        raise DecodeError(f"The records have over {_MOST_CELLS:,} cells. Send fewer at a time.")
    blocks.check_widths(columns.inputs, batcher.packer.row_fields)
    table = results.Results(model.signature, batcher.axis, list(model.outputs))
    chunk = records.chunk_of(rows, header, columns, model.pictures)
    made, faults = blocks.make_blocks(chunk, columns.inputs, batcher.packer.row_fields)
    _raise_first(faults | {bad.row: (bad.column, bad.error) for bad in chunk.bad})
    is_list = type(given) is list

    def reply(outcomes: list[Outcome]) -> HttpReply:
        _, outputs = table.collect([positions for positions, _ in made], outcomes, faults)
        _raise_first(faults)
        if not is_list:
            return HttpReply(spelling.json_records(outputs)[0])

        def write(span: slice) -> bytes:
            return b"[%b]" % b",".join(spelling.json_records(outputs[span]))

        return json_reply(array_of_rows(len(outputs), result_bytes(outcomes) // 4, write))

    return RowPrediction(model, [block for _, block in made], reply)


def _parsed(context: RequestContext, model: Servable, body: bytes) -> Any:
    if len(model.pictures) == 1 and not _JSON_START.match(body):
        [name] = model.pictures
        return {model.keys.get(name, [name])[0]: body}
    return read_json(body, DecodeLimits(max_bytes=context.core.parse_limits.max_bytes // _COPIES))


def _raise_first(faults: dict[int, tuple[str | None, Error]]) -> None:
    if faults:
        key, error = faults[row := min(faults)]
        raise with_context(f"Record {row}" + (f", key {key!r}" if key else ""), error)


ROUTES = [Route("POST", "/models/{model}/predict", predict, "records", bodies=BODIES, is_slow=True)]
