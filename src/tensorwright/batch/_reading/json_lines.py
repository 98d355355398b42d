"""JSON Lines files, with an object on each line. An array of records is read as such lines.

Python's `json` decides what a line means, because only it keeps a number's spelling and reports a
repeated key and the line at fault. Arrow, which is faster, parses the chunks on which the two must
agree.
"""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from tensorwright._base.errors import DecodeError, Error, InputError
from tensorwright._base.json_text import unique_members
from tensorwright._tables.arrow_types import is_list
from tensorwright._tables.chunk import BadRow, Chunk
from tensorwright._tables.columns import Columns, Header, normalize_name
from tensorwright._tables.lists import conversations, text_lists
from tensorwright.batch._reading import json_array
from tensorwright.batch._reading import lines as text
from tensorwright.batch._reading.reader import FileChunk, Reader
from tensorwright.batch._reading.type_inference import SCALARS, TypeInference, common_type

_SCAN_LINES = 8192
_MOST_VERDICTS = 10_000
_LEAST_LIKENESS = 0.65  # One wrong letter in three.


class _Number(str):
    """A number as it was spelt, so that none passes through a float on its way."""

    __slots__ = ()


_DECODER = json.JSONDecoder(
    parse_int=_Number,
    parse_float=_Number,
    parse_constant=_Number,
    object_pairs_hook=unique_members,
)


def _parse(line: str) -> dict[str, Any]:
    if error := text.undecoded(line):
        raise error
    try:
        row = _DECODER.decode(line)
    except (json.JSONDecodeError, RecursionError) as problem:
        reason = getattr(problem, "msg", "it is nested too deeply")
        raise DecodeError(f"It is not JSON ({reason}): {line.strip()[:60]!r}.") from None
    if not isinstance(row, dict):
        raise DecodeError(f"Expected an object, got {line.strip()[:60]!r}.")
    return row


