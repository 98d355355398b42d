"""How a feature, as the user gives it, becomes a column, as an estimator sees it.

A step calls ONNX operators through `ops`. That either writes nodes or computes in NumPy, so each
step is defined once for the saved model, for folding and for the check at load.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tensorwright._base.errors import ModelError
from tensorwright._onnx.row_operators import MEANINGS
from tensorwright._onnx.types import T
from tensorwright._tensor.incoming import Array

Ops: TypeAlias = Callable[..., Any]
"""`ops(op_type, *operands, **attributes)`. A Python float is a float64 constant.

With `refusal=`, a Gather's index out of range is the caller's mistake, and the text says which.
"""
Step: TypeAlias = Callable[[Ops, Any], Any]
Category: TypeAlias = str | int | float

_LARGEST_EXACT_INTEGER = 1 << 53


def in_numpy(op_type: str, *operands: Any, refusal: str = "", **attributes: Any) -> Array:
    """The `Ops` that computes."""
    with np.errstate(all="ignore"):
        return np.asarray(MEANINGS[op_type](**attributes)(*map(np.asarray, operands)))


def applied(steps: Iterable[Step], x: Any, ops: Ops = in_numpy) -> Any:
    for step in steps:
        x = step(ops, x)
    return x


class Monotone:
    """A step that keeps numbers in their order, so that a threshold can stand for it."""


@dataclass(frozen=True)
class _Arithmetic(Monotone):
    operand: float
    op_type: ClassVar[str]

    def __call__(self, ops: Ops, x: Any) -> Any:
        return ops(self.op_type, x, self.operand)


class Add(_Arithmetic):
    op_type = "Add"


class Multiply(_Arithmetic):
    """By a positive number."""

    op_type = "Mul"


class Divide(_Arithmetic):
    """By a positive number."""

    op_type = "Div"


@dataclass(frozen=True)
class Clip(Monotone):
    low: float
    high: float

    def __call__(self, ops: Ops, x: Any) -> Any:
        x = ops("Where", ops("Less", x, self.low), self.low, x)
        return ops("Where", ops("Greater", x, self.high), self.high, x)


@dataclass(frozen=True)
class RoundToFloat32(Monotone):
    def __call__(self, ops: Ops, x: Any) -> Any:
        return ops("Cast", ops("Cast", x, to=T.FLOAT), to=T.DOUBLE)


@dataclass(frozen=True, eq=False)
class Scale(Monotone):
    """A scaler's arithmetic on one column, until `precision.settled` chooses its type."""

    scaler: object
    width: int
    """How many columns the scaler takes."""
    in_float64: tuple[Step, ...]
    in_float32: tuple[Step, ...]
    was_float32: bool | None
    """`None` if the scaler keeps no record of its training data's type."""

    def __call__(self, ops: Ops, x: Any) -> Any:
        return applied(self.in_float64, x, ops)


@dataclass(frozen=True)
class Fill(Monotone):
    """A value in place of a missing one. It may be text, in front of `Encode`."""

    value: Any
    blank: object = math.nan
    """How the training data spelt a missing value."""
    was_float32: bool = False

    def __call__(self, ops: Ops, x: Any) -> Any:
        return ops("Where", ops("IsNaN", x), self.value, x)


@dataclass(frozen=True)
class Swap:
    """One value in place of another. Both may be text, in front of `Encode`."""

    old: Any
    new: Any

    def __call__(self, ops: Ops, x: Any) -> Any:
        return ops("Where", ops("Equal", x, self.old), self.new, x)


@dataclass(frozen=True)
class Indicate:
    """1 for one value, and 0 for all others."""

    value: float

    def __call__(self, ops: Ops, x: Any) -> Any:
        return ops("Cast", ops("Equal", x, self.value), to=T.DOUBLE)


@dataclass(frozen=True)
class IndicateMissing:
    def __call__(self, ops: Ops, x: Any) -> Any:
        return ops("Cast", ops("IsNaN", x), to=T.DOUBLE)


@dataclass(frozen=True)
class Require:
    """Refuse a missing value, as the library does. An index out of range is ONNX's way to raise."""

    def __call__(self, ops: Ops, x: Any) -> Any:
        is_missing = ops("Cast", ops("IsNaN", x), to=T.INT64)
        refusal = "a number, since the model was trained with no rule for a missing one"
        return ops("Add", x, ops("Gather", np.zeros(1), is_missing, refusal=refusal))


