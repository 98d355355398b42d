"""Semantic search in one file: the tokenizer, MiniLM, the index and the ranking.

It needs the `hub` and `text` extras, and downloads 90 MB the first time.
"""

import sys
from typing import NamedTuple

import tensorwright as tw
from tensorwright import Float32, Output, String

DOCUMENTS = [
    "Knead the dough for ten minutes, then let it rise.",
    "The central bank raised interest rates again.",
    "A flat tyre can be patched with glue and a piece of rubber.",
    "Jupiter has more than ninety known moons.",
    "Cats sleep for most of the day.",
]


class Match(NamedTuple):
    document: Output[String]
    score: Output[Float32]


def searcher(embed: tw.Model, documents: list[str]) -> tw.Model:
    with tw.Session(embed) as session:
        index = session.run({"text": documents})["embedding"].numpy()

    def search(query: Output[String]) -> Match:
        scores = embed({"text": query})["embedding"].expect(Float32) @ index.T
        return Match(tw.lookup(tw.argmax(scores, axis=1), documents), tw.max(scores, axis=1))

    return tw.trace(search, shapes={"query": ["n"]})


def main(queries: list[str]) -> None:
    model = searcher(tw.load("hf://sentence-transformers/all-MiniLM-L6-v2"), DOCUMENTS)
    model.save("search.onnx")
    print(model)
    with tw.Session("search.onnx") as session:
        results = session.map({"query": query} for query in queries)
        for query, found in zip(queries, results, strict=True):
            print(f"{query} -> {found['document'].item()} ({found['score'].item():.2f})")


if __name__ == "__main__":
    main(sys.argv[1:] or ["How do I bake bread?", "My bicycle has a puncture"])
