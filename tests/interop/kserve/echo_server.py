"""KServe's own server, with a model that returns its inputs. It listens on every interface."""

import sys

from kserve import InferOutput, InferResponse, Model, ModelServer


class Echo(Model):
    def predict(self, request, headers=None, response_headers=None):
        outputs = []
        for given in request.inputs:
            outputs.append(output := InferOutput(given.name, given.shape, given.datatype))
            output.set_data_from_numpy(given.as_numpy(), request.use_binary_outputs)
        return InferResponse(
            "id",
            self.name,
            outputs,
            use_binary_outputs=request.use_binary_outputs,
            requested_outputs=request.request_outputs,
        )


model = Echo("echo")
model.ready = True
http_port, grpc_port = map(int, sys.argv[1:])
sys.argv[1:] = []
ModelServer(http_port, grpc_port).start([model])
