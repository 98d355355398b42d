"""`Model`: an immutable ONNX model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from tensorwright._base.errors import DTypeError, InputError, ModelError
from tensorwright._base.forks import ForkSafeLock, cached_property
from tensorwright._base.starting import import_onnx_ir
from tensorwright._model.notebook import signature_table
from tensorwright._model.variables import frozen, without_variables
from tensorwright._onnx import marks
from tensorwright._onnx.metadata import METADATA_KEY, read_task, read_variables
from tensorwright._tensor import Inputs, Signature, Tensor
from tensorwright._tensor.checking import name_inputs
from tensorwright.dtypes import DataType

if TYPE_CHECKING:
    import onnx_ir as ir

    from tensorwright._graph import Output
    from tensorwright._model.analysis import Analysis
    from tensorwright._model.memo import Memo
    from tensorwright._model.weights import Weights
    from tensorwright._onnx.skeleton import Skeleton

T = TypeVar("T")


class Header(NamedTuple):
    signature: Signature
    metadata: Mapping[str, str]
    origins: Mapping[str, str]


class Model:
    """An immutable ONNX model. Make one with `tw.load`, `tw.trace` or `Model.from_outputs`."""

    # A loaded model starts with `_ir`, and an exported one with `_skeleton`. Either is made from
    # the other on first use, so that an export that is only saved never builds onnx-ir's objects.
    # One from the start-up cache has neither, and reads its graph only if something needs that.
    _memo: Memo | None = None

    def __init__(self, _ir: ir.Model) -> None:
        import onnx_ir as ir

        from tensorwright._onnx.protos import declaration_of
        from tensorwright._onnx.signature import signature_of

        if not isinstance(_ir, ir.Model):
            raise InputError("Make a model with tw.load(source), tw.trace or Model.from_outputs.")
        self._ir, graph = _ir, _ir.graph
        self._metadata: Mapping[str, str] = _ir.metadata_props
        self._origins: Mapping[str, str] = {}
        whole = signature_of(
            map(declaration_of, graph.inputs),
            map(declaration_of, dict.fromkeys(graph.outputs)),
            self._metadata,
            graph.initializers,
        )
        self._declare(whole)

    def _declare(self, whole: Signature) -> None:
        self._whole_signature, self._variables = whole, read_variables(self._metadata)
        self._signature = without_variables(whole, self._variables)

    @property
    def _header(self) -> Header:
        """All that is known of the model without its graph."""
        return Header(self._whole_signature, dict(self._metadata), dict(self._origins))

    @classmethod
    def _deferred(cls, header: Header, read: Callable[[], ir.Model], memo: Memo | None) -> Model:
        model = cls.__new__(cls)
        whole, model._metadata, model._origins = header
        model._read, model._memo = _once(read), memo
        model._declare(whole)
        return model

    def _without_memo(self) -> Model:
        """A twin that shares the graph."""
        return Model._deferred(self._header, self._read, None)

    def _kept(self, key: str | tuple[object, ...], make: Callable[[], T]) -> T:
        """A picklable fact about the model. The start-up cache keeps it, if it has the model."""
        return self._memo.kept((key,), make) if self._memo else make()

    def _part(self, name: str, make: Callable[[], Model | None]) -> Model | None:
        """A model that is made from this one. From the cache, it too is made only if need be."""
        if self._memo is None:
            return make()
        made = _once(make)
        header = self._kept(("part", name), lambda: (part := made()) and part._header)
        return header and Model._deferred(
            header, lambda: cast(Model, made())._ir, self._memo.of_part(name)
        )

    @classmethod
    def from_outputs(
        cls,
        outputs: Mapping[str, Output[Any]],
        *,
        metadata: Mapping[str, str] | None = None,
        opset: int | None = None,
    ) -> Model:
        """The model that computes `outputs`. Its inputs are the placeholders that they need.

        It makes the updates to variables that their graph has. `metadata` and `opset` are as in
        `tw.trace`.

        >>> import tensorwright as tw
        >>> Model.from_outputs({"y": tw.placeholder(tw.Int8, ["n"], "x") > 0})
        <Model (x: int8[n]) -> (y: bool[n])>
        """
        from tensorwright._graph.output_like import unwrapped
        from tensorwright._model.placeholders import placeholders_of, updates_of

        if not isinstance(outputs, Mapping):
            raise DTypeError(f"Expected outputs by name, as in {{'y': y}}; got {outputs!r:.60}.")
        outputs = {name: unwrapped(x) for name, x in outputs.items()}
        updates = updates_of(outputs.values())
        inputs = placeholders_of([*outputs.values(), *(u.next for u in updates.values())])
        return cls._exported(inputs, outputs, metadata, opset, updates)

    @classmethod
    def _exported(
        cls,
        inputs: Mapping[str, Output[Any]],
        outputs: Mapping[str, Output[Any]],
        metadata: Mapping[str, str] | None,
        opset: int | None,
        updates: Mapping[Any, Any] | None = None,
    ) -> Model:
        import_onnx_ir()
        from tensorwright._convert.exporting.export import export
        from tensorwright._onnx.signature import signature_of

        model = cls.__new__(cls)
        model._skeleton = export(inputs, outputs, metadata or {}, opset, updates)
        proto, model._origins = model._skeleton.proto, model._skeleton.origins
        model._metadata = {entry.key: entry.value for entry in proto.metadata_props}
        defaults = {*model._skeleton.weights, *(tensor.name for tensor in proto.graph.initializer)}
        model._declare(
            signature_of(proto.graph.input, proto.graph.output, model._metadata, defaults)
        )
        return model

    def __call__(
        self, inputs: Inputs = (), *, weights: Mapping[str, object] | None = None
    ) -> dict[str, Output[DataType]]:
        """Add the model to a graph, on outputs given by name or in a tuple by position.

        Narrow each result with `expect`. To compute values, use a `Session`. `weights` replaces
        some of `model.weights` by outputs of the same type and shape, such as `w + a @ b`.
        """
        from tensorwright._model.calling import call
        from tensorwright._model.weights import check_mapping

        self._refuse_updates("another model")
        fields = self._analysis.inputs
        given = {name: (fields[name], x) for name, x in name_inputs(fields, inputs).items()}
        if weights is not None:
            check_mapping(weights)
            if twice := given.keys() & weights.keys():
                raise InputError(f"{min(twice)!r} is given both as an input and as a weight.")
            given |= {name: (self._weights.field(name), x) for name, x in weights.items()}
        return call(self._signature, self._callable, self._analysis, given.values())

    @property
    def weights(self) -> Mapping[str, Tensor[Any]]:
        """The tensors that the model stores, by name. Each is read only when it is asked for."""
        return self._weights

    def with_weights(self, weights: Mapping[str, object]) -> Model:
        """The same model with other values for some weights, of the same types and shapes."""
        from tensorwright._model.weights import replace_weights

        return self._edited(replace_weights(self._ir, weights))

    def extract(self, outputs: Iterable[str], inputs: Iterable[str] | None = None) -> Model:
        """The part of the model that computes the values named `outputs`.

        It starts from the values named `inputs`, and from whichever of the model's own inputs it
        still needs. `tensorwright inspect --values` lists the names. Variables become weights, and
        their updates are dropped.
        """
        from tensorwright._model.cutting import cut

        if self._variables:
            return self._edited(frozen(self._ir, self._variables)).extract(outputs, inputs)
        return self._edited(cut(self._ir, self._analysis.imported, outputs, inputs or ()))

    def _refuse_updates(self, user: str) -> None:
        if self._variables:
            raise ModelError(
                f"The model updates variables, such as {next(iter(self._variables))!r}, so {user} "
                "cannot use it. Freeze it: trace a function that makes no update "
                "and call .with_weights(session.variables) on that, or take "
                f"session.snapshot().extract({list(self._signature.outputs)})."
            )

    def _edited(self, edited: ir.Model) -> Model:
        model = Model(edited)
        model._origins = self._origins
        return model

    @cached_property
    def _task(self) -> str | None:
        """Set for a pretrained model, whose rows are independent and whose padding is inert."""
        return read_task(self._metadata)

    @property
    def _digest(self) -> str:
        """A hash of everything that bears on the model's results."""

        def hashed() -> str:
            from tensorwright._onnx.digest import digest

            return digest(self._ir)

        return self._kept("digest", hashed)

    @cached_property
    def _weights(self) -> Weights:
        from tensorwright._model.weights import Weights

        return Weights(self._ir)

    @cached_property
    def _analysis(self) -> Analysis:
        from tensorwright._model.analysis import Analysis

        return Analysis(self._read, self._whole_signature, self._memo)

    @cached_property
    def _read(self) -> Callable[[], ir.Model]:
        """Gives the graph, and does not keep this object alive."""
        graph = vars(self).get("_ir")
        return _once(self._skeleton.to_ir) if graph is None else lambda: graph

    @cached_property
    def _ir(self) -> ir.Model:
        return self._read()

    @cached_property
    def _skeleton(self) -> Skeleton:
        from tensorwright._onnx.skeleton import Skeleton

        return Skeleton.of(self._ir)

    @cached_property
    def _callable(self) -> Skeleton:
        """The model as an export copies it in."""
        from tensorwright._onnx.declarations import forget_shapes_inside
        from tensorwright._onnx.inlining import inlined_copy
        from tensorwright._onnx.skeleton import Skeleton

        skeleton = self._skeleton
        is_loaded = skeleton.proto.producer_name != marks.PRODUCER
        if skeleton.proto.functions or (is_loaded and any(self._ir.graph.subgraphs())):
            copy = inlined_copy(self._ir)
            for node in copy.graph:
                forget_shapes_inside(node)
            skeleton = Skeleton.of(copy)
        return dataclasses.replace(skeleton, is_loaded=is_loaded)

    @property
    def signature(self) -> Signature:
        """The names, types and shapes of the inputs and outputs."""
        return self._signature

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that the model's author stored in it."""
        stored = self._metadata
        return MappingProxyType({key: stored[key] for key in stored if key != METADATA_KEY})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write standard ONNX, atomically. Over 2 GB, the weights go in a data file beside it."""
        from tensorwright._onnx.writing import save

        save(self._skeleton, Path(path))

    def to_bytes(self) -> bytes:
        """The model as one ONNX message. Raises `ModelError` over 2 GB, protobuf's limit."""
        from tensorwright._onnx.writing import to_bytes

        return to_bytes(self._skeleton)

    def __repr__(self) -> str:
        return repr(self._signature).replace("<Signature", "<Model", 1)

    def _repr_html_(self) -> str:
        return signature_table(self._signature)


def _once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that ask at once get the same object too."""
    lock, made = ForkSafeLock(), list[T]()

    def result() -> T:
        with lock:
            if not made:
                made.append(make())
            return made[0]

    return result
