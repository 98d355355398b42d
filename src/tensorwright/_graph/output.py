"""`Output`, and the few functions through which every op is built."""

# mypy objects to a union as the type of `self`, yet checks calls against it correctly.
# mypy: disable-error-code="misc"

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, overload

import numpy as np

from tensorwright import dtypes
from tensorwright._base.errors import DTypeError, Error, InputError, ShapeError, with_context
from tensorwright._base.shape import Shape, ShapeLike
from tensorwright._graph.conversions import Conversions, Convertible, Spellable
from tensorwright._graph.graph import Graph, graph_for, outermost
from tensorwright._graph.kinds import (
    Bits,
    CastableT,
    Has,
    IntData,
    NotTextT,
    NumericT,
    T,
    U,
)
from tensorwright._graph.op import Input, Op
from tensorwright._graph.operators import Operators
from tensorwright._graph.output_like import unwrapped
from tensorwright._primitives.casts import Bitcast, Cast
from tensorwright._primitives.indexing import OPERAND, Bound, Index, Item, Span
from tensorwright._primitives.movement import Transpose
from tensorwright._primitives.primitive import Constant, Primitive
from tensorwright._primitives.spec import FOR_NUMPY_CODE, Spec, public_shape, whole
from tensorwright._tensor import Tensor, tensor
from tensorwright.dtypes import (
    DataType,
    Int64,
    ReducibleDataType,
)
from tensorwright.dtypes._lookup import dtype as find_dtype

if TYPE_CHECKING:
    from tensorwright._graph.sparse import OutputIndexedSlices

Same: TypeAlias = "Output[T] | Tensor[T]"
Indexer: TypeAlias = "IntData | slice | EllipsisType | Has[Bits] | None"


