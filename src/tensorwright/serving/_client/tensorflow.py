"""Calling TensorFlow Serving, and Hydrosphere, whose gRPC messages descend from its."""

from collections.abc import Sequence
from typing import ClassVar

import orjson
from google.protobuf.json_format import MessageToDict

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import DecodeError, InputError, listing, no_such
from tensorwright._tensor import Signature
from tensorwright._wire import FORMATS, Decoder, FormatName, Record
from tensorwright.serving._client.dialect import Dialect
from tensorwright.serving._client.grpc import GrpcTransport
from tensorwright.serving._client.http import HttpTransport
from tensorwright.serving._client.kserve import model_path
from tensorwright.serving._codecs import tensorflow
from tensorwright.serving._codecs.documents import Document, member, read_document
from tensorwright.serving._codecs.hydrosphere import GATEWAY_SERVICE, RUNTIME_SERVICE
from tensorwright.serving._codecs.messages import (
    read_message,
    read_tensors,
    write_message,
    write_tensors,
)


class TensorFlowHttp(Dialect[HttpTransport]):
    """The REST API, in columns."""

    needs_signature = True

    def describe(self, cancellation: Cancellation) -> Signature:
        content, _ = self.transport.call(f"{model_path('/v1', self)}/metadata", cancellation)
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
        columns = {name: tensorflow.write_value(name, record) for name, record in inputs.items()}
        body = orjson.dumps({"signature_name": self.signature_name, "inputs": columns})
        content, _ = self.transport.call(f"{model_path('/v1', self)}:predict", cancellation, body)
        reply, fields = read_document(content), signature.outputs
        if len(fields) != 1:
            return tensorflow.read_columns(member(reply, "outputs", dict), fields, self.limits)
        if "outputs" not in reply:
            raise DecodeError("The reply has no 'outputs'.")
        return tensorflow.read_columns(dict.fromkeys(fields, reply["outputs"]), fields, self.limits)


class TensorFlowGrpc(Dialect[GrpcTransport]):
    """The prediction service."""

    format: ClassVar[FormatName] = "tensorflow"

    def describe(self, cancellation: Cancellation) -> Signature:
        request = write_message(
            "tensorflow.serving.GetModelMetadataRequest",
            model_spec=self._spec(),
            metadata_field=["signature_def"],
        )
        path = f"{tensorflow.PREDICTION_SERVICE}GetModelMetadata"
        data = self.transport.call(path, cancellation, request)
        reply = read_message("tensorflow.serving.GetModelMetadataResponse", data)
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
        reply = read_message("tensorflow.serving.PredictResponse", data)
        decoder = Decoder(format, self.limits)
        return read_tensors(reply.outputs, lambda _, tensor: decoder.from_bytes(tensor))

    def _request(self, entries: object, outputs: Sequence[str]) -> tuple[str, bytes]:
        return f"{tensorflow.PREDICTION_SERVICE}Predict", write_message(
            "tensorflow.serving.PredictRequest",
            model_spec=self._spec(),
            inputs=entries,
            output_filter=outputs,
        )

    def _spec(self) -> Document:
        version = {"value": int(self.version)} if self.version else None
        return {"name": self.model, "version": version, "signature_name": self.signature_name}


class Hydrosphere2(TensorFlowGrpc):
    """A runtime, or an application behind a gateway: both take TensorFlow Serving's request."""

    format = "hydrosphere2"

    def _request(self, entries: object, outputs: Sequence[str]) -> tuple[str, bytes]:
        return super()._request(entries, ())


class Hydrosphere3(TensorFlowGrpc):
    """A servable behind a gateway or, without a name, a runtime."""

    format = "hydrosphere3"
    method: ClassVar[str] = "PredictServable"

    def _request(self, entries: object, outputs: Sequence[str]) -> tuple[str, bytes]:
        if not self.model:
            request = write_message("hydrosphere.serving.PredictRequest", inputs=entries)
            return f"{RUNTIME_SERVICE}Predict", request
        return GATEWAY_SERVICE + self.method, write_message(
            "hydrosphere.serving.GatewayPredictRequest", name=self.model, inputs=entries
        )


class Hydrosphere3Application(Hydrosphere3):
    """An application behind a gateway."""

    method = "PredictApplication"


def _signature(signatures: Document, name: str) -> Signature:
    definitions = member(signatures, "signature_def", dict, {})
    name = name or tensorflow.DEFAULT_SIGNATURE
    if name not in definitions:
        raise InputError(
            f"The model has no signature called {name!r}; it has {listing(sorted(definitions))}. "
            "Choose one with signature_name."
        )
    return tensorflow.read_signature(definitions[name], name)
