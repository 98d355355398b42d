"""Models for MLServer. They run in its environment, which lacks this project."""

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse, ResponseOutput


class Onnx(MLModel):
    """The file in `parameters.uri`, on ONNX Runtime."""

    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.parameters.extra["threads"]
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        self.names = [output.name for output in self.session.get_outputs()]
        return True

    async def predict(self, payload):
        feeds = {tensor.name: NumpyCodec.decode_input(tensor) for tensor in payload.inputs}
        results = zip(self.names, self.session.run(None, feeds), strict=True)
        outputs = [NumpyCodec.encode_output(name, array) for name, array in results]
        return InferenceResponse(model_name=self.name, outputs=outputs)


class Echo(MLModel):
    """Returns its inputs."""

    async def predict(self, payload):
        outputs = [
            ResponseOutput(name=t.name, datatype=t.datatype, shape=t.shape, data=t.data.root)
            for t in payload.inputs
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)
