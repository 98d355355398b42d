"""Calls two servers with Hydrosphere's own code. It runs on Python 3.7 or 3.8, without the project.

Usage: hydrosphere_client.py VERSION STUB-TARGET SDK-TARGET
It sends the tensors on standard input through each method, and prints the replies' tensors.
"""

import json
import sys

import grpc
import numpy as np
from hydrosdk import predictor
from hydrosdk.data.types import PredictorDT


def version_2(channel, sent):
    import hydro_serving_grpc as api
    from google.protobuf.empty_pb2 import Empty
    from hydro_serving_grpc import contract, gateway

    data = {name: api.TensorProto.FromString(value) for name, value in sent.items()}
    runtime, front = api.PredictionServiceStub(channel), gateway.GatewayServiceStub(channel)
    assert runtime.Status(Empty()).status == 1
    request = gateway.ServablePredictRequest(servable_name="m", data=data)
    replies = [
        runtime.Predict(api.PredictRequest(inputs=data)),
        front.PredictServable(request),
        front.ShadowlessPredictServable(request),
        front.ReplayModel(gateway.ReplayRequest(servable_name="m", data=data)),
    ]
    field = {"name": "float32", "dtype": 1, "shape": {"dim": [{"size": -1}, {"size": 2}]}}
    services = predictor.MonitorableImplementation, predictor.UnmonitorableImplementation
    return replies, contract.ModelSignature(inputs=[field]), services


def version_3(channel, sent):
    from hydro_serving_grpc.serving.contract.signature_pb2 import ModelSignature
    from hydro_serving_grpc.serving.contract.tensor_pb2 import Tensor
    from hydro_serving_grpc.serving.gateway.api_pb2 import GatewayPredictRequest
    from hydro_serving_grpc.serving.gateway.api_pb2_grpc import GatewayServiceStub
    from hydro_serving_grpc.serving.runtime.api_pb2 import PredictRequest
    from hydro_serving_grpc.serving.runtime.api_pb2_grpc import PredictionServiceStub

    data = {name: Tensor.FromString(value) for name, value in sent.items()}
    front, request = GatewayServiceStub(channel), GatewayPredictRequest(name="m", data=data)
    replies = [
        PredictionServiceStub(channel).Predict(PredictRequest(inputs=data)),
        front.PredictServable(request),
        front.ShadowlessPredictServable(request),
        front.PredictApplication(request),
    ]
    field = {"name": "float32", "dtype": 1, "shape": {"dims": [-1, 2]}}
    services = (
        predictor.MonitorableApplicationPredictionService,
        predictor.MonitorableServablePredictionService,
        predictor.UnmonitorableServablePredictionService,
    )
    return replies, ModelSignature(inputs=[field]), services


def check_sdk(service, signature):
    client = predictor.PredictServiceClient(service, signature, PredictorDT.DICT_NP_ARRAY)
    arrays = {
        "float16": np.array([[np.nan, 0.1]], np.float16),
        "uint64": np.array([2**64 - 1, 2**63 + 1], np.uint64),
        "string": np.array(["a\0b", "größe"]),
        "bool": np.array([[True], [False]]),
    }
    # The SDK sends a list with its field's shape, -1 included.
    results = client.predict({**arrays, "float32": [[1, 2], [3, 4]]})
    assert results["float32"].tolist() == [[1, 2], [3, 4]]
    for name, array in arrays.items():
        assert (results[name].shape, results[name].tobytes()) == (array.shape, array.tobytes())
    # A request of scalars does not show which version sent it, yet the reply's shapes must fit.
    results = client.predict({"float32": np.float32(0.5)})
    assert (results["float32"], results["uint64"].shape) == (0.5, (0,))


def main(version, *targets):
    stubs, sdk = (grpc.insecure_channel(t, [("grpc.enable_http_proxy", 0)]) for t in targets)
    sent = {name: bytes.fromhex(value) for name, value in json.load(sys.stdin).items()}
    replies, signature, services = (version_2 if version == "2" else version_3)(stubs, sent)
    for service in services:
        check_sdk(service(sdk, "m"), signature)
    outputs = [reply.outputs for reply in replies]
    print(json.dumps([{name: o[name].SerializeToString().hex() for name in o} for o in outputs]))


if __name__ == "__main__":
    main(*sys.argv[1:])
