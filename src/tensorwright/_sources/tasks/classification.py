"""Classification: a label for a whole text or picture, and the probability of each class."""

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._sources.architectures.layers import width_of
from tensorwright._sources.repository import Settings
from tensorwright._sources.tasks.assembly import Assembly, Outputs


def build(assembly: Assembly) -> Outputs:
    """Over windows, classes that exclude each other take their mean, and others their largest."""
    config, reading = assembly.config, assembly.read("text")
    if config.get("problem_type") == "regression":
        raise ModelError('Its head was trained for regression. Give task="regression" (--task).')
    problem = config.one_of(
        "problem_type", "single_label_classification", "multi_label_classification"
    )
    logits = assembly.logits(assembly.network.logits(reading.inputs), 2)
    labels = labels_of(config, width_of(logits))
    if len(labels) > 1 and problem == "single_label_classification":
        probabilities = reading.combined(tw.nn.softmax(logits), "mean")
    else:
        probabilities = reading.combined(tw.nn.sigmoid(logits), "max")
    assembly.bench.note("probabilities", labels=labels)
    # ONNX's own two operators, without the checks that `argmax` and `lookup` would add.
    [best] = tw.onnx.op("ArgMax", probabilities, axis=1, keepdims=0)
    return {"label": tw.onnx.op("Gather", labels, best)[0], "probabilities": probabilities}


def labels_of(config: Settings, count: int) -> list[str]:
    """The name of each of a head's `count` classes."""
    stated = config.get("id2label") or {str(at): f"LABEL_{at}" for at in range(count)}
    if stated.keys() != set(map(str, range(count))):
        raise ModelError(f"The model has {count} classes, and id2label does not name each once.")
    return [str(stated[str(at)]) for at in range(count)]