class Output(Operators[T], Conversions[T]):
    """One result of one op: a tensor of type `T` that has no value until its graph runs.

    Operators and indexing mean what they mean in NumPy, but both operands must have one type.
    `==` compares elements; use `is` to compare outputs.

    >>> import tensorwright as tw
    >>> x = tw.placeholder(tw.Int32, ["batch", 3], "x")
    >>> (x[:, None, 1:] // 2).cast(tw.Float32)
    <Output Cast:0 float32[batch, 1, 2]>
    """

    __slots__ = ("_first_reader", "_index", "_is_hinted", "_op", "_other_readers", "_spec")
    __match_args__ = ("op", "index")
    __array_ufunc__ = None  # Makes NumPy leave `array + output` to the reflected methods.

    def __init__(self, _op: Op, _index: int, _spec: Spec) -> None:
        self._op = _op
        self._index = _index
        self._spec = _spec
        self._is_hinted = False
        # Most outputs have one reader, in their own graph. The others are held weakly, so that a
        # constant that many graphs share keeps none of them alive.
        self._first_reader: Op | None = None
        self._other_readers: list[weakref.ref[Op]] | None = None

    @property
    def op(self) -> Op:
        """The op that computes this output."""
        return self._op

    @property
    def index(self) -> int:
        """The position among the op's outputs."""
        return self._index

    @property
    def name(self) -> str:
        """`op:index`."""
        return f"{self._op._name}:{self._index}"

    @property
    def dtype(self) -> type[T]:
        """The type of the elements."""
        return self._spec.dtype  # type: ignore[return-value]

    @property
    def shape(self) -> Shape:
        """What is known of the shape before the graph runs. `tw.shape` gives the run-time shape."""
        return self._spec.shape

    @property
    def rank(self) -> int | None:
        """The number of axes, or `None` if unknown."""
        return None if self._spec.dims is None else len(self._spec.dims)

    @property
    def size(self) -> int | None:
        """The number of elements, or `None` if unknown."""
        return self.shape.size

    @property
    def consumers(self) -> tuple[Input, ...]:
        """The edges that read this output so far."""
        others = (reader() for reader in self._other_readers or ())
        readers = dict.fromkeys(filter(None, [self._first_reader, *others]))
        return tuple(
            Input(op, at) for op in readers for at, read in enumerate(op.inputs) if read is self
        )

    def set_shape(self, shape: ShapeLike) -> None:
        """Add to what is known of the shape. A run in which the value has another one fails."""
        before = self._spec.dims
        self._refine_shape(shape)
        self._is_hinted |= self._spec.dims != before

    def _refine_shape(self, shape: ShapeLike) -> None:
        """`set_shape` for what an op guarantees or checks by itself."""
        try:
            merged = self.shape.merge(public_shape(shape) if isinstance(shape, list) else shape)
        except ShapeError as error:
            raise with_context(f"Cannot set the shape of {self.name}", error) from None
        dims: Any = merged.dims
        if self._spec.dims is not None:  # A `Shape` cannot hold the expressions among them.
            pairs = zip(self._spec.dims, merged, strict=True)
            dims = tuple(old if new is None else new for old, new in pairs)
        self._spec = self._spec._replace(dims=dims)
        note_dim_names(self.graph, self._spec)

    def expect(self, dtype: type[U]) -> Output[U]:
        """This output, typed as `dtype`. Raises `DTypeError` if it has another type."""
        if not (isinstance(dtype, type) and issubclass(self.dtype, dtype)):
            raise DTypeError(
                f"Expected {self.name} to be {dtype}, but it is {self._spec}. "
                "To convert it, use cast()."
            )
        return self  # type: ignore[return-value]

    def as_untyped(self) -> Output[Any]:
        """This output, with its type hidden from type checkers. `expect` is the way back."""
        return self

    def to_output(self) -> Output[T]:
        """This output."""
        return self

    def to_output_indexed_slices(self, optimize: bool = True) -> OutputIndexedSlices[T]:
        """Every row, with its position. With `optimize`, a known shape becomes a constant."""
        from tensorwright._graph.sparse import every_row

        return every_row(self, optimize)

    def __getitem__(self: Has[ReducibleDataType], key: Indexer | tuple[Indexer, ...]) -> Output[T]:
        operands: list[Any] = [self]
        items = [_item(item, operands) for item in (key if isinstance(key, tuple) else [key])]
        if items.count(...) > 1:
            raise ShapeError("An index may hold one ellipsis at most.")
        return apply(Index(tuple(items)), *operands)

    def __iter__(self: Has[ReducibleDataType]) -> Iterator[Output[T]]:
        x: Any = self
        length = x._spec.dims[0] if x._spec.dims else None
        if not isinstance(length, int):
            raise ShapeError(f"Cannot iterate over {x._spec}: its first axis needs a known size.")
        return (x[row] for row in range(length))

    @property
    def mT(self) -> Output[T]:
        """The last two axes swapped."""
        rank = self.rank or 0
        if rank < 2:
            raise ShapeError(f"mT needs a known rank of 2 or more; got {self._spec}.")
        return apply(Transpose((*range(rank - 2), rank - 1, rank - 2)), self)

    def __repr__(self) -> str:
        return f"<Output {self.name} {self._spec}{f' on {self.device}' if self.device else ''}>"

    def __array_function__(
        self, function: Any, types: object, arguments: Any, keywords: Any
    ) -> Any:
        if function in (np.shape, np.size):  # These only read an attribute.
            return function.__wrapped__(*arguments, **keywords)
        raise DTypeError(f"np.{function.__name__} does not take an Output. {FOR_NUMPY_CODE}")

    if not TYPE_CHECKING:  # Type checkers must still reject these.

        def __getattr__(self, name: str) -> NoReturn:
            hint = f" {FOR_NUMPY_CODE}" if name[:1] != "_" and hasattr(np.ndarray, name) else ""
            raise AttributeError(f"An Output has no attribute {name!r}.{hint}", name=name, obj=self)

        def __setitem__(self, key: object, value: object) -> NoReturn:
            raise DTypeError(
                f"An Output never changes; see tw.scatter and tw.where. {FOR_NUMPY_CODE}"
            )

    def __reduce__(self) -> NoReturn:
        raise DTypeError("An Output cannot be pickled or copied. Make a Model, and pickle that.")

    @property
    def _is_folded(self) -> bool:
        """Whether it is stored as a constant.

        An op that was given a device still runs there, and one that may rest on a size from
        `set_shape` runs so that the size is checked.
        """
        op = self._op
        if self._spec.value is None or op._follows_hint:
            return False
        return not op._device or type(op._primitive) is Constant

    def _note_reader(self, op: Op) -> None:
        if self._other_readers is not None:
            self._other_readers.append(weakref.ref(op))
        elif self._first_reader is None and op._graph is self._op._graph:
            self._first_reader = op
        else:
            self._other_readers = [weakref.ref(op)]

    @staticmethod
    def _applied(primitive: Primitive, *operands: object) -> Output[Any]:
        return apply(primitive, *as_operands(primitive.name, operands))

    def __bool__(self) -> NoReturn:
        raise DTypeError(
            f"{self.name} has no value until its graph runs, so Python cannot branch on it. Use "
            "tw.where to choose elements, tw.cond to choose a branch, and & | ~ for and, or, not."
        )

    @overload
    def cast(
        self: Convertible, dtype: type[NotTextT], truncate: bool = False
    ) -> Output[NotTextT]: ...
    @overload
    def cast(
        self: Spellable, dtype: type[CastableT], truncate: bool = False
    ) -> Output[CastableT]: ...
    @overload
    def cast(self, dtype: type[T], truncate: bool = False) -> Output[T]: ...
    def cast(self: Any, dtype: Any, truncate: bool = False) -> Any:
        """Convert each element, as NumPy's `astype` does: integers wrap and floats truncate.

        A float that narrows is rounded or, with `truncate`, loses its extra bits. Numbers and
        strings convert both ways.
        """
        target = find_dtype(dtype)
        return self if target is self.dtype else apply(Cast(target, truncate, self.dtype), self)

    def bitcast(self: Has[dtypes.NumericDataType], dtype: type[NumericT]) -> Output[NumericT]:
        """Read the same little-endian bytes as another type.

        A narrower type adds a last axis, and a wider one uses up the last axis.
        """
        return Output._applied(Bitcast(find_dtype(dtype)), self)

    def slice(self: Has[ReducibleDataType], *indexers: Indexer) -> Output[T]:
        """`x[indexers]`."""
        sliced: Output[T] = self[indexers]  # type: ignore[index]
        return sliced


