"""The tasks, which of them a repository's model is for, and the model that does it."""

import contextvars
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorwright._base.errors import InputError, ModelError, UnusedOptionError
from tensorwright._graph import Graph
from tensorwright._model import Model
from tensorwright._onnx.marks import LongText
from tensorwright._sources import architectures, timm
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.checkpoint import Checkpoint
from tensorwright._sources.choices import Choices, Modality, Task
from tensorwright._sources.network_choice import open_network
from tensorwright._sources.repository import Repository, Settings, refusing_malformed
from tensorwright._sources.tasks import (
    classification,
    embedding,
    entities,
    generation,
    question_answering,
    regression,
    rerank,
    sparse_embedding,
    transcription,
)
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright._sources.tasks.modules import modules_of, refuse_other_modules
from tensorwright._sources.workbench import Workbench


class _Task(NamedTuple):
    build: Callable[[Assembly], Outputs]
    heads: dict[Modality, str]
    """For each modality that it takes, the head that it needs, by optimum's name for its task."""
    long_text: LongText | None
    """The default. `None` cuts, as the model's own library does unasked."""
    modules: tuple[str, ...] = ()


_NO_HEAD, _GENERATES = "feature-extraction", "text-generation"
_TRANSCRIBES = "automatic-speech-recognition"
_ROW_HEADS: dict[Modality, str] = {"text": "text-classification", "image": "image-classification"}
_TASKS: dict[Task, _Task] = {
    "embedding": _Task(
        embedding.build, {"text": _NO_HEAD, "image": _NO_HEAD}, None, embedding.MODULES
    ),
    "sparse-embedding": _Task(
        sparse_embedding.build, {"text": "fill-mask"}, None, sparse_embedding.MODULES
    ),
    "rerank": _Task(rerank.build, {"text": "text-classification"}, None),
    "classification": _Task(classification.build, _ROW_HEADS, "refuse"),
    "regression": _Task(regression.build, _ROW_HEADS, "refuse"),
    "entities": _Task(entities.build, {"text": "token-classification"}, "windows"),
    "question-answering": _Task(
        question_answering.build, {"text": "question-answering"}, "windows"
    ),
    "generation": _Task(generation.build, {"text": _GENERATES}, "refuse"),
    "transcription": _Task(transcription.build, {"text": _TRANSCRIBES}, None),
}
_HEADS = {
    "ForSequenceClassification": "text-classification",
    "ForImageClassification(WithTeacher)?": "image-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM|ForPreTraining": "fill-mask",
    "WhisperForConditionalGeneration": _TRANSCRIBES,
    "ForCTC": "automatic-speech-recognition by CTC",
    "VisionEncoderDecoderModel": "image-to-text",
    "ForCausalLM|LMHeadModel|ForConditionalGeneration|EncoderDecoderModel": _GENERATES,
    "ForMultipleChoice": "multiple-choice",
    "ForNextSentencePrediction": "next-sentence-prediction",
    "ForObjectDetection": "object-detection",
    "For[A-Za-z]*Segmentation": "image-segmentation",
    "ForDepthEstimation": "depth-estimation",
    "ForAudioClassification": "audio-classification",
}
"""By the end of the name of transformers' class."""


def assemble(repository: Repository, choices: Choices) -> Model:
    """The model, for `pretrained`'s arguments."""
    if repository.is_remote and not repository.names:
        raise ModelError(
            "The repository has no such folder. Name it alone, as hf://owner/repo, or an .onnx "
            "file in it."
        )
    if "config.json" not in repository.names:
        raise ModelError(
            "It is a folder or a repository with no config.json. For plain ONNX, name the .onnx "
            "file in it."
        )
    with refusing_malformed("Its settings are malformed, or do not fit its weights"):
        # In an empty context, no graph or scope that the caller has open can take in these ops.
        return contextvars.Context().run(_assemble, repository, choices)