@dataclass(frozen=True, eq=False)
class Encode:
    """A number for each category. `None` stands for one that the library refuses."""

    table: Mapping[Category, float | None]
    missing: float | None
    unknown: float | None
    is_text: bool
    blank: object = math.nan
    """How the training data spelt a missing value: NaN, `None` or empty text."""
    pandas_type: str | None = None
    """The categories' type, if the library must be given a pandas category."""

    @classmethod
    def of(cls, table: Mapping[Any, float | None], *others: float | None, **options: Any) -> Encode:
        """Check that the categories are all text or all numbers."""
        keys = [key.item() if isinstance(key, np.generic) else key for key in table]
        is_text = any(isinstance(key, str) for key in keys)
        for key in keys:
            if not isinstance(key, str if is_text else int | float) or key != key:
                raise ModelError(
                    f"One of its categories is {key!r:.60}. A feature's categories must be all "
                    "text or all numbers: convert the column, and train again."
                )
            if key == "":
                raise ModelError(
                    "One of its categories is the empty text, which cannot be told from a missing "
                    "value. Rename that category or make it missing, and train again."
                )
        missing, unknown = others
        table = dict(zip(keys, table.values(), strict=True))
        encode = cls(table, missing, unknown, is_text, **options)
        if encode.needs_int64 and not all(-(2**63) <= x < 2**63 and x == int(x) for x in keys):
            raise ModelError(
                "A feature has categories that neither int64 nor float64 holds exactly. Convert "
                "the column to text, and train again."
            )
        return encode

    @property
    def needs_int64(self) -> bool:
        """Whether a float64 could not tell its categories from their neighbours."""
        return any(isinstance(x, int) and abs(x) >= _LARGEST_EXACT_INTEGER for x in self.table)

    @property
    def values(self) -> list[float | None]:
        return [*self.table.values(), self.missing, self.unknown]

    def get(self, value: Category) -> float | None:
        return self.missing if value != value else self.table.get(value, self.unknown)

    def then(self, step: Step) -> Encode:
        """Both steps as one."""
        old = [value for value in self.values if value is not None]
        if isinstance(step, Encode):
            new = iter([step.get(x) for x in old])
        elif isinstance(step, Require):
            new = iter([None if x != x else x for x in old])
        else:
            new = iter(applied([step], np.array(old, float)).tolist())
        *known, missing, unknown = (x if x is None else next(new) for x in self.values)
        table = dict(zip(self.table, known, strict=True))
        return replace(self, table=table, missing=missing, unknown=unknown)

    def __call__(self, ops: Ops, x: Any, results: Array | None = None) -> Any:
        """`results` has an entry to give in place of each of `values`."""
        is_taken = np.array([value is not None for value in self.values])
        *codes, default = np.where(is_taken, np.cumsum(is_taken) - 1, is_taken.sum()).tolist()
        if self.is_text:
            keys: dict[str, Any] = {"keys_strings": [*self.table, ""]}
        elif self.needs_int64:
            keys, codes = {"keys_tensor": np.array([*self.table], np.int64)}, codes[:-1]
        else:
            keys = {"keys_tensor": np.array([*self.table, math.nan], float)}
        x = ops("ai.onnx.ml.LabelEncoder", x, **keys, values_int64s=codes, default_int64=default)
        results = np.array(self.values, float) if results is None else results
        refusal = "" if is_taken.all() else "one of the categories that the model was trained on"
        return ops("Gather", results[is_taken], x, refusal=refusal)


class Column(NamedTuple):
    feature: int
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> Column:
        """The column after more steps. Those on either side of an `Encode` go into its table."""
        column = self
        for step in steps:
            column = column._then(step)
        return column

    def _then(self, step: Step) -> Column:
        last, before = (self.steps or [None])[-1], Column(self.feature, self.steps[:-1])
        if isinstance(last, Encode) and not isinstance(step, Indicate):
            return Column(self.feature, (*before.steps, last.then(step)))
        if isinstance(step, Encode):
            match last:
                case Fill(value):
                    return before._then(replace(step, missing=step.get(value)))
                case Swap(old, new):
                    return before._then(replace(step, table={**step.table, old: step.get(new)}))
                case Require():
                    return before._then(replace(step, missing=None))
        if isinstance(step, Require) and last is not None:
            if isinstance(last, Fill | Indicate | IndicateMissing | Require):
                return self
            if isinstance(last, Monotone):  # Check first, so that the rest can still be folded.
                return Column(self.feature, (*before._then(step).steps, last))
        return Column(self.feature, (*self.steps, step))

    @property
    def encoder(self) -> Encode | None:
        """The step that reads the feature as a category, if there is one."""
        first = self.steps[0] if self.steps else None
        return first if isinstance(first, Encode) else None
