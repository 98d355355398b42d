"""Which of a table's columns feed which input, and which are carried through."""

import dataclasses
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorwright._base.errors import DTypeError, InputError, listing, no_such, suggestion
from tensorwright._tensor import Field, Signature
from tensorwright._tensor.conversations import MESSAGES
from tensorwright.dtypes import DataType, String

Spelling: TypeAlias = Callable[[str, list[str]], str]
"""How a caller would say that these columns feed this input."""

_SEPARATORS = re.compile(r"[\s_\-.,:/()\[\]]+")
_MINUS = re.compile(r"(?<![^\s_(\[])-(?=\d)")
"""As in `lag_-1`, which is not `lag_1`."""
_DIGITS = re.compile(r"[0-9]+")
_MOST_SPELT_COLUMNS = 100


def check_tabular(field: Field, fix: str = "") -> None:
    """Refuse a value whose type no cell can hold."""
    if field.dtype._kind not in ("bool", "int", "float", "string"):
        raise DTypeError(
            f"A table holds numbers, Booleans and strings, so it cannot hold {field}.{fix}"
        )


def normalize_name(name: str) -> str:
    """What is left of a name without its case, and with one separator between its words."""
    plain = _MINUS.sub("\N{MINUS SIGN}", unicodedata.normalize("NFKC", name).casefold())
    return _SEPARATORS.sub("_", plain).strip("_") or plain.strip()


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A key that orders f2 before f10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


class Header:
    """A table's column names, found exactly or else as people vary them."""

    def __init__(self, names: Iterable[str], *, is_ordered: bool = True) -> None:
        """The keys of a record are not ordered."""
        self.names, self.is_ordered = list(names), is_ordered
        self._folded: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._folded[normalize_name(name)].append(position)

    def matches(self, wanted: str) -> list[int]:
        """The positions of the columns that a name, or a pattern with `*`, could mean."""
        similar = self._folded.get(normalize_name(wanted), [])
        for tidy in (str, str.strip):
            if exact := [position for position in similar if tidy(self.names[position]) == wanted]:
                return exact
        if "*" not in wanted:
            return similar
        pattern = re.compile(".*".join(map(re.escape, wanted.split("*"))), re.IGNORECASE)
        stripped = enumerate(name.strip() for name in self.names)
        return [position for position, name in stripped if name and pattern.fullmatch(name)]

    def position(self, wanted: str, fix: str = "", taken: Iterable[str] = ()) -> int:
        """The position of the one column called `wanted`. None that is `taken` is suggested."""
        found = self.matches(wanted)
        if not found:
            raise self._missing(wanted, fix, taken)
        if len(found) > 1:
            raise InputError(
                f"{wanted!r} could mean any of the columns "
                f"{listing(self.names[position] for position in found)}. Rename all but one."
            )
        return found[0]

    def positions(self, columns: "Columns", *, among_several: bool = False) -> dict[str, int]:
        """The position of each column that a job reads, or perhaps its first `among_several`."""
        positions = {}
        for name in columns.names:
            found = self.matches(name) if among_several else []
            positions[name] = found[0] if found else self.position(name)
        owners: dict[int, str] = {}
        for name in columns.dtypes:
            if (other := owners.setdefault(positions[name], name)) != name:
                raise InputError(
                    f"Both {other!r} and {name!r} would be read from the column "
                    f"{self.names[positions[name]]!r}. Add the one that is missing."
                )
        return positions

    def expand(self, wanted: str, fix: str = "") -> list[str]:
        """The columns that a pattern matches, in the table's order, or the one that is named."""
        if "*" not in wanted:
            self.position(wanted, fix)
            return [wanted]
        if not (found := self.matches(wanted)):
            raise self._missing(wanted, fix)
        return [self.names[position].strip() for position in found]

    def _missing(self, wanted: str, fix: str, taken: Iterable[str] = ()) -> InputError:
        used = {self.names[position] for name in taken for position in self.matches(name)}
        spare = [name for name in self.names if name not in used]
        return InputError(
            f"There is no column {wanted!r}.{suggestion(wanted, spare)} "
            f"The columns are {listing(self.names)}.{fix}"
        )


