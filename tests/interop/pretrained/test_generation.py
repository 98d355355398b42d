"""Each family's greedy tokens beside transformers', and what int8 costs in perplexity."""

from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._runtime.session import core_of
from tests.support.peers import peer

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 1)
DECODER = SPECIAL | {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
DECODER |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 200}
GPT2 = SPECIAL | {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 200}
T5 = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 3, "num_layers": 2}
T5 |= {"decoder_start_token_id": 0}
WINDOWED = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
GEMMA = {"head_dim": 16, "sliding_window": 6, "query_pre_attn_scalar": 24}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"], "final_logit_softcapping": 9.0}
FAMILIES = [
    ("llama", DECODER),
    ("qwen2", DECODER | WINDOWED),
    ("qwen3", DECODER | {"head_dim": 16, "tie_word_embeddings": True}),
    ("gemma3_text", DECODER | GEMMA),
    ("gpt2", GPT2),
    ("gpt2", GPT2 | {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}),
    ("t5", T5),
    (
        "t5",
        T5
        | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
        | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9},
    ),
]
SUBJECTS = ["a harbour", "the café in Zürich", "3,500 bees", "rain", "an old clock"]
FORMS = [
    "Describe {}.",
    "translate English to German: I saw {}.",
    "What is {}?",
    "She wrote of {} and",
]
PROMPTS = [form.format(subject) for form in FORMS for subject in SUBJECTS]
PASSAGE = """The harbour wakes before the town does. By five the first boats are back, and men in
yellow coats carry boxes of ice up the steps to the market. A woman sells coffee from a van. She has
stood on the same corner for twenty years, and knows which captains pay at once and which at the end
of the month. When the tide turns, the ferry leaves for the islands with the post, a few children on
their way to school, and sometimes a cow. In winter the crossing can take twice as long, and on the
worst days it does not run at all, so the islanders keep flour and fuel for a week. Nobody thinks
this is strange. The sea gives the town its living, and the town has learned to wait for it."""


@pytest.fixture(scope="module")
def theirs():
    with peer("sentence-transformers", Path(__file__).with_name("generation_peer.py")) as call:
        yield call


@pytest.fixture(scope="module")
def families():
    with peer("sentence-transformers", Path(__file__).with_name("family_peer.py")) as call:
        yield call


def logits_of(session, prompts, count, choose, has_encoder=False):
    """The prompts share the steps. `choose` gets the logits so far, and gives the next token."""
    scheduler, results, futures = core_of(session).generator.scheduler, [], []
    for ids in prompts:
        results.append(found := [])

        def advance(logits, found=found):
            found.append(logits.copy())
            return [choose(found)] if len(found) < count else []

        given = (
            ([0], count, advance, {"ids": np.array(ids)}) if has_encoder else (ids, count, advance)
        )
        futures.append(scheduler.submit(*given))
    for future in futures:
        future.result()
    return np.array(results)


@pytest.mark.parametrize(("family", "settings"), FAMILIES)
def test_greedy_tokens_of_each_family(theirs, families, tmp_path, family, settings):
    theirs("save_model", str(tmp_path), family, settings)
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 200}
    families("save_tokenizer", str(tmp_path), "ByteBPE", tokenizer)
    random = np.random.default_rng(0)
    prompts = [random.integers(2, 330, size).tolist() for size in [*range(1, 55, 3), 70, 150]]
    wanted = np.array(theirs("steps", str(tmp_path), prompts, 12))
    with tw.Session(tmp_path) as session:
        assert "for many sequences at once" in session.explain()
        found = logits_of(session, prompts, 12, lambda x: int(x[-1].argmax()), family == "t5")
    np.testing.assert_array_equal(found.argmax(axis=-1), wanted.argmax(axis=-1))
    np.testing.assert_allclose(found, wanted, atol=2e-4 * np.abs(wanted).max())


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "google-t5/t5-small", "google/flan-t5-small", CHAT]
)
def test_greedy_text_of_real_models(theirs, name):
    with tw.Session(f"hf://{name}") as session:
        rows = [{"prompt": prompt, "max_tokens": 10} for prompt in PROMPTS]
        found = [result["text"].item() for result in session.map(rows)]
    assert found == theirs("texts", name, PROMPTS, 10)


def test_spaces_before_punctuation_go_where_the_tokenizer_says(theirs):
    story = "The ferry left at noon. It carried forty people. A storm came from the west, and"
    name, prompts = "google-t5/t5-small", [f"summarize: {story} it turned back."]
    with tw.Session(f"hf://{name}") as session:
        found = session.run({"prompt": prompts, "max_tokens": 40})["text"].tolist()
    assert found == theirs("texts", name, prompts, 40)


@pytest.mark.parametrize("name", [CHAT, "distilbert/distilgpt2"])
def test_perplexity_at_int8(theirs, name):
    first, *rest = theirs("ids_of", name, " ".join(PASSAGE.split()))
    model = tw.load(f"hf://{name}")

    def perplexity(precision):
        with tw.Session(model, precision=precision) as session:
            [logits] = logits_of(session, [[first]], len(rest), lambda x: rest[len(x) - 1])
        totals = np.logaddexp.reduce(logits.astype(float), axis=1)
        return np.exp(np.mean(totals - logits[np.arange(len(rest)), rest]))

    exact, rounded = perplexity("float32"), perplexity("int8")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.02)
