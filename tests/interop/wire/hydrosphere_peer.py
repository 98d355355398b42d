"""Runs in Hydrosphere's environment: answers a JSON list of [function, argument] on stdin."""

import json
import sys

import numpy as np
from google.protobuf.json_format import MessageToDict
from hydrosdk.data import conversions

if sys.argv[1] == "hydrosphere2":
    from hydro_serving_grpc import PredictRequest
    from hydro_serving_grpc import TensorProto as Tensor
    from hydro_serving_grpc.contract import ModelSignature
else:
    from hydro_serving_grpc.serving.contract.signature_pb2 import ModelSignature
    from hydro_serving_grpc.serving.contract.tensor_pb2 import Tensor
    from hydro_serving_grpc.serving.runtime.api_pb2 import PredictRequest


def understood(cls, data):
    """The message as its generated class reads it, and writes it again without what it skipped."""
    message = cls.FromString(bytes.fromhex(data))
    message.DiscardUnknownFields()
    fields = MessageToDict(message, preserving_proto_field_name=True)
    return {"fields": fields, "again": message.SerializeToString().hex()}


def tensor(data):
    return understood(Tensor, data)


def signature(data):
    return understood(ModelSignature, data)


def sdk(data):
    """The array that the SDK makes of a message, and the message that it makes of that."""
    array = np.asarray(conversions.tensor_proto_to_np(Tensor.FromString(bytes.fromhex(data))))
    values = array.tolist() if array.dtype.kind == "U" else array.tobytes().hex()
    again = conversions.np_to_tensor_proto(array).SerializeToString().hex()
    return {"shape": array.shape, "values": values, "again": again}


def descriptors(_):
    """The files that define requests and signatures, each after those that it imports."""

    def files(file):
        return [f for needed in file.dependencies for f in files(needed)] + [
            file.serialized_pb.hex()
        ]

    classes = (PredictRequest, ModelSignature)
    found = [file for cls in classes for file in files(cls.DESCRIPTOR.file)]
    return {"files": list(dict.fromkeys(found)), "names": [c.DESCRIPTOR.full_name for c in classes]}


functions = {function.__name__: function for function in (tensor, signature, sdk, descriptors)}
json.dump([functions[name](argument) for name, argument in json.load(sys.stdin)], sys.stdout)
