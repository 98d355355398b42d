"""Calling TensorFlow Serving."""

from collections.abc import Sequence
from typing import ClassVar

from google.protobuf.json_format import MessageToDict

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import DecodeError, InputError, listing, no_such
from tensorwright._tensor import Signature
from tensorwright._wire import FORMATS, Decoder, FormatName, Record
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.streaming import joined, write_document
from tensorwright.serving._codecs.tensors import read_tensors, write_tensors
from tensorwright.serving._protocols.stub import Stub
from tensorwright.serving._protocols.tensorflow import codec
from tensorwright.serving._transport.grpc import GrpcTransport
from tensorwright.serving._transport.http import HttpTransport


class TensorFlowHttp(Stub[HttpTransport]):
    """The REST API, in columns."""

    needs_signature = True

    def describe(self, cancellation: Cancellation) -> Signature:
        content, _ = self.transport.call(f"{self.model_path('/v1')}/metadata", cancellation)
        metadata = member(read_document(content), "metadata", dict)
        return _signature(member(metadata, "signature_def", dict), self.signature_name)

    def predict(
        self,
        inputs: dict[str, Record],
        outputs: Sequence[str],
        signature: Signature,
        cancellation: Cancellation,
    ) -> dict[str, Record]:
        if unknown := [name for name in inputs if name not in signature.inputs]:
            raise InputError(no_such("input", unknown[0], signature.inputs))  # It would be ignored.
        columns = {name: codec.write_value(name, record) for name, record in inputs.items()}
        body = joined(write_document({"signature_name": self.signature_name, "inputs": columns}))
        content, _ = self.transport.call(f"{self.model_path('/v1')}:predict", cancellation, body)
        reply, fields = read_document(content), signature.outputs
        if len(fields) != 1:
            return codec.read_columns(member(reply, "outputs", dict), fields, self.limits)
        if "outputs" not in reply:
            raise DecodeError("The reply has no 'outputs'.")
        return codec.read_columns(dict.fromkeys(fields, reply["outputs"]), fields, self.limits)


class TensorFlowGrpc(Stub[GrpcTransport]):
    """The prediction service."""

    format: ClassVar[FormatName] = "tensorflow"

    def describe(self, cancellation: Cancellation) -> Signature:
        request = codec.MESSAGES.write(
            "GetModelMetadataRequest",
            model_spec=self._spec(),
            metadata_field=["signature_def"],
        )
        path = f"{codec.PREDICTION_SERVICE}GetModelMetadata"
        data = self.transport.call(path, cancellation, request)
        reply = codec.MESSAGES.read("GetModelMetadataResponse", data)
        packed = reply.metadata["signature_def"].value
        definitions = MessageToDict(packed, preserving_proto_field_name=True)
        return _signature(definitions, self.signature_name)

    def predict(
        self,
        inputs: dict[str, Record],
        outputs: Sequence[str],
        signature: Signature,
        cancellation: Cancellation,
    ) -> dict[str, Record]:
        format = FORMATS[self.format]
        path, request = self._request(write_tensors(inputs, format), outputs)
        data = self.transport.call(path, cancellation, request)
        reply = codec.MESSAGES.read("PredictResponse", data)
        decoder = Decoder(format, self.limits)
        return read_tensors(reply.outputs, lambda _, tensor: decoder.from_bytes(tensor))

    def _request(self, entries: object, outputs: Sequence[str]) -> tuple[str, bytes]:
        return f"{codec.PREDICTION_SERVICE}Predict", codec.MESSAGES.write(
            "PredictRequest",
            model_spec=self._spec(),
            inputs=entries,
            output_filter=outputs,
        )

    def _spec(self) -> Document:
        version = {"value": int(self.version)} if self.version else None
        return {"name": self.model, "version": version, "signature_name": self.signature_name}


def _signature(signatures: Document, name: str) -> Signature:
    definitions = member(signatures, "signature_def", dict, {})
    name = name or codec.DEFAULT_SIGNATURE
    if name not in definitions:
        raise InputError(
            f"The model has no signature called {name!r}; it has {listing(sorted(definitions))}. "
            "Choose one with signature_name."
        )
    return codec.read_signature(definitions[name], name)
