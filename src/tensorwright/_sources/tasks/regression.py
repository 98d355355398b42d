"""Regression: one number for a whole text or picture, or several that have names."""

from tensorwright._base.errors import ModelError
from tensorwright._sources.architectures.layers import width_of
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright._sources.tasks.classification import labels_of


def build(assembly: Assembly) -> Outputs:
    if assembly.config.get("problem_type", "regression") != "regression":
        raise ModelError('Its head was trained to classify. Give task="classification" (--task).')
    reading = assembly.read("text")
    logits = assembly.logits(assembly.network.logits(reading.inputs), 2)
    prediction = reading.combined(logits, "mean")
    if width_of(logits) == 1:
        return {"prediction": prediction[:, 0]}
    assembly.bench.note("prediction", labels=labels_of(assembly.config, width_of(logits)))
    return {"prediction": prediction}
