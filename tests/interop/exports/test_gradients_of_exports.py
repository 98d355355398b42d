"""Gradients through the hub's models, against PyTorch's on the models that they came from."""

import numpy as np
import pytest

import tensorwright as tw
from tests.support import hub, training
from tests.support.peers import peer

pytestmark = pytest.mark.timeout(1800)  # The first test installs PyTorch.
MINILM = "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = (
    "AutoModelForSequenceClassification",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
)


@pytest.fixture(scope="module")
def torch():
    with peer("sentence-transformers", training.TORCH_PEER) as call:
        yield call


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("resnet", ("AutoModelForImageClassification", "microsoft/resnet-50")),
        ("dinov2", ("AutoModel", "facebook/dinov2-small")),
    ],
)
def test_input_gradients(torch, name, source):
    pixels = np.random.default_rng(0).normal(size=(1, 3, 112, 112)).astype("f4")
    x = tw.placeholder(tw.Float32, ["n", 3, "height", "width"])
    [y, *_] = tw.load(hub.exported(name))((x,)).values()
    found = tw.evaluate(tw.gradients(tw.sin(y), x), {x: pixels}).numpy()
    expected = torch("input_gradient", *source, pixels)
    print(name, abs(found - expected).max() / abs(expected).max())
    assert abs(found - expected).max() < 1e-4 * abs(expected).max()


@pytest.mark.parametrize("source", [MINILM, DISTILBERT], ids=["minilm", "distilbert"])
def test_weight_gradients(torch, source):
    model = tw.load(hub.download(hub.MINILM) if source is MINILM else hub.exported("distilbert"))
    batch, weights = training.token_batch(3, 12), training.variables_of(model)

    def gradients(*batch):
        found = tw.gradients(training.text_loss(model, weights, *batch), [*weights.values()])
        return [gradient.to_output() for gradient in found]

    with tw.Session(training.trace_text(gradients)) as session:
        results = [gradient.numpy() for gradient in session.run(batch).values()]
    # Exporters rename the matrices and transpose them, so each is found by its first row.
    ours = {
        turn(model.weights[name].numpy()).ravel()[:64].tobytes(): turn(gradient)
        for name, gradient in zip(weights, results, strict=True)
        for turn in (np.asarray, np.transpose)
    }
    theirs = torch("weight_gradients", *source, batch)
    largest = max(abs(gradient).max() for _, gradient in theirs)
    assert len(theirs) == len(weights)
    for weight, expected in theirs:
        assert abs(ours[weight.ravel()[:64].tobytes()] - expected).max() < 1e-4 * largest


def test_twenty_adam_steps(torch):
    batches = [training.token_batch(4, 16, seed % 4) for seed in range(20)]
    step = training.fine_tuning_step(tw.load(hub.download(hub.MINILM)), 5e-5)
    with tw.Session(step) as trainer:
        found = [trainer.run(batch)["output"].item() for batch in batches]
    torch("start_fine_tuning", *MINILM, 5e-5)
    expected, _ = torch("steps", batches)
    assert sum(found[-4:]) < sum(found[:4]) / 2
    np.testing.assert_allclose(found, expected, atol=1e-4 * max(expected))
