"""The peers of `benchmarks.raw`. Each call imports the library of the environment that it is in."""

import functools
import io

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@functools.cache
def loaded(kind, source):
    if kind == "fastembed":
        from fastembed import TextEmbedding

        return TextEmbedding(MINILM, specific_model_path=source)
    if kind == "sentence-transformers":
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(source, device="cpu")
    from transformers import pipeline

    return pipeline(kind, source, device="cpu")


def fastembed(folder, texts):
    return [vector.tolist() for vector in loaded("fastembed", folder).embed(texts)][:8]


def sentence_transformers(texts):
    return loaded("sentence-transformers", MINILM).encode(texts)[:8].tolist()


def classify(files):
    from PIL import Image

    pictures = [Image.open(io.BytesIO(data)) for data in files]
    return [
        row[0]["label"] for row in loaded("image-classification", "microsoft/resnet-50")(pictures)
    ]


def embed(source, texts):
    return loaded("sentence-transformers", source).encode(texts).tolist()


def spans(source, texts):
    found = loaded("ner", source)(texts, aggregation_strategy="first")
    return [[(entity["start"], entity["end"]) for entity in row] for row in found]
