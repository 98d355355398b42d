"""Reranking: how well a text answers a query, as sentence-transformers' `CrossEncoder` has it."""

from tensorwright._base.errors import ModelError
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.tasks.assembly import Assembly, Outputs
from tensorwright._sources.tasks.modules import torch_activation

_OLD_ACTIVATION = "sbert_ce_default_activation_function"


def takes_pairs(repository: Repository, config: Settings) -> bool:
    """Whether the repository states that it holds a cross-encoder."""
    kind = repository.settings("config_sentence_transformers.json").get("model_type")
    return kind == "CrossEncoder" or "sentence_transformers" in config or _OLD_ACTIVATION in config


def build(assembly: Assembly) -> Outputs:
    """A text that is read in windows gets the score of its best one."""
    config, reading = assembly.config, assembly.read("query", "text")
    logits = assembly.logits(assembly.network.logits(reading.inputs), 2)
    if logits.shape[1] != 1:
        raise ModelError(
            f"A reranker gives one score for each pair, and this gives {logits.shape[1]}."
        )
    places = (
        (assembly.repository.settings("config_sentence_transformers.json"), "activation_fn"),
        (Settings(config.file, config.get("sentence_transformers", {})), "activation_fn"),
        (config, _OLD_ACTIVATION),
    )
    settings, key = next((place for place in places if place[1] in place[0]), places[0])
    scores = torch_activation(settings, key, "Sigmoid")(logits)
    return {"score": reading.combined(scores, "max")[:, 0]}