def _assemble(repository: Repository, choices: Choices) -> Model:
    config = repository.settings("config.json")
    if timm.is_timm(config):
        config = timm.with_head_and_labels(config)
    name = choices.task or _stated_task(repository, config)
    task, modality = _TASKS[name], _modality(repository, config, choices.modality)
    if modality not in task.heads:
        raise InputError(f"The model takes pictures, and the task {name!r} applies to text.")
    _refuse_unused(choices, name, modality)
    _check_head(config, name, task.heads[modality])
    refuse_other_modules(repository, name, task.modules)
    bench = Workbench()
    weights = Weights(Checkpoint(repository), bench)
    network = open_network(
        repository, config, weights, modality, choices.file, task.heads[modality]
    )
    choices = choices._replace(task=name, long_text=choices.long_text or task.long_text)
    with Graph():
        return bench.export(name, task.build(Assembly(repository, config, choices, bench, network)))


def _class_and_head(config: Settings) -> tuple[str, str | None]:
    """The class that saved the model, and the head that it has, if that is a known one."""
    name = str(next(iter(config.get("architectures", ())), "model"))
    return name, next((head for end, head in _HEADS.items() if re.search(f"({end})$", name)), None)


def _stated_task(repository: Repository, config: Settings) -> Task:
    name, head = _class_and_head(config)
    if modules := [module.kind for module in modules_of(repository)]:
        return "sparse-embedding" if "SpladePooling" in modules else "embedding"
    classes = len(config["id2label"]) if "id2label" in config else config.get("num_labels", 2)
    if head in _ROW_HEADS.values():
        if rerank.takes_pairs(repository, config):
            if classes == 1:
                return "rerank"
        elif config.get("problem_type") == "regression":
            return "regression"
        elif classes > 1 or "problem_type" in config:
            return "classification"
    elif head == "token-classification":
        return "entities"
    elif head == "question-answering":
        return "question-answering"
    elif head == _GENERATES:
        return "generation"
    elif head == _TRANSCRIBES:
        return "transcription"
    elif head is None and re.fullmatch(r"\w+Model(WithProjection)?", name):
        return "embedding"
    if head and not _tasks_for(head):
        raise ModelError(
            f"Its {name} is for {head}, a task that Tensorwright does not implement. For the "
            'vectors beneath its head, give task="embedding" (--task embedding).'
        )
    fitting = [*_tasks_for(head), "embedding"] if head else [*_TASKS]
    raise ModelError(
        f"Its files do not state what its {name} is for. Give task={_either(fitting)} (--task)."
    )


def _tasks_for(head: str) -> list[str]:
    return [name for name, task in _TASKS.items() if head in task.heads.values()]


def _either(tasks: Iterable[str]) -> str:
    return " or ".join(f'"{task}"' for task in tasks)


def _check_head(config: Settings, task: Task, needed: str) -> None:
    """Refuse to use a head for what it was not trained to do, even where its weights would fit."""
    name, head = _class_and_head(config)
    if head not in (None, needed) and needed != _NO_HEAD:
        raise ModelError(
            f"The task {task!r} needs a head for {needed}, and its {name} has one for {head}. "
            f"Give task={_either([*_tasks_for(head), 'embedding'])} (--task)."
        )


def _modality(repository: Repository, config: Settings, asked: Modality | None) -> Modality:
    family = architectures.family_of(config)
    takes_text, takes_pictures = family in architectures.TEXT, family in architectures.IMAGE
    if takes_text and _class_and_head(config)[1] == _ROW_HEADS["image"]:
        takes_text = False  # It was saved without its tower for text.
    if takes_text and takes_pictures:
        if asked:
            return asked
        raise ModelError('It takes text or pictures. Give modality="text" or "image" (--modality).')
    has_processor = "preprocessor_config.json" in repository.names or timm.is_timm(config)
    found: Modality = "image" if takes_pictures or (has_processor and not takes_text) else "text"
    if asked not in (None, found):
        raise UnusedOptionError(f"modality is {asked!r}, but the model's is {found!r}.", "modality")
    return found


def _refuse_unused(choices: Choices, task: Task, modality: Modality) -> None:
    for option in ("pooling", "dimensions", "prompts"):
        if getattr(choices, option) and task != "embedding":
            message = f"{option} applies to embeddings, and the task is {task!r}."
            raise UnusedOptionError(message, option)
    for option in ("prompts", "max_length", "long_text"):
        if getattr(choices, option) and modality != "text":
            message = f"{option} applies to text, and the model takes pictures."
            raise UnusedOptionError(message, option)
