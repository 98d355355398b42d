"""Teach an encoder to place reviews by verdict, by training a low-rank change to each matrix.

It needs the `hub` and `text` extras, and downloads 90 MB the first time. The reviews are made from
templates. The held-out ones name other products, and use other words of praise and blame.
"""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
from rich.progress import track

import tensorwright as tw
from tensorwright import Float32, Int64, Output, String

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
RANK, STEPS, ROWS = 4, 60, 16
VERDICTS = ["A complaint.", "Praise."]
TEMPLATES = {"The {} is {}.": 0, "The {} is not {}.": 1, "I would never call this {} {}.": 1}
rng = np.random.default_rng(0)


def reviews(products: str, blame: str, praise: str) -> dict[str, np.ndarray]:
    words = [(word, label) for label, text in enumerate((blame, praise)) for word in text.split()]
    rows = [
        (template.format(product, word), label ^ is_negated)
        for (template, is_negated), product, (word, label) in itertools.product(
            TEMPLATES.items(), products.split(), words
        )
    ]
    return {"text": np.array([text for text, _ in rows]), "label": np.array([x for _, x in rows])}


def scores(
    encoder: Callable[..., Mapping[str, Output[tw.DataType]]], text: Output[String]
) -> Output[Float32]:
    """How near each review lies to each verdict."""
    tokenizer = tw.text.Tokenizer(f"hf://{REPOSITORY}")
    tokens = tokenizer(tw.concat([tw.constant(VERDICTS), text]))
    mask = tokens["attention_mask"].cast(Float32)[..., None]
    total = tw.sum(encoder(tokens)["last_hidden_state"].expect(Float32) * mask, axis=1)
    vectors = total / tw.linalg.vector_norm(total, axis=1, keepdims=True)
    return 20 * vectors[2:] @ vectors[:2].mT


def accuracy(encoder: tw.Model, data: dict[str, np.ndarray]) -> float:
    found = tw.evaluate(scores(encoder, tw.constant(data["text"]))).numpy()
    return float(np.mean(found.argmax(1) == data["label"]))


def tuned(encoder: tw.Model, data: dict[str, np.ndarray]) -> tw.Model:
    square = {name: w.numpy() for name, w in encoder.weights.items() if w.shape == (384, 384)}
    factors = {
        name: (
            tw.Variable(rng.normal(0, 0.05, (384, RANK)).astype("f4")),
            tw.Variable(np.zeros((RANK, 384), "f4")),
        )
        for name in square
    }

    def step(text: Output[String], label: Output[Int64]) -> Output[Float32]:
        weights = {name: square[name] + a @ b for name, (a, b) in factors.items()}
        logits = scores(lambda tokens: encoder(tokens, weights=weights), text)
        loss = tw.mean(tw.nn.cross_entropy(logits, label))
        tw.train.Adam(3e-3).minimize(loss, itertools.chain(*factors.values()))
        return loss

    with tw.Session(tw.trace(step, shapes={"text": ["n"], "label": ["n"]})) as trainer:
        for _ in track(range(STEPS), "Tuning"):
            rows = rng.choice(len(data["label"]), ROWS)
            trainer.run({name: column[rows] for name, column in data.items()})
        learnt = {name: value.numpy() for name, value in trainer.variables.items()}
    return encoder.with_weights(
        {name: square[name] + learnt[a.name] @ learnt[b.name] for name, (a, b) in factors.items()}
    )


def main() -> None:
    encoder = tw.load(f"hf://{REPOSITORY}/onnx/model.onnx")
    seen = reviews(
        "phone hotel book soup", "bad awful slow dull flimsy", "good great fast fun solid"
    )
    held_out = reviews("film chair printer", "terrible poor useless", "excellent lovely reliable")
    tuned(encoder, seen).save("tuned.onnx")
    result = tw.load("tuned.onnx")
    before, after = accuracy(encoder, held_out), accuracy(result, held_out)
    print(result)
    print(f"Held out: {before:.0%} before, {after:.0%} after")


if __name__ == "__main__":
    main()
