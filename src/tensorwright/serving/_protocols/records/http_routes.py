"""`/models/NAME/predict`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import orjson

from tensorwright._base.errors import DecodeError
from tensorwright._runtime.batching import Outcome
from tensorwright._tables.columns import ColumnChoice, Columns, Header, as_flag, bind
from tensorwright._wire import DecodeLimits
from tensorwright.serving._codecs.documents import read_json
from tensorwright.serving._codecs.streaming import array_of_rows
from tensorwright.serving._core import RequestContext, RowPrediction, Servable
from tensorwright.serving._core.scheduler import result_bytes
from tensorwright.serving._protocols.endpoints import HttpReply, HttpRequest, Route, json_reply
from tensorwright.serving._protocols.records.description import BODIES

if TYPE_CHECKING:
    from tensorwright._tables.feeder import Feeder
    from tensorwright._tables.results import Results

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_COPIES = 4
"""A value is parsed, spelt as text, put in a column, and then converted."""
_MOST_CELLS = 2**21
_tables: WeakKeyDictionary[Servable, tuple[Feeder, Results]] = WeakKeyDictionary()


def predict(context: RequestContext, request: HttpRequest) -> HttpReply | RowPrediction[HttpReply]:
    """Run a model on one JSON record, on a list of them, or on a picture or a recording."""
    from tensorwright._tables import records, spelling

    model = context.admit(request.model, request.version)
    given = _parsed(context, model, request)
    rows = given if type(given) is list else [given]
    if not rows:
        return json_reply([])
    if set(map(type, rows)) != {dict}:
        example = f"{{{orjson.dumps(next(iter(model.inputs), 'x')).decode()}: ...}}"
        raise DecodeError(f"Expected a record such as {example}, or a list of them.")
    choice = ColumnChoice(model.keys)

    def bound(header: Header) -> Columns:
        columns = bind(model.signature, choice, header, _as_servers_flag)
        if len(rows) * len(columns.dtypes) > _MOST_CELLS:
            raise DecodeError(f"The records have over {_MOST_CELLS:,} cells. Send fewer at a time.")
        return columns

    feeder, results = _table_of(model)
    feed = feeder.from_records(records.record_groups(rows, bound, model.media))
    feed.raise_first_fault("Record", "key")
    is_list = type(given) is list

    def reply(outcomes: list[Outcome]) -> HttpReply:
        outputs = results.table(results.columns(feed.rows, outcomes, feed.faults)[1])
        feed.raise_first_fault("Record", "key")
        if not is_list:
            return HttpReply(spelling.json_records(outputs)[0])

        def write(span: slice) -> bytes:
            return b"[%b]" % b",".join(spelling.json_records(outputs[span]))

        return json_reply(array_of_rows(len(outputs), result_bytes(outcomes) // 4, write))

    return RowPrediction(model, feed.blocks, reply)


def _table_of(model: Servable) -> tuple[Feeder, Results]:
    """These study the model's graph, so they are kept for as long as the model is."""
    from tensorwright._tables.feeder import Feeder
    from tensorwright._tables.results import Results

    if model not in _tables:
        batcher = model.row_batcher
        feeder = Feeder(batcher.packer.row_fields, model.model)
        _tables[model] = feeder, Results(model.signature, batcher.axis, [*model.outputs], None)
    return _tables[model]


def _as_servers_flag(name: str, keys: list[str]) -> str:
    return f"the server's {as_flag(name, keys)}"


def _parsed(context: RequestContext, model: Servable, request: HttpRequest) -> Any:
    body, kind = request.body, request.headers.get(b"content-type", b"")
    file_keys = [model.keys.get(name, [name])[0] for name in model.media]
    if kind.startswith(b"multipart/form-data"):
        from tensorwright.serving._codecs.forms import read_form

        fields, files = read_form(body, kind)
        if len(files) == len(file_keys) == 1:  # Clients call their upload "file", or anything.
            files = dict(zip(file_keys, files.values(), strict=True))
        return {**fields, **files}
    if len(file_keys) == 1 and not _JSON_START.match(body):
        return {file_keys[0]: body}
    return read_json(body, DecodeLimits(max_bytes=context.core.parse_limits.max_bytes // _COPIES))


ROUTES = [Route("POST", "/models/{model}/predict", predict, "records", bodies=BODIES, is_slow=True)]