class JsonLinesReader(Reader):
    def _open(self, wanted: Sequence[str]) -> None:
        self.titles = self._reading.skip_rows or 0
        self._examples: dict[str, list[Any]] = {}
        self._layouts: set[tuple[str, ...]] = set()
        failure = None
        encoding = self._reading.encoding
        [start] = text.sample_lines(self.file, encoding, 0, json_array.first_characters)
        self._split = json_array.elements if json_array.is_array(start) else text.whole_lines
        sample = text.sample_lines(self.file, encoding, self.titles, self._split)
        for line in filter(str.strip, sample):
            try:
                row = _parse(line)
                self._layouts.add(tuple(row))
                for key, value in row.items():
                    examples = self._examples.setdefault(key, [])
                    if value and not examples:
                        examples.append(value)
            except Error as error:
                failure = failure or error
        first = next(filter(str.strip, sample), "").strip()
        if not first:
            raise DecodeError("It has no rows.")
        if first in ("[", "{") or first.startswith("[{") or (failure and not self._examples):
            raise DecodeError(
                "Expected an array of records, or JSON Lines with one whole object on each line. "
                f"To convert other indented JSON, use jq -c. {failure}"
            )
        values = [value for examples in self._examples.values() for value in examples]
        if len(sample) == 1 and {*map(type, values)} == {dict}:
            raise DecodeError(
                "Expected records, and it holds one object of objects. "
                "In pandas, save it with to_json(orient='records')."
            )
        # The keys have an order only if the rows agree on one, as a data frame's do.
        rank = {key: at for at, key in enumerate(self._examples)}
        is_ordered = all([*keys] == sorted(keys, key=rank.__getitem__) for keys in self._layouts)
        self.header = Header(self._examples, is_ordered=is_ordered)

    def prepare(self, columns: Columns) -> None:
        super().prepare(columns)
        self._keys = {name: self.header.names[at] for name, at in self._positions.items()}
        self._neighbours: dict[str, set[str]] = {}
        self._verdicts: dict[tuple[str, tuple[str, ...]], str | None] = {}
        self._seen = {name: TypeInference() for name in columns.kept.values()}
        if self._seen:
            self._scan()

    def _find(self, columns: Columns) -> dict[str, int]:
        """Rows may spell a key in several ways, and those are one column."""
        return self.header.positions(columns, among_several=True)

    def _text_sample(self) -> Iterator[tuple[int, Sequence[str]]]:
        sample = text.sample_lines(self.file, self._reading.encoding, self.titles, self._split)
        for number, row in enumerate(map(_parse_for_types, sample), self.titles + 1):
            if isinstance(row, dict) and str in map(type, row.values()):
                yield number, _texts(map(row.get, self._examples))

    def _scan(self) -> None:
        """JSON declares no types, so every kept value is looked at first."""
        with text.open_lines(self.file, self._reading.encoding, self._split) as lines:
            lines.skip(self.titles)
            while taken := lines.take(_SCAN_LINES):
                rows = [row for row in map(_parse_for_types, taken) if isinstance(row, dict)]
                for name, seen in self._seen.items():
                    seen.add([self._value(row, name) for row in rows])

    def _value(self, row: dict[str, Any], name: str) -> Any:
        return row.get(self._key_in(row, name))

    def _cells(self, name: str, rows: list[dict[str, Any]]) -> list[Any]:
        """An input's values. Its numbers will be read as text, so they take the file's own mark."""
        values = [self._value(row, name) for row in rows]
        if self.decimal == "." or name not in self.number_formats or list in map(type, values):
            return values
        return [x.replace(".", self.decimal) if isinstance(x, _Number) else x for x in values]

    def _key_in(self, row: dict[str, Any], name: str) -> str:
        """A row's own spelling of a column, if it has one that is not another column's."""
        if (key := self._keys[name]) in row:
            return key
        others = (other for other in row if other not in self._keys.values())
        return next((x for x in others if normalize_name(x) == normalize_name(key)), key)

    def _check_keys(self, row: dict[str, Any]) -> None:
        """A key may be left out, as Spark does with a null. It may not be misspelt."""
        for name in self._columns.dtypes:
            if self._key_in(row, name) not in row and (typo := self._misspelling(name, (*row,))):
                raise InputError(f"It lacks the key {self._keys[name]!r}, but has {typo!r}.")
        for name in self._columns.unfed:
            if row.get(name) is not None:
                raise InputError(f"The first rows lack its key {name!r}. Add that to one of them.")

    def _misspelling(self, name: str, keys: tuple[str, ...]) -> str | None:
        """One of `keys` that is like a column's, and that none of the first rows has beside it."""
        if (name, keys) not in self._verdicts:
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            key = self._keys[name]
            if key not in self._neighbours:
                self._neighbours[key] = set[str]().union(*(x for x in self._layouts if key in x))
            known = self._neighbours[key].union(self._keys.values())
            others = {normalize_name(x[:100]): x for x in keys if x not in known}
            close = difflib.get_close_matches(normalize_name(key), others, 1, _LEAST_LIKENESS)
            self._verdicts[name, keys] = others[close[0]] if close else None
        return self._verdicts[name, keys]

    @classmethod
    def kept_types(cls, readers: Sequence[Self], names: Sequence[str]) -> dict[str, pa.DataType]:
        return {name: common_type((x._seen[name] for x in readers), pa.json_()) for name in names}

    def read(self, start: int, rows: int, kept: Mapping[str, pa.DataType]) -> Iterator[FileChunk]:
        with text.open_lines(self.file, self._reading.encoding, self._split) as lines:
            lines.skip(max(start, self.titles))
            while taken := lines.take(rows):
                filled = ~np.fromiter(map(str.isspace, taken), bool, len(taken))
                numbers = np.flatnonzero(filled) + lines.count - len(taken) + 1
                blank = len(taken) - len(numbers)
                taken = [*filter(str.strip, taken)] if blank else taken
                chunk = self._parse_chunk(taken, numbers, kept) or self._parse_each_line(
                    taken, numbers.tolist(), kept
                )
                row = _parse_for_types(taken[-1]) if taken else None
                last = _texts(row.values()) if isinstance(row, dict) else ()
                yield FileChunk(chunk, lines.count, lines.fraction, blank, last=last)

    def _expected_type(self, name: str) -> pa.DataType:
        """The type that Arrow should find in an input's column, going by the first rows."""
        value, depth = next(iter(self._examples[self._keys[name]]), None), 0
        while isinstance(value, list):
            value, depth = next(iter(value), None), depth + 1
        kinds = {dtype._kind for dtype in self._columns.dtypes[name]}
        scalar = {"float": float, "int": int, "bool": bool}.get(kinds.pop(), str)
        kind = SCALARS[str if kinds or type(value) is str else scalar]
        for _ in range(depth):
            kind = pa.list_(kind)
        return kind

    def _parse_chunk(
        self, taken: list[str], numbers: Any, kept: Mapping[str, pa.DataType]
    ) -> Chunk | None:
        """Parse with Arrow, if that surely gives what parsing each line would."""
        types = {name: self._expected_type(name) for name in self._columns.dtypes}
        data = "".join(taken)
        if text.undecoded(data) or any(
            types.setdefault(n, kind) != kind for n, kind in kept.items()
        ):
            return None
        if pa.json_() in kept.values() or len(set(self._keys.values())) < len(self._keys):
            return None
        if any(orjson.dumps(name).decode() in data for name in self._columns.unfed):
            return None
        lines = pa.array(taken, pa.large_string())
        trimmed = pc.ascii_trim_whitespace(lines)
        if not pc.all(pc.and_(pc.starts_with(trimmed, "{"), pc.ends_with(trimmed, "}"))).as_py():
            return None
        schema = pa.schema({self._keys[name]: kind for name, kind in types.items()})
        encoded = data.encode()
        try:
            table = arrow_json.read_json(
                pa.BufferReader(encoded),
                arrow_json.ReadOptions(use_threads=False, block_size=len(encoded) + 1),
                arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        cells = {name: table[self._keys[name]].combine_chunks() for name in types}
        if len(table) != len(lines) or any(
            self._needs_exact_parse(n, cells[n], lines) for n in cells
        ):
            return None
        inputs = {name: cells[name] for name in self._columns.dtypes}
        return Chunk(numbers, inputs, {name: cells[name] for name in kept})

    def _needs_exact_parse(self, name: str, cells: pa.Array, lines: pa.Array) -> bool:
        """Whether a key may be spelt otherwise, or a number may have overflowed."""
        if cells.null_count:
            key = orjson.dumps(self._keys[name]).decode()
            if not pc.all(pc.match_substring(lines.filter(cells.is_null()), key)).as_py():
                return True
        while is_list(cells.type):
            cells = cells.flatten()
        is_float = name in self._columns.dtypes and pa.types.is_floating(cells.type)
        return is_float and bool(pc.any(pc.is_inf(cells)).as_py())

    def _parse_each_line(
        self, taken: list[str], numbers: list[int], kept: Mapping[str, pa.DataType]
    ) -> Chunk:
        rows, bad = {}, []
        for number, line in zip(numbers, taken, strict=True):
            try:
                self._check_keys(row := _parse(line))
                carried = [_kept_value(self._value(row, name), kind) for name, kind in kept.items()]
                rows[number] = row, carried
            except Error as error:
                bad.append(BadRow(number, None, error.with_traceback(None)))
        good = np.array([*rows], np.int64)
        inputs, faults = {}, dict[int, BadRow]()
        for name in self._columns.dtypes:
            read = conversations if self._columns.holds_messages(name) else text_lists
            inputs[name], errors = read(self._cells(name, [row for row, _ in rows.values()]))
            for at, fault in errors.items():
                faults.setdefault(at, BadRow(int(good[at]), name, fault))
        carried_columns = {
            name: pa.array([values[at] for _, values in rows.values()], kind)
            for at, (name, kind) in enumerate(kept.items())
        }
        rest = np.delete(np.arange(len(good)), list(faults))
        return Chunk(
            good[rest],
            {name: column.take(rest) for name, column in inputs.items()},
            {name: column.take(rest) for name, column in carried_columns.items()},
            [*bad, *faults.values()],
        )


def _texts(values: Iterable[object]) -> list[str]:
    return [value if isinstance(value, str) else "" for value in values]


def _parse_for_types(line: str) -> Any:
    """A line's values as plain Python objects, or `None` if it is not JSON."""
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        try:
            return json.loads(line)  # It also reads NaN, and numbers of any size.
        except (ValueError, RecursionError):
            return None


def _kept_value(value: Any, kind: pa.DataType) -> Any:
    """A kept value as its column holds it."""
    if value is None or kind == pa.bool_():
        return value
    if pa.types.is_integer(kind):
        return int(value)
    if pa.types.is_floating(kind):
        return float(value)
    try:
        return (value if kind == pa.string() else _spell(value)).encode()
    except (UnicodeEncodeError, RecursionError):
        raise DecodeError("A kept value is not valid Unicode, or is nested too deeply.") from None


def _spell(value: Any) -> str:
    if isinstance(value, _Number):
        return value if value[-1].isdigit() else f'"{value}"'
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_spell(k)}:{_spell(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
