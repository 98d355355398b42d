"""Each family, head and tokenizer class beside transformers, with their settings varied."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.sources import checkpoints
from tests.support.peers import peer
from tests.support.raw_inputs import TEXTS, update_json, write_json

SENTENCES = [
    "A quiet film.",
    "She flew from Paris to New York, and met 3,500 people's director.",
    "The plot wanders, but the cast holds it together. " * 3,
    "Café <pad> loud",
]
NO_SPECIAL_IDS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 1)
DECODER = {"num_key_value_heads": 2, **NO_SPECIAL_IDS}
MODERN = {"cls_token_id": 0, "sep_token_id": 2, "local_attention": 8, **NO_SPECIAL_IDS}
RELATIVE = {"relative_attention": True, "pos_att_type": "p2c|c2p"}
V3 = RELATIVE | {
    "position_buckets": 16,
    "max_relative_positions": 40,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
WINDOWED = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
GEMMA = DECODER | {
    "head_dim": 16,
    "sliding_window": 6,
    "query_pre_attn_scalar": 24,
    "layer_types": ["sliding_attention", "full_attention"],
}
TRAINED = {"factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
FAMILIES = {
    "bert": ("WordPiece", "Bert", {}),
    "distilbert": ("WordPiece", "DistilBert", {}),
    "roberta": ("ByteBPE", "Roberta", {}),
    "xlm-roberta": ("Unigram", "XLMRoberta", {}),
    "camembert": ("Unigram", "Camembert", {"vocab_size": 340}),
    "mpnet": ("WordPiece", "MPNet", {}),
    "modernbert": ("ByteBPE", "PreTrained", MODERN),
    "deberta-v2": ("Unigram", "DebertaV2", V3),
    "nomic_bert": ("WordPiece", "Bert", {}),
    "llama": ("BPE", "Llama", DECODER),
    "qwen2": ("ByteBPE", "Qwen2", DECODER),
    "qwen3": ("ByteBPE", "Qwen2", DECODER | {"head_dim": 16}),
    "gemma3_text": ("BPE", "Gemma", GEMMA),
}
VARIED = [
    ("bert", {"hidden_act": "gelu_new", "layer_norm_eps": 0.1}),
    ("distilbert", {"activation": "relu", "sinusoidal_pos_embds": True}),
    ("modernbert", {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "norm_eps": 0.1}),
    ("modernbert", {"global_attn_every_n_layers": 1, "hidden_activation": "silu"}),
    ("deberta-v2", {"position_buckets": -1, "share_att_key": False, "type_vocab_size": 2}),
    ("deberta-v2", {"conv_kernel_size": 3, "conv_act": "gelu", "pos_att_type": ["c2p"]}),
    ("deberta-v2", {"relative_attention": False, "position_biased_input": True}),
    ("deberta-v2", {"embedding_size": 16, "max_relative_positions": -1}),
    ("nomic_bert", {"rope_parameters": {"rope_theta": 50.0}, "hidden_act": "gelu"}),
    ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    ("nomic_bert", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    ("llama", {"is_causal": False, "rms_norm_eps": 0.1, "head_dim": 12}),
    ("qwen2", WINDOWED | {"rope_parameters": {"rope_type": "yarn", **TRAINED}}),
    ("qwen3", WINDOWED | {"is_causal": False}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
]
OLD_SPELLINGS = [
    ("llama", {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 2.0}}),
    ("modernbert", {"global_rope_theta": 70.0, "local_rope_theta": 20.0}),
    (
        "gemma3_text",
        {
            "rope_theta": 70.0,
            "rope_local_base_freq": 20.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "sliding_window_pattern": 2,
        },
    ),
]
ENCODERS = ["bert", "distilbert", "roberta", "mpnet", "modernbert", "deberta-v2"]
HEADS = [
    *(("classification", x) for x in [*ENCODERS, "nomic_bert", "llama", "gemma3_text"]),
    *(("entities", x) for x in [*ENCODERS, "nomic_bert", "qwen3"]),
    *(("question-answering", x) for x in [*ENCODERS, "qwen2"]),
    *(("sparse-embedding", x) for x in ENCODERS),
]
LABELS = {"id2label": dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "MISC"]))}


@pytest.fixture(scope="module")
def theirs():
    with peer("sentence-transformers", Path(__file__).with_name("family_peer.py")) as call:
        yield call


@pytest.fixture
def save(theirs, tmp_path):
    def save(family, task="embedding", settings=None, *storage):
        kind, name, usual = FAMILIES[family]
        tokenizer = {"tokenizer_class": f"{name}TokenizerFast", "pad_token": "<pad>"}
        theirs("save_model", str(tmp_path), family, task, usual | (settings or {}), *storage)
        theirs("save_tokenizer", str(tmp_path), kind, tokenizer | {"model_max_length": 190})
        return str(tmp_path)

    return save


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)


def check_inner_value(model, name, rows, expected):
    """Rows of several lengths share one padded call."""
    with tw.Session(model.extract([name])) as session:
        found = session.run(tuple(map(list, zip(*rows, strict=True))))[name].numpy()
    for row, wanted in zip(found, expected, strict=True):
        assert_close(row[: len(wanted)], wanted)


def check_states(theirs, source, texts=SENTENCES):
    model = tw.pretrained(source, "embedding", pooling="mean")
    expected = theirs("forward", source.removeprefix("hf://"), "embedding", texts)
    with tw.Session(model) as session:
        found = session.run({"text": texts})["embedding"].numpy()
    assert_close(found, np.stack([states.mean(axis=0) for states in expected]))
    if not source.startswith("hf://"):
        check_inner_value(model, "last_hidden_state", [(x,) for x in texts], expected)


@pytest.mark.parametrize(("family", "settings"), [*((x, {}) for x in FAMILIES), *VARIED])
def test_hidden_states(theirs, save, family, settings):
    check_states(theirs, save(family, "embedding", settings))


@pytest.mark.parametrize(("family", "settings"), OLD_SPELLINGS)
def test_settings_as_transformers_4_wrote_them(theirs, save, family, settings):
    file = Path(folder := save(family), "config.json")
    config = json.loads(file.read_text())
    del config["rope_parameters"], config["layer_types" if family != "llama" else "head_dim"]
    write_json(file, **config | settings)
    check_states(theirs, folder)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_shards_of_16_bit_floats(theirs, save, dtype):
    folder = save("qwen3", "embedding", {}, dtype, "20KB")
    assert len(list(Path(folder).glob("*.safetensors"))) > 1
    check_states(theirs, folder)


@pytest.mark.parametrize(
    "source", ["answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_real_checkpoints(theirs, source):
    check_states(theirs, f"hf://{source}", [*SENTENCES[:2], TEXTS[3], SENTENCES[2] * 6])


@pytest.mark.parametrize(("task", "family"), HEADS)
def test_heads(theirs, save, task, family):
    settings = LABELS if task in ("classification", "entities") else {}
    folder = save(family, task, settings | {"classifier_pooling": "mean"})
    is_pair = task == "question-answering"
    rows = [("Who flew?", text) if is_pair else (text,) for text in SENTENCES]
    expected = theirs("forward", folder, task, [list(x) if is_pair else x[0] for x in rows])
    model = tw.pretrained(folder, task if task == "sparse-embedding" else None)
    check_inner_value(model, "logits", rows, expected)


def test_regression(theirs, save):
    folder = save("deberta-v2", "classification", {"num_labels": 1, "problem_type": "regression"})
    with tw.Session(folder) as session:
        found = session.run({"text": SENTENCES})["prediction"].numpy()
    assert_close(found, np.concatenate(theirs("forward", folder, "classification", SENTENCES)))


def check_entities(theirs, source, texts, stride=None):
    expected = theirs("entities", source.removeprefix("hf://"), texts, stride)
    assert any(expected)
    with tw.Session(source) as session:
        for row, wanted in zip(session.map((x,) for x in texts), expected, strict=True):
            spans = zip(*(row[key].tolist() for key in ("start", "end", "label")), strict=True)
            assert list(spans) == [entity[:3] for entity in wanted]
            assert row["score"].tolist() == pytest.approx([x[3] for x in wanted], abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert", "deberta-v2"])
def test_entities(theirs, save, family):
    check_entities(theirs, save(family, "entities", LABELS), [*SENTENCES, *TEXTS[:6]])


def test_real_entities(theirs):
    people = (
        "🙂 Angela Merkel met Zoë Åkesson-O'Neill of Volkswagen AG in São Paulo\nand Mu\u0308nchen."
    )
    check_entities(theirs, "hf://dslim/bert-base-NER", [people, SENTENCES[1], *TEXTS[:6]])
    # This network labels badly past its 384th token, so the choice between windows matters.
    # The first word makes both windows begin and end between words, where transformers keeps
    # pieces of one.
    long = "Then " + " ".join([people] * 24)
    check_entities(theirs, "hf://dslim/bert-base-NER", [long], 128)


@pytest.mark.parametrize(
    "pooling", [None, {"pooling_strategy": "sum", "activation_function": "log1p_relu"}]
)
def test_sparse_embeddings(theirs, save, pooling):
    folder, texts = save("bert", "sparse-embedding"), [*SENTENCES, TEXTS[7]]
    expected = theirs("sparse", folder, texts, pooling)
    model = tw.load(f"{folder}/saved") if pooling else tw.pretrained(folder, "sparse-embedding")
    with tw.Session(model) as session:
        for row, wanted in zip(session.map((x,) for x in texts), expected, strict=True):
            dense = np.zeros_like(wanted)
            dense[row["indices"].numpy()] = row["values"].numpy()
            assert_close(dense, wanted)
            assert row["values"].numpy().all()


@pytest.mark.parametrize("content", [None, "m['content']", "m['content'] | trim"])
def test_named_prompts_that_pooling_leaves_out(theirs, save, content):
    folder = save("qwen3" if content else "bert")
    if content:  # A decoder's texts go through its chat template.
        message = f"<s>{{{{ m['role'] }}}}\n{{{{ {content} }}}}<eos>\n"
        update_json(Path(folder, "tokenizer_config.json"), model_max_length=60)
        Path(folder, "chat_template.jinja").write_text(
            f"{{% for m in messages %}}{message}{{% endfor %}}"
        )
    prompts = {"query": "The film: ", "document": "", "other": "loud"}
    methods = ["cls", "max", "mean", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"]
    with_each = theirs("prompted", folder, texts := [*SENTENCES, " loud \n"], prompts, methods)
    with tw.Session(f"{folder}/saved") as session:
        for name, expected in with_each.items():
            found = session.run({"text": texts, "prompt_name": name})["embedding"]
            assert_close(found.numpy(), expected)


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        *((kind, name, {}) for kind, name, _ in FAMILIES.values()),
        ("WordPiece", "Bert", {"do_lower_case": False, "tokenize_chinese_chars": False}),
        ("WordPiece", "Bert", {"strip_accents": False, "additional_special_tokens": ["plot"]}),
        ("WordPiece", "Bert", {"model_input_names": ["input_ids", "attention_mask"]}),
        ("WordPiece", "Electra", {"cls_token": "<s>", "extra_special_tokens": ["padded"]}),
        ("ByteBPE", "Roberta", {"add_prefix_space": True}),
        ("ByteBPE", "GPT2", {"add_bos_token": True}),
        ("ByteBPE", "CLIP", {}),
        ("ByteBPE", "Llama", {}),
        ("BPE", "Llama", {"legacy": True}),
        ("BPE", "Llama", {"add_prefix_space": False}),
        ("Unigram", "DebertaV2", {"do_lower_case": True, "split_by_punct": True}),
    ],
)
def test_tokenizer_classes(theirs, tmp_path, kind, name, settings):
    from tensorwright._sources import repository, tokenizer_files

    theirs("save_tokenizer", str(tmp_path), kind, {"tokenizer_class": f"{name}TokenizerFast"})
    update_json(tmp_path / "tokenizer_config.json", **settings)
    write_json(tmp_path / "config.json", model_type="llama")
    tokenizer, texts = tw.text.Tokenizer(tmp_path), [*SENTENCES, *TEXTS[:7]]
    gives_types = tokenizer_files.read(repository.Repository(tmp_path)).gives_type_ids
    for rows in ([(x,) for x in texts], list(zip(texts[1:], texts, strict=False))):
        found = tw.evaluate(tokenizer(*map(tw.constant, map(list, zip(*rows, strict=True)))))
        for at, expected in enumerate(theirs("tokenize", str(tmp_path), rows)):
            assert ("token_type_ids" in expected) == gives_types
            length = found["attention_mask"].numpy()[at].sum()
            assert {key: [found[key].tolist()[at][:length]] for key in expected} == expected


@pytest.mark.parametrize("family", checkpoints.FAMILIES)
def test_the_quick_tests_record_the_states_of_transformers(theirs, tmp_path, family):
    folder = str(checkpoints.checkpoint(tmp_path, family))
    means = [x.mean(axis=0) for x in theirs("forward", folder, "embedding", checkpoints.SENTENCES)]
    np.testing.assert_allclose(checkpoints.FAMILIES[family]["means"], means, atol=2e-5)
