"""Calling servers of the Open Inference Protocol: KServe, Triton, MLServer."""

from collections.abc import Sequence
from urllib.parse import quote

from tensorwright._base.cancellation import Cancellation
from tensorwright._tensor import Field, Signature
from tensorwright._wire import Record
from tensorwright.dtypes import Variant
from tensorwright.dtypes._lookup import BY_NAME
from tensorwright.serving._client.dialect import Dialect
from tensorwright.serving._client.grpc import GrpcTransport
from tensorwright.serving._client.http import HttpTransport
from tensorwright.serving._client.transport import NotOfferedError
from tensorwright.serving._codecs import kserve
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.messages import message, read_message, write_message


def model_path(root: str, dialect: Dialect[HttpTransport]) -> str:
    """A model's path, which TensorFlow Serving spells in the same way under another root."""
    version = f"/versions/{quote(dialect.version, safe='')}" if dialect.version else ""
    return f"{root}/models/{quote(dialect.model, safe='')}{version}"


class KServeHttp(Dialect[HttpTransport]):
    """Tensors go as bytes if the server has Triton's binary extension, and else as JSON."""

    keeps_order = True
    _binary: bool | None = None

    def describe(self, cancellation: Cancellation) -> Signature:
        document = read_document(self.transport.call(model_path("/v2", self), cancellation)[0])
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
            self._binary = kserve.BINARY_EXTENSION in self._extensions(cancellation)
        document: Document = {"parameters": {"binary_data_output": True}} if self._binary else {}
        if outputs:
            # Triton does not apply binary_data_output to an output that is named.
            form = {"parameters": {"binary_data": True}} if self._binary else {}
            document["outputs"] = [{"name": name, **form} for name in outputs]
        body, length = kserve.write_body(document, "inputs", inputs, inputs if self._binary else ())
        binary = {"content-type": "application/octet-stream", kserve.HEADER_LENGTH: str(length)}
        path = f"{model_path('/v2', self)}/infer"
        content, headers = self.transport.call(path, cancellation, body, binary if length else {})
        reply, tail = kserve.split_body(content, headers.get(kserve.HEADER_LENGTH))
        return kserve.read_entries(member(reply, "outputs", list), tail, self.limits)

    def _extensions(self, cancellation: Cancellation) -> list[object]:
        try:
            metadata = read_document(self.transport.call("/v2", cancellation)[0])
        except NotOfferedError:  # A gateway may route only the models' own paths.
            return []
        return member(metadata, "extensions", list, [])


class KServeGrpc(Dialect[GrpcTransport]):
    """Tensors go as raw contents, and come back either way."""

    keeps_order = True

    def describe(self, cancellation: Cancellation) -> Signature:
        request = write_message("inference.ModelRequest", name=self.model, version=self.version)
        data = self.transport.call(
            f"{kserve.INFERENCE_SERVICE}ModelMetadata", cancellation, request
        )
        reply = read_message("inference.ModelMetadataResponse", data)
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
        request = message("inference.ModelInferRequest")(
            model_name=self.model,
            model_version=self.version,
            outputs=[{"name": name} for name in outputs],
        )
        kserve.write_protos(inputs, request.inputs, request.raw_input_contents)
        path = f"{kserve.INFERENCE_SERVICE}ModelInfer"
        data = self.transport.call(path, cancellation, request.SerializeToString())
        reply = read_message("inference.ModelInferResponse", data)
        return kserve.read_protos(reply.outputs, reply.raw_output_contents, self.limits)


def _field(name: str, datatype: str, shape: Sequence[int]) -> Field:
    dtype = kserve.TYPES.get(datatype) or BY_NAME.get(datatype.lower(), Variant)
    return Field(name, dtype, [None if size == -1 else size for size in shape])