@dataclass(frozen=True)
class Columns:
    """The columns that a job reads."""

    inputs: Mapping[str, Sequence[str]]
    """The columns of each input."""
    kept: Mapping[str, str]
    """The column behind each name in the output."""
    dtypes: Mapping[str, Sequence[type[DataType]]]
    """For each column that feeds inputs, their types."""
    matched: Sequence[str] = ()
    """The inputs whose columns the user may not foresee: by a pattern, or as they are optional."""
    unfed: Sequence[str] = ()
    """The optional inputs, of one value for each row, that have no column."""

    @property
    def names(self) -> list[str]:
        """Every column, once."""
        return list(dict.fromkeys([*self.dtypes, *self.kept.values()]))

    def holds_messages(self, column: str) -> bool:
        """Whether each cell of a column is a conversation."""
        return column in self.inputs.get(MESSAGES, ()) and String in self.dtypes[column]


@dataclass(frozen=True)
class ColumnChoice:
    """The columns that a user named."""

    inputs: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    """The columns or patterns of each input that does not bind by its own name."""
    keep: Sequence[str] = ()
    """Each is a column, a pattern, or `NEW=COLUMN`."""


def column_lists(inputs: Mapping[str, str | Iterable[str]] | None) -> dict[str, list[str]]:
    """`ColumnChoice.inputs` from an argument, in which one column needs no list."""
    if not isinstance(inputs, Mapping | None):
        raise InputError(f"Expected inputs such as {{'x': ['a', 'b']}}; got {inputs!r:.60}.")
    return {name: _names(columns) for name, columns in (inputs or {}).items()}


def keep_list(keep: Iterable[str]) -> list[str]:
    """`ColumnChoice.keep` from an argument."""
    if isinstance(keep, str | Mapping) or not isinstance(keep, Iterable):
        raise InputError(
            f"Expected keep to be a list, as in ['id'] or ['new_name=id']; got {keep!r:.60}."
        )
    return _names(keep)


def _names(columns: object) -> list[str]:
    """A frame's columns may be numbered, and a `Header` has them as text."""
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return [*map(str, columns)]
    return [str(columns)]


def wanted_columns(signature: Signature, choice: ColumnChoice) -> list[str]:
    """The names and patterns that a table's header should have."""
    for name in choice.inputs:
        if name not in signature.inputs:
            raise InputError(no_such("input", name, signature.inputs))
    fields = signature.inputs
    needed = [name for name in fields if name in choice.inputs or not fields[name].optional]
    fed = [column for name in needed or fields for column in choice.inputs.get(name, [name])]
    return [*fed, *(item.split("=", 1)[-1] for item in choice.keep)]


def as_flag(name: str, columns: list[str]) -> str:
    """The `--input` flag that feeds an input from these columns."""
    quoted = (f'"{column}"' if "," in column else column for column in columns)
    return f"--input {shlex.quote(name + '=' + ','.join(quoted))}"


def _example_columns(field: Field, header: Header) -> list[str]:
    """The table's own columns, if there are just as many as a row of the input takes."""
    row = (field.shape.dims or (None, None))[1:]
    if row in ((), (1,)):
        return header.names if len(header.names) == 1 else ["COLUMN"]
    return header.names if row == (len(header.names),) and len(header.names) <= 12 else [*"abc"]


