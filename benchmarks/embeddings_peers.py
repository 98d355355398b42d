"""Peers of `benchmarks.embeddings`, each with OpenAI's route: `mosec`, or `fastembed` PORT."""

import os
import sys

FOLDER = os.environ["MODEL_FOLDER"]


def entries(vectors):
    return {"data": [{"index": at, "embedding": x.tolist()} for at, x in enumerate(vectors)]}


def fastembed_behind_fastapi(port):
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=FOLDER)
    app = FastAPI()

    @app.post("/v1/embeddings")
    def embed(request: dict):
        return JSONResponse(entries(model.embed([request["input"]])))

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if sys.argv[1:2] == ["fastembed"]:
    fastembed_behind_fastapi(int(sys.argv[2]))
else:
    import numpy as np
    import onnxruntime
    import orjson
    from mosec import Server, Worker
    from tokenizers import Tokenizer

    class Embed(Worker):
        def __init__(self):
            super().__init__()
            self.session = onnxruntime.InferenceSession(f"{FOLDER}/model.onnx")
            self.tokenizer = Tokenizer.from_file(f"{FOLDER}/tokenizer.json")
            self.tokenizer.enable_truncation(256)
            self.tokenizer.enable_padding()

        def forward(self, requests):
            encoded = self.tokenizer.encode_batch([request["input"] for request in requests])
            ids, mask = np.array([(row.ids, row.attention_mask) for row in encoded]).swapaxes(0, 1)
            feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            total = (self.session.run(None, feeds)[0] * mask[..., None]).sum(axis=1)
            return list(total / np.linalg.norm(total, axis=1, keepdims=True))

        def serialize(self, vector):
            return orjson.dumps(entries([vector]))

    if __name__ == "__main__":
        server, batch = Server(), int(os.environ["BATCH"])
        server.append_worker(Embed, max_batch_size=batch, max_wait_time=1, route="/v1/embeddings")
        server.run()
