"""A job whose output is a folder of parts. Each worker reads its own piece and writes its own part.

While the job is unfinished, the folder also has `_progress`, with:

- `job.json`: the format's version, what decides the output, and the rows in a piece.
- `part-00007.json`: a receipt with the part's counts. It is written last, so a part that has one is
  done, and any other is simply made again.
- `part-00007.errors`: the part's bad rows, as Parquet, if it has any.

`job.json` has the permissions of the parts that the job replaces, and passes them to the new ones.
At the end `_SUCCESS` is written and `_progress` removed.
"""

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tensorwright._base.errors import DecodeError, InputError
from tensorwright._runtime.batching.pace import Pace
from tensorwright.batch._checkpoint import RESTART, Progress, check_same_job
from tensorwright.batch._job import BatchJob
from tensorwright.batch._processor import (
    ERROR_SCHEMA,
    ChunkProcessor,
    ProcessorSpec,
    Tally,
    error_table,
)
from tensorwright.batch._reading.source import Piece, TableSource
from tensorwright.batch._report import Report
from tensorwright.batch._storage import Location
from tensorwright.batch._writing.formats import encoder_for, write_file
from tensorwright.batch._writing.parquet import JournalEncoder

VERSION = 1
_MARKER, _PROGRESS = "_SUCCESS", "_progress"
_STATE = f"{_PROGRESS}/job.json"
_OURS = re.compile(rf"{_MARKER}|{_PROGRESS}/.*|part-[0-9]+\.[a-z]+|\.(part-|{_MARKER}).*\.tmp")
_MOST_CHUNKS_A_PIECE = 16
_PIECES_A_WORKER = 4


@dataclass(frozen=True)
class _Order:
    """What every part's worker is told."""

    folder: Location
    token: str
    """It is in `job.json`, so a worker can tell that it sees the same folder as the driver."""
    suffix: str
    chunk_rows: int
    pace: Pace | None
    records_errors: bool


def run_to_parts(job: BatchJob, report: Callable[[Progress], None]) -> Report:
    """Run a job, or what is left of it, calling `report` after each part."""
    files, folder = job.find_files(), job.output
    job.check_targets(files)
    suffix = f".{job.part_format}"
    make_encoder = encoder_for(folder / f"part{suffix}", raw_text=job.raw_text)
    errors_encoder = job.errors and encoder_for(job.errors, raw_text=job.raw_text)(ERROR_SCHEMA)
    identity, present = job.identity(files), folder.listing()
    state = _resumed_state(job, present, identity)
    with closing(job.runner()) as runner:
        source = TableSource(files, job.target.signature, job.scoring, job.reading, runner.map)
        chunk_rows = job.rows_a_chunk()
        if state is None:
            share = source.known_rows() // (_PIECES_A_WORKER * runner.width)
            rows = min(max(share, chunk_rows), _MOST_CHUNKS_A_PIECE * chunk_rows)
            state, present = _begin(folder, present, identity, rows), {}
        pieces = source.pieces(state["piece_rows"])
        digits = max(5, len(str(len(pieces))))
        named = {f"part-{at:0{digits}}": piece for at, piece in enumerate(pieces)}
        done = [x for x in named if {x + suffix, f"{_PROGRESS}/{x}.json"} <= present.keys()]
        tallies = dict(zip(done, runner.map(partial(_read_receipt, folder), done), strict=True))
        progress = Progress()
        for tally in tallies.values():
            progress.add(tally)
        if progress.bad and not job.errors:
            raise InputError("The unfinished job had --errors. Do the same, or pass --restart.")
        resumed = progress.scored
        order = _Order(folder, state["token"], suffix, chunk_rows, job.pace(), bool(job.errors))
        spec = ProcessorSpec(job.scoring, source.columns, source.empty_chunk(), make_encoder)
        left = [item for item in named.items() if item[0] not in tallies]
        for name, tally in runner.process(spec, partial(_write_part, order), left, in_order=False):
            tallies[name] = tally
            progress.add(tally)
            progress.fraction = len(tallies) / len(named)
            report(progress)
    if job.has_changed(files, identity["input"]):
        raise InputError(f"The input changed while the job ran. {RESTART}")
    if job.errors and errors_encoder:
        lists = (_errors_file(folder, name).read_bytes() for name in named if tallies[name].bad)
        write_file(job.errors, errors_encoder, map(pq.read_table, map(pa.BufferReader, lists)))
    if not progress.scored:
        _clear(folder.listing())
        (folder / _PROGRESS).delete_folder()
    progress.require_scored(job.errors.label if job.errors else None)
    _finish(folder, progress, len(named))
    return Report(progress, resumed, source, files, len(named))


