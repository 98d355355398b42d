"""From text to a network's inputs, as the repository's own library would prepare it."""

from collections.abc import Sequence

from tensorwright._base.errors import InputError, ModelError
from tensorwright._ops.creation import placeholder
from tensorwright._ops.raw import op
from tensorwright._sources import tokenizer_files
from tensorwright._sources.assembly.workbench import Value, Workbench
from tensorwright._sources.repository import Repository, Settings
from tensorwright._sources.tokenizer import Tokenizer, stated_length
from tensorwright.dtypes import String

_COUNT_FROM_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")
"""These give their first token the position after the padding's id, and so take fewer tokens."""
_TEXT_ALONE = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
_SCORES_ALONE = {"text": {"method": "forward", "method_output_name": "logits"}}


def token_inputs(
    repository: Repository,
    config: Settings,
    bench: Workbench,
    names: Sequence[str],
    max_length: int | None,
    long_text: str | None,
) -> dict[str, Value]:
    """Make an input of text for each of `names`, and tokenize them together."""
    settings = repository.settings("tokenizer_config.json")
    definition = tokenizer_files.read_definition(repository, settings)
    module = repository.settings("sentence_bert_config.json")
    if module.get("do_lower_case"):
        tokenizer_files.lower_case_first(definition)
    stated = module.get("max_seq_length") or stated_length(definition, settings)
    module.one_of("transformer_task", "feature-extraction", "sequence-classification")
    module.one_of("modality_config", _TEXT_ALONE, _SCORES_ALONE)
    module.one_of("module_output_name", "token_embeddings", "scores")
    module.refuse_others("unpad_inputs")
    tokenizer = Tokenizer._of(definition, settings, _longest(config, stated, max_length), long_text)
    first, *rest = (placeholder(String, ["n"], name) for name in names)
    if prompt := default_prompt(repository):
        first = op("StringConcat", prompt, first)[0].expect(String)
    tokens = {name: bench.named(name, x) for name, x in tokenizer(first, *rest).items()}
    used = settings.get("model_input_names", tokens)
    if config.get("model_type") in _COUNT_FROM_PADDING or "token_type_ids" not in used:
        del tokens["token_type_ids"]
    return tokens


def default_prompt(repository: Repository) -> str:
    """What sentence-transformers puts before each text, unless it is told otherwise."""
    settings = repository.settings("config_sentence_transformers.json")
    name = settings.one_of("default_prompt_name", None, *settings.get("prompts", ()))
    return str(settings["prompts"][name] or "") if name else ""


def _longest(config: Settings, stated: int | None, asked: int | None) -> int:
    positions = config.get("max_position_embeddings")
    if positions and config.get("model_type") in _COUNT_FROM_PADDING:
        positions -= config.get("pad_token_id", 1) + 1
    if asked and asked > (positions or asked):
        raise InputError(f"max_length is {asked}, but the model takes {positions} tokens at most.")
    if not (asked or stated or positions):
        raise ModelError("It does not state how many tokens it takes. Give max_length.")
    return asked or min(filter(None, (stated, positions)))