def bind(
    signature: Signature,
    choice: ColumnChoice,
    header: Header,
    spelling: Spelling = as_flag,
) -> Columns:
    """Choose columns from a header."""
    inputs: dict[str, list[str]] = {}
    for name, field in signature.inputs.items():
        if name in choice.inputs:
            inputs[name] = _gathered(field, choice.inputs[name], header, spelling)
            if not inputs[name]:
                raise InputError(f"Name at least one column for input {name!r}.")
        elif (found := header.matches(name)) or not field.optional:
            if len(found) != 1:
                example = spelling(name, _example_columns(field, header))
                fix = f" Say which columns feed {field}, as in {example}.{_one_for_all(field)}"
                header.position(name, fix, wanted_columns(signature, choice))
            inputs[name] = [name]
    if not inputs:
        raise InputError(
            f"Expected a column for one of the inputs {listing(signature.inputs)}. "
            f"The columns are {listing(header.names)}."
            if signature.inputs
            else "The model has no input that the table's columns could feed."
        )
    dtypes: dict[str, list[type[DataType]]] = {}
    for name, columns in inputs.items():
        check_tabular(signature.inputs[name])
        for column in columns:
            dtypes.setdefault(column, []).append(signature.inputs[name].dtype)
    optional = [x for x, field in signature.inputs.items() if _is_setting(field)]
    matched = [name for name, items in choice.inputs.items() if any("*" in x for x in items)]
    matched += [name for name in optional if name in inputs and name not in choice.inputs]
    unfed = [name for name in optional if name not in inputs]
    return Columns(inputs, kept_columns(choice.keep, header), dtypes, matched, unfed)


def _is_setting(field: Field) -> bool:
    """Old files list their weights as optional inputs too."""
    return field.optional and field.shape.rank == 1 and not field.shape.is_fully_defined


def _one_for_all(field: Field) -> str:
    advice = f" For one value in all rows, give defaults (--default {field.name}=VALUE)."
    return advice if field.broadcasts else ""


def _gathered(field: Field, items: Sequence[str], header: Header, spelling: Spelling) -> list[str]:
    """The columns of one input. A pattern is refused if the order of its columns is in doubt."""
    name = field.name
    groups = [header.expand(item, _one_for_all(field)) for item in items]

    def spelt(groups: list[list[str]]) -> str:
        columns = [column for group in groups for column in group]
        more = ["..."] * (len(columns) > _MOST_SPELT_COLUMNS)
        return spelling(name, columns[:_MOST_SPELT_COLUMNS] + more)

    numbered = [sorted(group, key=natural_order) for group in groups]
    for item, group in zip(items, groups, strict=True):
        families = defaultdict(list)
        for column in group:
            families[_DIGITS.sub("0", normalize_name(column))].append(column)
        if not header.is_ordered and len(families) > 1:
            raise InputError(
                f"A record's keys have no order, so {item!r} can only match numbered names. List "
                f"them in the order that the model was trained on, as in {spelt(groups)}."
            )
        if header.is_ordered and any(x != sorted(x, key=natural_order) for x in families.values()):
            raise InputError(
                f"The columns that {item!r} matches are not in the order of their numbers. Say "
                f"which order the model was trained on: {spelt(numbered)} or {spelt(groups)}."
            )
    return [column for group in (groups if header.is_ordered else numbered) for column in group]


def refuse_clashes(kept: Iterable[str], outputs: Sequence[str]) -> None:
    """Refuse a kept column that has the name of an output."""
    for name in kept:
        if name in outputs:
            raise InputError(
                f"{name!r} is both a kept column and an output. "
                f"Keep it under another name, as input_{name}={name}."
            )


def kept_columns(items: Sequence[str], header: Header) -> dict[str, str]:
    """The column behind each name in the output."""
    renamed = [item.split("=", 1) for item in items if "=" in item and item not in header.names]
    taken = {header.position(column) for _, column in renamed}
    kept: dict[str, str] = {}
    for item in items:
        if "=" in item and item not in header.names:
            pairs = [item.split("=", 1)]
        else:
            # `*,truth=label` keeps `label` only as `truth`, since an output may have its name.
            found = header.expand(item)
            pairs = [[c, c] for c in found if c == item or header.position(c) not in taken]
        for name, column in pairs:
            if kept.setdefault(name, column) != column:
                raise InputError(f"Two kept columns would be called {name!r}.")
    return kept
