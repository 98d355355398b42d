"""Choosing a repository's network: its family on its safetensors, or else an ONNX file."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np

from tensorwright._base.errors import InputError, ModelError, listing, no_such
from tensorwright._model import Model
from tensorwright._sources import architectures, checkpoint, hub, timm
from tensorwright._sources.architectures.exported import ExportedImage, ExportedText
from tensorwright._sources.architectures.network import Network
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.repository import Repository, Settings

_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_FROM_CHECKPOINT_ONLY = ("text-generation", "automatic-speech-recognition")
"""An export lacks the form of cache that our loop over tokens writes in place."""


def open_network(
    repository: Repository,
    config: Settings,
    weights: Weights,
    modality: str,
    file: str | None,
    export_task: str,
) -> Network[Any]:
    """The network for one modality. `export_task` is the task in optimum's words, for advice."""
    exported = ExportedText if modality == "text" else ExportedImage
    if export_task in _FROM_CHECKPOINT_ONLY:
        if file not in (None, checkpoint.FILE):
            raise InputError(
                f"A model for {export_task} is built from its safetensors, not {file}."
            )
        return _from_checkpoint(repository, config, weights, modality, export_task)
    if file not in (None, checkpoint.FILE):
        return exported(config, weights, _chosen_file(repository, file), file)
    try:
        return _from_checkpoint(repository, config, weights, modality, export_task)
    except ModelError as obstacle:
        usual = next((name for name in _USUAL_FILES if name in repository.names), None)
        if file or not usual:
            raise ModelError(f"{obstacle} {_advice(repository, export_task)}") from None
    model = repository.model(usual)
    if not repository.is_remote and checkpoint.has_checkpoint(repository):
        _check_current(model, usual, weights.checkpoint, _advice(repository, export_task, False))
    return exported(config, weights, model, usual)


def _from_checkpoint(
    repository: Repository, config: Settings, weights: Weights, modality: str, task: str
) -> Network[Any]:
    families = architectures.TEXT if modality == "text" else architectures.IMAGE
    if (name := architectures.family_of(config)) not in families:
        raise ModelError(f"Its family, {name!r}, is not among {', '.join(families)}.")
    if not families[name].has_head(task):
        raise ModelError(f"Tensorwright does not implement {name!r} models' head for {task}.")
    if not checkpoint.has_checkpoint(repository):
        raise ModelError(f"It has no {checkpoint.FILE}.")
    if "adapter_config.json" in repository.names:
        raise ModelError("It has an adapter_config.json, and Tensorwright applies no adapters.")
    config.refuse("pruned_heads", "quantization_config", "per_layer_config")
    if not families[name].has_own_code:
        config.refuse("auto_map")
    return families[name](config, weights)


def _chosen_file(repository: Repository, file: str) -> Model:
    if file in repository.names:
        return repository.model(file)
    if Path(file).is_file():
        return Repository(Path(file).parent).model(Path(file).name)
    raise ModelError(no_such("ONNX file", file, _onnx_files(repository)))


def _onnx_files(repository: Repository) -> list[str]:
    return sorted(name for name in repository.names if name.endswith(".onnx"))


def _advice(repository: Repository, task: str, may_choose: bool = True) -> str:
    if may_choose and (found := _onnx_files(repository)):  # These may be quantised, or only parts.
        return f"Choose among {listing(found)} with file= (--file)."
    source, download = repository.source, ""
    if repository.is_remote:
        source, revision, folder = hub.parts_of(repository.source)
        if revision or folder:  # optimum's command can name neither.
            command = ["hf", "download", source, "--revision", revision or "main"]
            download, source = f"  {shlex.join(command)} --local-dir source\n", f"source/{folder}"
    library = "timm" if timm.is_timm(repository.settings("config.json")) else "transformers"
    return (
        "Export its network:\n"
        f'  pip install "optimum-onnx[onnxruntime]"{" timm" if library == "timm" else ""}\n'
        f"{download}  optimum-cli export onnx --model {shlex.quote(source)} --task {task} "
        f"--library-name {library} exported/\n"
        'Then load this same source, for its settings, with file="exported/model.onnx" '
        "(--file exported/model.onnx)."
    )


def _check_current(model: Model, file: str, stored: checkpoint.Checkpoint, advice: str) -> None:
    """Refuse an export that was left behind when the model beside it was trained further."""
    for name in model.weights:
        twins = (name, name.partition(".")[2])  # An export may add the body's prefix.
        twin = next((x for x in twins if x in stored), None)
        if twin is None or not name.endswith(("weight", "bias")):
            continue
        trained = stored.tensor(twin)
        if len(trained.shape) == 1:  # Vectors are cheap to read, and are never transposed.
            exported = model.weights[name].numpy()
            if not np.array_equal(exported, trained.numpy().astype(exported.dtype)):
                raise ModelError(
                    f"{file} is not an export of the safetensors beside it, since their {name!r} "
                    f"differ. To use it even so, give file={file!r}. Otherwise: {advice}"
                )
