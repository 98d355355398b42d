"""Embeddings: one vector for a row, by sentence-transformers' pooling and its later modules."""

from collections.abc import Sequence

import tensorwright as tw
from tensorwright._base.errors import InputError, ModelError
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.weights import Weights
from tensorwright._sources.checkpoint import Checkpoint
from tensorwright._sources.tasks.assembly import Assembly, Outputs, Reading
from tensorwright._sources.tasks.modules import Module, modules_of, torch_activation
from tensorwright.dtypes import Float32, Int64

MODULES = ("Pooling", "Dense", "Normalize", "LayerNorm", "Dropout")
_OLD_SWITCHES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Older files switch on each method by a key of its own. Results are joined in this order."""


def build(assembly: Assembly) -> Outputs:
    reading, modules = assembly.read("text"), modules_of(assembly.repository)
    x = _pooled(assembly, reading, next((m for m in modules if m.kind == "Pooling"), None))
    later = [module for module in modules if module.kind not in ("Pooling", "Dropout")]
    for module in later:
        x = _apply(assembly, module, x)
    whole, x = x, reading.combined(x, "mean")
    if dimensions := assembly.choices.dimensions:
        if dimensions > (width := layers.width_of(x)):
            raise InputError(f"dimensions is {dimensions}, but an embedding has only {width}.")
        x = x[:, :dimensions]
    if x is not whole and later and later[-1].kind == "Normalize":
        x = _normalized(x)
    stated = assembly.repository.settings("config_sentence_transformers.json").get("truncate_dim")
    return {"embedding": x[:, :stated] if stated and not dimensions else x}


def _pooled(assembly: Assembly, reading: Reading, module: Module | None) -> Output[Float32]:
    """Pool by the user's word, or else by the repository's, or else as the family does."""
    methods, includes_prompt = _stated_pooling(assembly, module) if module else ((), True)
    if asked := assembly.choices.pooling:
        methods = [asked]
    if not methods:
        if (own := assembly.network.embedding(reading.inputs)) is not None:
            return own
        raise ModelError(
            'It does not state how to pool. Give pooling="mean", "cls" or "lasttoken" '
            "(--pooling). The model's card usually says which."
        )
    states, first = assembly.network.states(reading.inputs), None
    if states.rank == 4:  # A convolutional network has channels first, and no class token.
        if {*methods} - {"mean", "max"}:
            raise ModelError('It gives a feature map, which only "mean" or "max" can pool.')
        states = tw.reshape(states, [tw.shape(states)[0], tw.shape(states)[1], -1]).mT
    mask = reading.text.tokens.mask if reading.text else tw.ones_like(states[:, :, 0], dtype=Int64)
    if reading.text and not includes_prompt:
        skipped = reading.text.prompt_lengths
        first = tw.where(skipped < tw.sum(mask, axis=1), skipped, 0)
        mask = mask * (layers.positions_of(mask) >= skipped[:, None]).cast(Int64)
    pooled = [_pool(states, mask, first, method) for method in methods]
    return pooled[0] if len(pooled) == 1 else tw.concat(pooled, axis=1)


def _stated_pooling(assembly: Assembly, module: Module) -> tuple[Sequence[str], bool]:
    """The module's methods, and whether they read a prompt's tokens."""
    settings = module.settings(assembly.repository)
    if settings.file not in assembly.repository.names:
        raise ModelError(f"It has no {settings.file}.")
    switched = [name for name, key in _OLD_SWITCHES.items() if settings.get(f"pooling_mode_{key}")]
    stated = settings.get("pooling_mode", switched or "mean")
    methods = [stated] if isinstance(stated, str) else stated
    if not all(method in _OLD_SWITCHES for method in methods):
        raise settings.refusal("pooling_mode")
    includes_prompt = settings.get("include_prompt", True)
    settings.refuse_others("word_embedding_dimension", "embedding_dimension")
    return methods, includes_prompt


def _pool(
    states: Output[Float32], mask: Output[Int64], first: Output[Int64] | None, method: str
) -> Output[Float32]:
    """`first` is the position of each row's first token that counts, unless that is 0."""
    positions = layers.positions_of(mask)
    match method:
        case "cls":
            return states[:, 0] if first is None else layers.state_at(states, first)
        case "lasttoken":
            return layers.state_at(states, tw.max(mask * positions, axis=1))
        case "max":
            return tw.max(tw.where(mask[..., None] != 0, states, float(Float32.min)), axis=1)
        case "weightedmean":
            return layers.weighted_mean(states, mask * (positions + 1))
        case "mean_sqrt_len_tokens":
            count = tw.sum(mask.cast(Float32), axis=1, keepdims=True)
            return layers.weighted_mean(states, mask) * tw.sqrt(count)
    return layers.weighted_mean(states, mask)


def _apply(assembly: Assembly, module: Module, x: Output[Float32]) -> Output[Float32]:
    settings = module.settings(assembly.repository)
    weights = Weights(Checkpoint(assembly.repository, module.folder), assembly.bench)
    settings.one_of("module_input_name", "sentence_embedding")
    settings.one_of("module_output_name", "sentence_embedding")
    if module.kind == "Normalize":
        x = _normalized(x)
    elif module.kind == "LayerNorm":
        x = (weights / "norm").layer_norm(x, 1e-5)
    else:
        x = (weights / "linear").linear(
            x, settings["out_features"], bias=settings.get("bias", True)
        )
        x = torch_activation(settings, "activation_function", "Tanh")(x)
    settings.refuse_others("in_features", "dimension")
    return x


def _normalized(x: Output[Float32]) -> Output[Float32]:
    return x / tw.maximum(tw.linalg.vector_norm(x, axis=-1, keepdims=True), 1e-12)