def build(
    primitive: Primitive,
    operands: Sequence[Output[Any]] = (),
    name: str | None = None,
    graph: Graph | None = None,
) -> tuple[Output[Any], ...]:
    """Check an op's operands, add it to its graph and return its results."""
    specs = [operand._spec for operand in operands]
    try:
        results = primitive.results(specs)
    except Error as error:
        raise with_context(call_text(primitive.name, specs), error) from None
    return add_op(primitive, operands, results, name, graph)


def add_op(
    primitive: Primitive,
    operands: Sequence[Output[Any]],
    results: Sequence[Spec],
    name: str | None = None,
    graph: Graph | None = None,
) -> tuple[Output[Any], ...]:
    """`build` for an op whose results are known."""
    op = Op(graph or graph_for(operands), primitive, tuple(operands))
    op._outputs = tuple([Output(op, index, spec) for index, spec in enumerate(results)])
    op._graph._add(op, name or primitive.name)
    for operand in operands:
        operand._note_reader(op)
    return op._outputs


def apply(primitive: Primitive, *operands: Output[Any]) -> Output[Any]:
    """Build an op that has one result."""
    return build(primitive, operands)[0]


def call_text(name: str, specs: Sequence[Spec]) -> str:
    """How an error shows the call that failed."""
    return f"{name}({', '.join(map(str, specs[:6]))}{', ...' if specs[6:] else ''})"


def constant_of(data: object, dtype: type[DataType] | None) -> Constant:
    """The primitive for host data, converted by the rule for incoming data."""
    if type(data) in (int, float):
        return _number(data, str(data) if data == 0 else "", dtype)
    converted = tensor(data, dtype, copy=not isinstance(data, Tensor))
    if converted.dtype._kind == "object":
        raise DTypeError(f"A {converted.dtype} cannot be a constant. Feed it to a placeholder.")
    return Constant(Spec(converted.dtype, converted._array.shape, converted._array))


@functools.lru_cache(maxsize=1024, typed=True)
def _number(number: float, signed_zero: str, dtype: type[DataType] | None) -> Constant:
    converted = tensor(number, dtype)
    return Constant(Spec(converted.dtype, (), converted._array))


def as_operand(neighbour: Output[Any], data: object, dtype: type[DataType] | None) -> Output[Any]:
    """`data` if it is an output, or else a constant in the graph where `neighbour` is used."""
    if isinstance(data, Output) or isinstance(data := unwrapped(data), Output):
        return data
    return build(constant_of(data, dtype), graph=graph_for([neighbour]))[0]


def as_operands(name: str, operands: Sequence[object]) -> list[Output[Any]]:
    """The operands as outputs. Host data takes the type of the first that is one already."""
    for first in operands:
        if isinstance(first, Output):
            try:
                return [as_operand(first, operand, first._spec.dtype) for operand in operands]
            except (DTypeError, InputError, ShapeError) as error:
                shown = (x._spec if isinstance(x, Output) else f"{x!r:.40}" for x in operands)
                call = f"{name}({', '.join(map(str, shown))})"
                if first.dtype.is_integer and any(map(_is_fraction, operands)):
                    raise DTypeError(
                        f"{call}: Expected {first.dtype}, got a float with a fraction. To compute "
                        f"in floats, cast the output first, as in x.to_float32(). {FOR_NUMPY_CODE}"
                    ) from None
                raise with_context(call, error) from None
    got = ", ".join(type(operand).__name__ for operand in operands)
    raise DTypeError(
        f"{name} needs an Output, got {got or 'nothing'}. Use tw.constant(data) to make one."
    )


def _is_fraction(operand: object) -> bool:
    return isinstance(operand, float | np.floating) and not float(operand).is_integer()


def note_dim_names(graph: Graph, spec: Spec) -> None:
    """Record names that are in use, so that no called model gives them to another size."""
    outermost(graph)._dim_names.update(dim for dim in spec.dims or () if isinstance(dim, str))


def _item(item: Any, operands: list[Output[Any]]) -> Item:
    """One item of a key, with whatever must be an operand added to `operands`."""
    if item is None or item is ...:
        return item
    if not isinstance(item, slice):
        is_empty_list = isinstance(item, list | tuple) and not np.size(item)
        operands.append(as_operand(operands[0], item, Int64 if is_empty_list else None))
        return OPERAND
    step = 1 if item.step is None else whole(item.step, "A slice's step")
    if step == 0:
        raise InputError("A slice's step cannot be 0.")
    return Span(_bound(item.start, operands), _bound(item.stop, operands), step)


def _bound(bound: object, operands: list[Output[Any]]) -> Bound:
    if not isinstance(bound, Output):
        return None if bound is None else whole(bound, "A slice's bound")
    if bound.dtype.is_integer and bound._spec.value is not None and bound.rank == 0:
        return int(bound._spec.value)
    operands.append(bound)
    return OPERAND