def _resumed_state(
    job: BatchJob, present: Mapping[str, Location], identity: Mapping[str, Any]
) -> dict[str, Any] | None:
    """An unfinished job's state, or `None` if the folder may be taken for a new one."""
    folder = job.output
    if foreign := [x for x in present if not (_OURS.fullmatch(x) or x.startswith("."))]:
        raise InputError(f"{folder} holds {foreign[0]!r}. Parts need a folder of their own.")
    if job.restart or _STATE not in present:
        has_parts = _STATE not in present and any(name.startswith("part") for name in present)
        has_errors = job.errors and job.errors.find()
        for place, exists in ((folder, _MARKER in present or has_parts), (job.errors, has_errors)):
            if exists and not job.overwrite:
                raise InputError(f"{place} exists. Pass --overwrite to replace it.")
        return None
    try:
        state: dict[str, Any] = json.loads(present[_STATE].read_bytes())
        if state["version"] != VERSION:
            raise InputError(f"{folder} is from a later release. Upgrade. Or: {RESTART}")
        saved = dict(state["job"])
        is_sound = state["piece_rows"] > 0 and isinstance(state["token"], str)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        is_sound = False
    if not is_sound:
        raise DecodeError(f"The unfinished job in {folder} is damaged. {RESTART}")
    check_same_job(folder, saved, identity)
    return state


def _begin(
    folder: Location, present: Mapping[str, Location], identity: Mapping[str, Any], piece_rows: int
) -> dict[str, Any]:
    old = [present[name] for name in sorted(present) if name.startswith("part-") or name == _STATE]
    permissions = old[-1].permissions() if old else None
    _clear(present)
    state = {
        "version": VERSION,
        "job": identity,
        "piece_rows": piece_rows,
        "token": os.urandom(8).hex(),
    }
    (folder / _STATE).write_bytes(json.dumps(state, indent=1).encode(), permissions)
    return state


def _clear(present: Mapping[str, Location]) -> None:
    # The marker goes first, so that a crash here leaves nothing that looks whole.
    for name in sorted(filter(_OURS.fullmatch, present), key=lambda x: x not in (_MARKER, _STATE)):
        present[name].delete()


def _write_part(
    order: _Order, processor: ChunkProcessor, item: tuple[str, Piece]
) -> tuple[str, Tally]:
    (name, piece), total, errors = item, Tally(), []
    _check_shared(order)

    def tables() -> Iterator[pa.Table]:
        for chunk, position in piece.chunks(order.chunk_rows, order.pace):
            table, bad, tally = processor.score(chunk, position)
            if bad:
                errors.append(error_table(bad, position.label, is_recorded=order.records_errors))
            if order.pace:
                order.pace.learn(len(table), table.nbytes)
            total.add(tally)
            yield table
        _check_shared(order)

    write = partial(write_file, permissions=(order.folder / _STATE).permissions())
    write(order.folder / f"{name}{order.suffix}", processor.encoder, tables())
    if errors:
        write(_errors_file(order.folder, name), JournalEncoder(ERROR_SCHEMA), errors)
    receipt = json.dumps(dataclasses.asdict(total)).encode()
    (order.folder / _PROGRESS / f"{name}.json").write_bytes(receipt)
    return name, total


def _check_shared(order: _Order) -> None:
    state = (order.folder / _STATE).find()
    if not (state and order.token.encode() in state.read_bytes()):
        raise InputError(
            f"A worker does not find this job in {order.folder}. Every node must see the same "
            "folder, as with a URL or a shared disk, and no other job may use it."
        )


def _errors_file(folder: Location, name: str) -> Location:
    return folder / _PROGRESS / f"{name}.errors"


def _read_receipt(folder: Location, name: str) -> Tally:
    try:
        return Tally(**json.loads((folder / _PROGRESS / f"{name}.json").read_bytes()))
    except (ValueError, TypeError):
        raise DecodeError(f"The unfinished job in {folder} is damaged. {RESTART}") from None


def _finish(folder: Location, total: Tally, parts: int) -> None:
    for name, file in folder.listing().items():
        if name.endswith(".tmp") and _OURS.fullmatch(name):  # A worker died while it wrote this.
            file.delete()
    for scratch in () if folder.remote else Path(folder.path).glob(".part-*.tmp"):
        shutil.rmtree(scratch)
    counts = {"parts": parts, "scored": total.scored, "bad": total.bad, "blank": total.blank}
    (folder / _MARKER).write_bytes(json.dumps(counts).encode() + b"\n")
    (folder / _STATE).delete()
    (folder / _PROGRESS).delete_folder()
