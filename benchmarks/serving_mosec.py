"""An ONNX model on mosec, for `benchmarks.serving`. It takes KServe's JSON and checks nothing."""

import os

import numpy as np
import onnxruntime
import orjson
from mosec import Server, Worker

BATCH = int(os.environ["BATCH"])
TYPES = {"FP32": np.float32, "INT64": np.int64}


class Onnx(Worker):
    def __init__(self):
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["THREADS"])
        self.session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
        self.output = self.session.get_outputs()[0].name

    def deserialize(self, data):
        return {
            tensor["name"]: np.array(tensor["data"], TYPES[tensor["datatype"]]).reshape(1, -1)
            for tensor in orjson.loads(data)["inputs"]
        }

    def forward(self, data):
        if BATCH == 1:
            return self.session.run(None, data)[0]
        feeds = {name: stacked([request[name] for request in data]) for name in data[0]}
        return list(self.session.run(None, feeds)[0][:, None])

    def serialize(self, data):
        tensor = {"name": self.output, "datatype": "FP32", "shape": data.shape, "data": data[0]}
        return orjson.dumps({"outputs": [tensor]}, option=orjson.OPT_SERIALIZE_NUMPY)


def stacked(rows):
    batch = np.zeros((len(rows), max(row.size for row in rows)), rows[0].dtype)
    for position, row in enumerate(rows):
        batch[position, : row.size] = row
    return batch


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        Onnx, num=1, max_batch_size=BATCH, max_wait_time=1, route=os.environ["ROUTE"]
    )
    server.run()
