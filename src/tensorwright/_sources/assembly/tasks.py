"""What a repository's model is for, and the model that does it."""

import contextvars
import re

from tensorwright._base.errors import InputError, ModelError
from tensorwright._graph import Graph
from tensorwright._model import Model
from tensorwright._ops import nn
from tensorwright._ops.raw import op
from tensorwright._sources.assembly import embeddings, networks
from tensorwright._sources.assembly.pictures import pixel_inputs
from tensorwright._sources.assembly.text import token_inputs
from tensorwright._sources.assembly.workbench import Value, Workbench
from tensorwright._sources.repository import Repository, Settings

_OLD_ACTIVATION = "sbert_ce_default_activation_function"


def assemble(
    repository: Repository,
    task: str | None,
    file: str | None,
    pooling: str | None,
    max_length: int | None,
    long_text: str | None,
) -> Model:
    """The model, for `pretrained`'s arguments."""
    if "config.json" not in repository.names:
        raise ModelError(
            "It is a folder or a repository with no config.json. For plain ONNX, name the .onnx "
            "file in it."
        )
    try:
        # In an empty context, no graph or scope that the caller has open can take in these ops.
        return contextvars.Context().run(
            _assemble, repository, task, file, pooling, max_length, long_text
        )
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        if isinstance(error, InputError | ModelError):
            raise
        raise ModelError(
            f"Its settings are malformed, or do not fit its weights: {error}"
        ) from error


def _assemble(
    repository: Repository,
    task: str | None,
    file: str | None,
    pooling: str | None,
    max_length: int | None,
    long_text: str | None,
) -> Model:
    config, bench = repository.settings("config.json"), Workbench()
    task, for_pictures = (
        task or _stated_task(repository, config),
        networks.is_for_pictures(repository),
    )
    if pooling and task != "embedding":
        raise InputError(f"pooling applies to embeddings, and the task is {task!r}.")
    if for_pictures and (max_length or task == "rerank"):
        raise InputError("The model takes pictures, and max_length and reranking apply to text.")
    if task != "embedding" and (modules := embeddings.modules_of(repository)):
        raise ModelError(
            f"modules.json has {modules[0][0]}, which is implemented for embeddings only."
        )
    wanted = "last_hidden_state" if task == "embedding" else "logits"
    file = networks.choose_file(repository, config, file, wanted)
    methods = embeddings.pooling_methods(repository, config, pooling) if task == "embedding" else ()
    with Graph():
        if for_pictures:
            inputs = pixel_inputs(repository, bench)
        else:
            names = ["query", "text"] if task == "rerank" else ["text"]
            long_text = long_text or ("refuse" if task == "classification" else None)
            inputs = token_inputs(repository, config, bench, names, max_length, long_text)
        result = networks.apply_network(repository, config, bench, file, inputs, wanted)
        if task == "embedding":
            mask = inputs.get("attention_mask")
            return bench.export(
                task, {task: embeddings.embed(repository, bench, result, mask, methods)}
            )
        if result.rank != 2:
            raise ModelError(f"Expected logits for each row, but they have shape {result.shape}.")
        if task == "rerank":
            return bench.export(task, {"score": _score(repository, config, result)})
        labels = _labels(config, result.shape[1])
        # ONNX's own two operators, without the checks that `argmax` and `lookup` would add.
        [best] = op("ArgMax", result, axis=1, keepdims=0)
        outputs = {
            "label": op("Gather", labels, best)[0],
            "probabilities": _probabilities(config, result, len(labels)),
        }
        return bench.export(task, outputs, labels)


def _stated_task(repository: Repository, config: Settings) -> str:
    architecture = str(next(iter(config.get("architectures", ())), ""))
    classes = len(config["id2label"]) if "id2label" in config else config.get("num_labels", 2)
    kind = repository.settings("config_sentence_transformers.json").get("model_type")
    takes_pairs = (
        kind == "CrossEncoder" or "sentence_transformers" in config or _OLD_ACTIVATION in config
    )
    if architecture.endswith(("ForSequenceClassification", "ForImageClassification")):
        if takes_pairs and classes == 1:
            return "rerank"
        if not takes_pairs and classes > 1:
            return "classification"
    elif "modules.json" in repository.names or re.fullmatch(r"\w+(?<!Head)Model", architecture):
        return "embedding"
    raise ModelError(
        f"Its files do not state what its {architecture or 'model'} is for. Give "
        'task="embedding", "rerank" or "classification" to tw.pretrained, or --task to '
        "`tensorwright export`."
    )


def _score(repository: Repository, config: Settings, logits: Value) -> Value:
    """The logit through the activation that `CrossEncoder` would use."""
    if logits.shape[1] != 1:
        raise ModelError(
            f"A reranker gives one score for each pair, and this gives {logits.shape[1]}."
        )
    places = (
        (repository.settings("config_sentence_transformers.json"), "activation_fn"),
        (Settings(config.file, config.get("sentence_transformers", {})), "activation_fn"),
        (config, _OLD_ACTIVATION),
    )
    settings, key = next((place for place in places if place[1] in place[0]), places[0])
    return embeddings.activation(settings, key, "Sigmoid")(logits[:, 0])


def _labels(config: Settings, count: int) -> list[str]:
    stated = config.get("id2label") or {str(at): f"LABEL_{at}" for at in range(count)}
    if stated.keys() != set(map(str, range(count))):
        raise ModelError(f"The model has {count} classes, and id2label does not name each once.")
    return [str(stated[str(at)]) for at in range(count)]


def _probabilities(config: Settings, logits: Value, count: int) -> Value:
    problem = config.one_of(
        "problem_type", "single_label_classification", "multi_label_classification"
    )
    are_exclusive = count > 1 and problem == "single_label_classification"
    return nn.softmax(logits) if are_exclusive else nn.sigmoid(logits)
