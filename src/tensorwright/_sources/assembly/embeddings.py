"""From a vector for each token to one embedding: sentence-transformers' modules."""

import posixpath
from collections.abc import Callable, Sequence

from tensorwright._base.errors import ModelError
from tensorwright._ops import nn, statistics
from tensorwright._ops.binary import maximum
from tensorwright._ops.creation import arange, ones_like, shape
from tensorwright._ops.manipulation import concat, permute_dims, reshape
from tensorwright._ops.products import vector_norm
from tensorwright._ops.selection import take_along_axis, where
from tensorwright._ops.unary import sqrt, tanh
from tensorwright._sources.assembly.checkpoint import Checkpoint
from tensorwright._sources.assembly.text import default_prompt
from tensorwright._sources.assembly.workbench import Value, Workbench
from tensorwright._sources.repository import Repository, Settings
from tensorwright.dtypes import Float32

_OLD_SWITCHES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Older files switch on each method by a key of its own. Results are joined in this order."""
_POOLS_BY_DESIGN = {"dinov2": "cls"}
"""Architectures whose own definition says what their embedding is."""
ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Tanh": tanh,
    "Identity": lambda x: x,
    "Sigmoid": nn.sigmoid,
    "ReLU": nn.relu,
    "GELU": nn.gelu,
}


def modules_of(repository: Repository) -> list[tuple[str, str]]:
    """The class and the folder of each module after the network."""
    if "modules.json" not in repository.names:
        return []
    listed = repository.json("modules.json")
    entries = [Settings("modules.json", x) for x in (listed if isinstance(listed, list) else [0])]
    modules: list[tuple[str, str]] = []
    for entry in entries:
        package, *_, kind = f"{entry['type']}".split(".") * 2
        known = ("Pooling", "Dense", "Normalize", "LayerNorm", "Dropout") if modules else ()
        if package != "sentence_transformers" or kind not in (known or ["Transformer"]):
            raise entry.refusal("type")
        modules.append((kind, entry.get("path", "") if modules else entry.one_of("path", "")))
    return modules[1:]


def activation(settings: Settings, key: str, default: str) -> Callable[[Value], Value]:
    """The function that a setting names by its PyTorch class."""
    name = str(settings.get(key, f"torch.nn.{default}"))
    if not name.startswith("torch.nn.") or (found := name.rpartition(".")[2]) not in ACTIVATIONS:
        raise settings.refusal(key)
    return ACTIVATIONS[found]


def pooling_methods(repository: Repository, config: Settings, asked: str | None) -> Sequence[str]:
    """How to pool, by the user's word, or else by the repository's."""
    folders = [folder for kind, folder in modules_of(repository) if kind == "Pooling"]
    if asked or not folders:
        if method := asked or _POOLS_BY_DESIGN.get(config.get("model_type")):
            return [method]
        raise ModelError(
            'It does not state how to pool. Give pooling="mean" or "cls" to tw.pretrained, or '
            "--pooling to `tensorwright export`. The model's card usually says which."
        )
    name = posixpath.join(folders[0], "config.json")
    settings = Settings(name, repository.json(name))
    switched = [name for name, key in _OLD_SWITCHES.items() if settings.get(f"pooling_mode_{key}")]
    stated = settings.get("pooling_mode", switched or "mean")
    methods = [stated] if isinstance(stated, str) else stated
    if not all(method in _OLD_SWITCHES for method in methods):
        raise settings.refusal("pooling_mode")
    if not settings.get("include_prompt", True) and default_prompt(repository):
        raise settings.refusal("include_prompt")
    settings.refuse_others("word_embedding_dimension", "embedding_dimension")
    return methods


def embed(
    repository: Repository, bench: Workbench, states: Value, mask: Value, methods: Sequence[str]
) -> Value:
    """Pool `states`, and apply the later modules. For pictures, `mask` is `None`."""
    if states.rank == 4:  # A convolutional network has channels first, and no class token.
        if {*methods} - {"mean", "max"}:
            raise ModelError('It gives a feature map, which only "mean" or "max" can pool.')
        states = permute_dims(reshape(states, [shape(states)[0], states.shape[1], -1]), (0, 2, 1))
    if mask is None:
        mask = ones_like(states[:, :, 0]).to_int64()
    pooled = [_pooled(states, mask, method) for method in methods]
    x = pooled[0] if len(pooled) == 1 else concat(pooled, axis=1)
    for kind, folder in modules_of(repository):
        if kind not in ("Pooling", "Dropout"):
            x = _apply_module(repository, bench, kind, folder, x)
    width = repository.settings("config_sentence_transformers.json").get("truncate_dim")
    return x[:, :width] if width else x


def _pooled(states: Value, mask: Value, method: str) -> Value:
    if method == "cls":
        return states[:, 0]
    if method == "max":
        return statistics.max(where(mask[..., None] != 0, states, float(Float32.min)), axis=1)
    if method == "lasttoken":
        return take_along_axis(states, statistics.sum(mask, axis=1)[:, None, None] - 1, axis=1)[
            :, 0
        ]
    if method == "weightedmean":
        mask = mask * (arange(shape(mask)[1]) + 1)
    weights = mask.cast(Float32)[..., None]
    total = maximum(statistics.sum(weights, axis=1), 1e-9)
    divisor = sqrt(total) if method == "mean_sqrt_len_tokens" else total
    return statistics.sum(states * weights, axis=1) / divisor


def _apply_module(
    repository: Repository, bench: Workbench, kind: str, folder: str, x: Value
) -> Value:
    settings = repository.settings(posixpath.join(folder, "config.json"))
    settings.one_of("module_input_name", "sentence_embedding")
    settings.one_of("module_output_name", "sentence_embedding")
    if kind == "Normalize":
        x = x / maximum(vector_norm(x, axis=-1, keepdims=True), 1e-12)
    elif kind == "LayerNorm":
        x = Checkpoint(repository, bench, folder).normalized("norm", x, 1e-5)
    else:
        weights, size = Checkpoint(repository, bench, folder), settings["out_features"]
        x = weights.dense("linear", x, size, bias=settings.get("bias", True))
        x = activation(settings, "activation_function", "Tanh")(x)
    settings.refuse_others("in_features", "dimension")
    return x
