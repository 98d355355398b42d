"""Calling servers of the Open Inference Protocol: KServe, Triton, MLServer."""

from collections.abc import Sequence
from typing import Any

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import InputError
from tensorwright._tensor import Field, Signature
from tensorwright._tensor.incoming import decode_strings
from tensorwright._wire import Record
from tensorwright.dtypes import String, Variant
from tensorwright.dtypes._lookup import BY_NAME
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.streaming import joined
from tensorwright.serving._protocols.kserve import codec
from tensorwright.serving._protocols.stub import Stub
from tensorwright.serving._transport.errors import NotOfferedError
from tensorwright.serving._transport.grpc import GrpcTransport
from tensorwright.serving._transport.http import HttpTransport


class KServeHttp(Stub[HttpTransport]):
    """Tensors go as bytes if the server has Triton's binary extension, and else as JSON.

    JSON cannot carry bytes that are not text, so those always go as bytes. A server without the
    extension then refuses them, where it would have read something else.
    """

    keeps_order = True
    _binary: bool | None = None

    def describe(self, cancellation: Cancellation) -> Signature:
        document = read_document(self.transport.call(self.model_path("/v2"), cancellation)[0])
        inputs, outputs = (
            [
                _field(member(t, "name", str), member(t, "datatype", str), member(t, "shape", list))
                for t in member(document, side, list, [])
            ]
            for side in ("inputs", "outputs")
        )
        return Signature(inputs, outputs)

    def predict(
        self,
        inputs: dict[str, Record],
        outputs: Sequence[str],
        signature: Signature,
        cancellation: Cancellation,
    ) -> dict[str, Record]:
        if self._binary is None:
            self._binary = self._has_binary_extension(cancellation)
        as_bytes = self._binary or not all(map(_fits_json, inputs.values()))
        document: Document = {"parameters": {"binary_data_output": True}} if as_bytes else {}
        if outputs:
            # Triton does not apply binary_data_output to an output that is named.
            form = {"parameters": {"binary_data": True}} if as_bytes else {}
            document["outputs"] = [{"name": name, **form} for name in outputs]
        pieces, length = codec.write_body(document, "inputs", inputs, inputs if as_bytes else ())
        body = joined(pieces)
        binary = {"content-type": "application/octet-stream", codec.HEADER_LENGTH: str(length)}
        path = f"{self.model_path('/v2')}/infer"
        content, headers = self.transport.call(path, cancellation, body, binary if length else {})
        reply, tail = codec.split_body(content, headers.get(codec.HEADER_LENGTH))
        entries = [*map(_with_nans, member(reply, "outputs", list))]
        return codec.read_entries(entries, tail, self.limits)

    def _has_binary_extension(self, cancellation: Cancellation) -> bool:
        try:
            metadata = read_document(self.transport.call("/v2", cancellation)[0])
        except NotOfferedError:  # A gateway may route only the models' own paths.
            return False
        is_kserve = metadata.get("name") == "kserve"  # It has the extension, and does not list it.
        return is_kserve or codec.BINARY_EXTENSION in member(metadata, "extensions", list, [])


def _fits_json(record: Record) -> bool:
    dtype, array = record
    try:
        return dtype is not String or decode_strings(array) is not None
    except InputError:
        return False


def _with_nans(entry: Any) -> Any:
    """KServe's JSON has null where a float is NaN."""

    def filled(value: Any) -> Any:
        return [*map(filled, value)] if type(value) is list else "NaN" if value is None else value

    data = entry.get("data") if member(entry, "datatype", str).startswith("FP") else None
    is_plain = type(data) is not list or {list, type(None)}.isdisjoint(map(type, data))
    return entry if is_plain else entry | {"data": filled(data)}


class KServeGrpc(Stub[GrpcTransport]):
    """Tensors go as raw contents, and come back either way."""

    keeps_order = True

    def describe(self, cancellation: Cancellation) -> Signature:
        request = codec.MESSAGES.write("ModelRequest", name=self.model, version=self.version)
        data = self.transport.call(f"{codec.INFERENCE_SERVICE}ModelMetadata", cancellation, request)
        reply = codec.MESSAGES.read("ModelMetadataResponse", data)
        inputs, outputs = (
            [_field(tensor.name, tensor.datatype, tensor.shape) for tensor in side]
            for side in (reply.inputs, reply.outputs)
        )
        return Signature(inputs, outputs)

    def predict(
        self,
        inputs: dict[str, Record],
        outputs: Sequence[str],
        signature: Signature,
        cancellation: Cancellation,
    ) -> dict[str, Record]:
        request = codec.MESSAGES.message_class("ModelInferRequest")(
            model_name=self.model,
            model_version=self.version,
            outputs=[{"name": name} for name in outputs],
        )
        codec.write_protos(inputs, request.inputs, request.raw_input_contents)
        path = f"{codec.INFERENCE_SERVICE}ModelInfer"
        data = self.transport.call(path, cancellation, request.SerializeToString())
        reply = codec.MESSAGES.read("ModelInferResponse", data)
        return codec.read_protos(reply.outputs, reply.raw_output_contents, self.limits)


def _field(name: str, datatype: str, shape: Sequence[int]) -> Field:
    dtype = codec.TYPES.get(datatype) or BY_NAME.get(datatype.lower(), Variant)
    return Field(name, dtype, [None if size == -1 else size for size in shape])
