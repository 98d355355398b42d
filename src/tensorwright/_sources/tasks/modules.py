"""The modules that sentence-transformers lists after a network, in `modules.json`."""

import posixpath
from typing import NamedTuple

import tensorwright as tw
from tensorwright._base.errors import ModelError
from tensorwright._sources.architectures.layers import Activation, silu
from tensorwright._sources.repository import Repository, Settings

_NETWORKS = ("Transformer", "MLMTransformer")
_ACTIVATIONS: dict[str, Activation] = {
    "Tanh": tw.tanh,
    "Identity": lambda x: x,
    "Sigmoid": tw.nn.sigmoid,
    "ReLU": tw.nn.relu,
    "GELU": tw.nn.gelu,
    "SiLU": silu,
}


class Module(NamedTuple):
    kind: str
    """The name of its class."""
    folder: str

    def settings(self, repository: Repository) -> Settings:
        return repository.settings(posixpath.join(self.folder, "config.json"))


def modules_of(repository: Repository) -> list[Module]:
    """The modules after the network."""
    if "modules.json" not in repository.names:
        return []
    modules: list[Module] = []
    for listed in repository.json("modules.json"):
        entry = Settings("modules.json", listed)
        package, kind = entry["type"].partition(".")[0], entry["type"].rpartition(".")[2]
        if package != "sentence_transformers" or not (modules or kind in _NETWORKS):
            raise entry.refusal("type")
        modules.append(Module(kind, entry.get("path", "") if modules else entry.one_of("path", "")))
    return modules[1:]


def refuse_other_modules(repository: Repository, task: str, implemented: tuple[str, ...]) -> None:
    for kind, _ in modules_of(repository):
        if kind not in implemented:
            raise ModelError(
                f"modules.json has {kind}, which Tensorwright does not implement for the task "
                f"{task!r}."
            )


def torch_activation(settings: Settings, key: str, default: str) -> Activation:
    """The function that a setting names by its PyTorch class."""
    name = str(settings.get(key, f"torch.nn.{default}"))
    if not name.startswith("torch.nn.") or (found := name.rpartition(".")[2]) not in _ACTIVATIONS:
        raise settings.refusal(key)
    return _ACTIVATIONS[found]
