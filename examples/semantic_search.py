"""Semantic search in one ONNX file: MiniLM, pooling, the index and the ranking.

It needs `pip install tokenizers` and the `hub` extra, and downloads 90 MB the first time.
"""

import sys
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorwright as tw
from tensorwright import Float32, Int64, Output, String

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SHAPES = {"ids": ("batch", "tokens"), "mask": ("batch", "tokens")}
DOCUMENTS = [
    "Knead the dough for ten minutes, then let it rise.",
    "The central bank raised interest rates again.",
    "A flat tyre can be patched with glue and a piece of rubber.",
    "Jupiter has more than ninety known moons.",
    "Cats sleep for most of the day.",
]


class Matches(NamedTuple):
    documents: Output[String]
    scores: Output[Float32]


def embedder(encoder: tw.Model) -> tw.Model:
    def embed(ids: Output[Int64], mask: Output[Int64]) -> dict[str, Output[Float32]]:
        tokens = encoder(
            {"input_ids": ids, "attention_mask": mask, "token_type_ids": tw.zeros_like(ids)}
        )
        hidden = tokens["last_hidden_state"].expect(Float32)
        weight = mask.cast(Float32)[..., None]
        mean = tw.sum(hidden * weight, axis=1) / tw.sum(weight, axis=1)
        return {"embedding": mean / tw.linalg.vector_norm(mean, axis=-1, keepdims=True)}

    return tw.trace(embed, shapes=SHAPES)


def searcher(embed: tw.Model, index: Output[Float32], documents: list[str]) -> tw.Model:
    def search(ids: Output[Int64], mask: Output[Int64]) -> Matches:
        query = embed((ids, mask))["embedding"].expect(Float32)
        scores, positions = tw.top_k(query @ index.mT, 2)
        return Matches(tw.lookup(positions, documents), scores)

    return tw.trace(search, shapes=SHAPES)


def main(queries: list[str]) -> None:
    settings = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    settings.padding = None
    tokenizer = settings.compile()

    def rows(texts: list[str]) -> list[dict[str, list[int]]]:
        encoded = (list(tokenizer.encode(text).ids) for text in texts)
        return [{"ids": ids, "mask": [1] * len(ids)} for ids in encoded]

    pad = {"ids": 0, "mask": 0}
    embed = embedder(tw.load(f"hf://{REPOSITORY}/onnx/model.onnx"))
    with tw.Session(embed) as session:
        vectors = [row["embedding"].numpy() for row in session.map(rows(DOCUMENTS), pad)]
    model = searcher(embed, tw.constant(np.stack(vectors), Float32), DOCUMENTS)
    model.save("search.onnx")
    print(model)
    with tw.Session("search.onnx") as session:
        for query, found in zip(queries, session.map(rows(queries), pad), strict=True):
            print(f"{query} -> {found['documents'].tolist()[0]} ({found['scores'].data[0]:.2f})")


if __name__ == "__main__":
    main(sys.argv[1:] or ["How do I bake bread?", "My bicycle has a puncture"])
