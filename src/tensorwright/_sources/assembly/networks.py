"""A repository's network: its ONNX file, or else an encoder built on its weights."""

from collections.abc import Mapping

from tensorwright._base.errors import ModelError, listing, no_such
from tensorwright._model import Model
from tensorwright._ops.creation import arange, shape, zeros_like
from tensorwright._sources.assembly import checkpoint
from tensorwright._sources.assembly.encoder import FAMILIES, Encoder
from tensorwright._sources.assembly.workbench import Value, Workbench
from tensorwright._sources.repository import Repository, Settings
from tensorwright.dtypes import Float32

_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_OUTPUTS = {"logits": ("logits",), "last_hidden_state": ("last_hidden_state", "token_embeddings")}


def choose_file(repository: Repository, config: Settings, file: str | None, wanted: str) -> str:
    """The file to build the network from. `wanted` is the output that the task needs."""
    found = sorted(name for name in repository.names if name.endswith(".onnx"))
    can_build = config.get("model_type") in FAMILIES and checkpoint.FILE in repository.names
    usable = [*found, checkpoint.FILE] if can_build else found
    if file is not None and file not in usable:
        raise ModelError(no_such("usable file", file, usable))
    if chosen := file or next((x for x in (*_USUAL_FILES, checkpoint.FILE) if x in usable), None):
        return chosen
    if found:  # Such a file may be quantised, or only a part of the model.
        raise ModelError(f"It has no model.onnx. Choose among {listing(found)} with file=.")
    task = "feature-extraction"
    if wanted == "logits":
        task = f"{'image' if is_for_pictures(repository) else 'text'}-classification"
    kind = config.get("model_type")
    lack = (
        f"no {checkpoint.FILE}"
        if kind in FAMILIES
        else f"{kind!r} is not among {listing(FAMILIES)}"
    )
    raise ModelError(
        f"It has no ONNX file, and {lack}. Export it, and load the folder:\n"
        '  pip install "optimum-onnx[onnxruntime]"\n'
        f"  optimum-cli export onnx --model {repository.source.removeprefix('hf://')} "
        f"--task {task} --library-name transformers exported/"
    )


def is_for_pictures(repository: Repository) -> bool:
    return "preprocessor_config.json" in repository.names


def apply_network(
    repository: Repository,
    config: Settings,
    bench: Workbench,
    file: str,
    inputs: Mapping[str, Value],
    wanted: str,
) -> Value:
    """The network's `logits` or its `last_hidden_state`."""
    if file != checkpoint.FILE:
        return bench.named(wanted, _called(repository.model(file), file, inputs, wanted))
    encoder = Encoder(config, checkpoint.Checkpoint(repository, bench))
    hidden = bench.named("last_hidden_state", encoder.hidden_states(inputs))
    return bench.named(wanted, encoder.logits(hidden)) if wanted == "logits" else hidden


def _called(model: Model, file: str, inputs: Mapping[str, Value], wanted: str) -> Value:
    offered, given = dict(inputs), {}
    if (ids := inputs.get("input_ids")) is not None:
        offered.setdefault("token_type_ids", zeros_like(ids))
        offered["position_ids"] = zeros_like(ids) + arange(shape(ids)[1])
        if "attention_mask" not in model.signature.inputs:
            raise ModelError(
                f"{file} takes no attention_mask, so padding would change its answers."
            )
    for name, field in model.signature.inputs.items():
        if name in offered:
            given[name] = offered[name].cast(field.dtype)
        elif not field.optional:
            raise ModelError(
                f"{file} needs the input {field}, and only {listing(offered)} are known."
            )
        if isinstance(rows := (field.shape.dims or [None])[0], int) and name in offered:
            raise ModelError(f"{file} fixes its batch at {rows}. Export it with that axis open.")
    outputs: Mapping[str, Value] = model(given)
    for name in _OUTPUTS[wanted]:
        if name in outputs:
            return outputs[name].cast(Float32)
    raise ModelError(f"This task needs the output {wanted!r}, and {file} has {listing(outputs)}.")
