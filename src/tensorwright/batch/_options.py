"""What a user can ask of scoring, apart from where it runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias, get_args

from tensorwright._base.errors import InputError
from tensorwright._base.precision import Precision
from tensorwright._runtime.tolerance import Metric
from tensorwright._tables.columns import ColumnChoice, column_lists, keep_list

BlankRows: TypeAlias = Literal["skip", "score"]


@dataclass(frozen=True)
class ScoringOptions(ColumnChoice):
    """Which columns feed the model, how it runs, and what comes out."""

    outputs: Sequence[str] | None = None
    pad: Mapping[str, object] = field(default_factory=dict)
    batchable: bool | None = None
    engine: str = "auto"
    device: str = "cpu"
    exact: bool = True
    tolerance: float | None = None
    metric: Metric = "max"
    precision: Precision | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of `run` or of `Predictor`, which have these names."""
        given = {option.name: arguments[option.name] for option in fields(cls)}
        if not isinstance(given["outputs"], str | None):
            given["outputs"] = list(given["outputs"])
        given["inputs"], given["keep"] = column_lists(given["inputs"]), keep_list(given["keep"])
        given["pad"] = dict(given["pad"] or {})
        return cls(**given)


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what would be detected in the input files."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    """One character and, if spaces after it are not part of the cells, a space."""
    decimal: str | None = None
    skip_rows: int | None = None
    quote: str | None = None
    sheet: str | None = None
    blank_rows: BlankRows | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"Expected . or , for --decimal; got {self.decimal!r}.")
        if self.quote not in (None, '"', "none"):
            raise InputError(f"""Expected " or none for --quote; got {self.quote!r}.""")
        if not isinstance(self.sheet, str | None):
            raise InputError(f"Expected a sheet's title, as text; got {self.sheet!r:.60}.")
        if self.blank_rows not in (None, *get_args(BlankRows)):
            raise InputError(f"Expected skip or score for --blank-rows; got {self.blank_rows!r}.")
        mark = self.delimiter
        if mark is not None and not (mark.isascii() and re.fullmatch(r'[^"\r\n] ?', mark)):
            raise InputError(
                "Expected one ASCII character, or tab, and perhaps a space for --delimiter; "
                f"got {mark!r}."
            )
