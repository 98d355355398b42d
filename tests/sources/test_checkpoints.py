import json
import os
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorwright as tw
from tensorwright._onnx.cost import widest_product
from tests.sources.checkpoints import FAMILIES, SENTENCES, checkpoint, weights_of
from tests.support.raw_inputs import EXPORTS, update_json, write_json


def means(source, engine="auto", **options):
    with tw.Session(tw.pretrained(source, pooling="mean", **options), engine) as session:
        return session.run({"text": SENTENCES})["embedding"].numpy()


@pytest.mark.parametrize("engine", ["onnxruntime", pytest.param("fused", marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_states_of_transformers(tmp_path, family, engine):
    found = means(checkpoint(tmp_path, family), engine)
    np.testing.assert_allclose(found, FAMILIES[family]["means"], atol=2e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_shards_of_16_bit_floats_are_widened(tmp_path, dtype):
    (checkpoint(tmp_path, "llama") / "model.safetensors").unlink()
    weights = {name: array.astype(dtype) for name, array in weights_of("llama").items()}
    files = {name: f"model-{at % 2}.safetensors" for at, name in enumerate(weights)}
    for file in {*files.values()}:
        save_file({name: weights[name] for name in files if files[name] == file}, tmp_path / file)
    write_json(tmp_path / "model.safetensors.index.json", weight_map=files)
    model = tw.load(tw.pretrained(tmp_path, pooling="mean").to_bytes())
    for name, array in weights.items():
        np.testing.assert_array_equal(model.weights[name].numpy(), array.astype("f4"), strict=True)
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(tw.ModelError, match=r"no model-1\.safetensors"):
        tw.pretrained(tmp_path, pooling="mean")


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "auto_map", {"AutoModel": "their.Code"}),
        ("roberta", "hidden_act", "mish"),
        ("modernbert", "layer_types", ["chunked_attention", "full_attention"]),
        ("nomic_bert", "prenorm", True),
        ("llama", "quantization_config", {"bits": 4}),
        ("llama", "partial_rotary_factor", 0.5),
        ("qwen3", "rope_parameters", {"rope_type": "longrope"}),
        ("qwen3", "rope_scaling", {"type": "linear", "factor": 2}),
        ("gemma3_text", "attn_logit_softcapping", 50.0),
    ],
)
def test_a_setting_that_is_not_implemented_is_named_with_the_way_on(tmp_path, family, key, value):
    update_json(checkpoint(tmp_path, family) / "config.json", **{key: value})
    named = "rope_type" if key == "rope_parameters" else key
    with pytest.raises(tw.ModelError, match=f"(?s)sets {named} to .*optimum-cli export"):
        tw.pretrained(tmp_path, pooling="mean")


def test_a_gpt2_that_is_not_causal_is_refused(tmp_path):
    write_json(tmp_path / "config.json", model_type="gpt2", is_causal=False)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(tw.ModelError, match="sets is_causal to False"):
        tw.pretrained(tmp_path, "generation")


def test_qwens_window_is_4096_where_none_is_stated_and_absent_where_it_is_null(tmp_path):
    file = checkpoint(tmp_path, "qwen3") / "config.json"
    config = json.loads(file.read_text()) | {"use_sliding_window": True, "max_window_layers": 0}
    config = {key: x for key, x in config.items() if key not in ("sliding_window", "layer_types")}

    def saved(**settings):
        write_json(file, **config, **settings)
        return tw.pretrained(tmp_path, pooling="mean").to_bytes()

    assert saved() == saved(sliding_window=4096) != saved(sliding_window=None)


def test_a_null_local_theta_is_the_global_one_as_in_transformers_4(tmp_path):
    file = checkpoint(tmp_path, "modernbert") / "config.json"

    def saved(theta):
        update_json(file, rope_parameters=None, global_rope_theta=50.0, local_rope_theta=theta)
        return tw.pretrained(tmp_path, pooling="mean").to_bytes()

    assert saved(None) == saved(50.0) != saved(10_000.0)


def test_dynamic_positions_are_read_only_as_far_as_they_do_not_stretch(tmp_path):
    file = checkpoint(tmp_path, "llama") / "config.json"
    update_json(file, rope_parameters={"rope_type": "default"}, max_position_embeddings=40)
    plain = means(tmp_path, "onnxruntime")
    update_json(file, rope_parameters={"rope_type": "dynamic", "factor": 2})
    np.testing.assert_array_equal(means(tmp_path, "onnxruntime"), plain)
    with pytest.raises(tw.ModelError, match="Give max_length=40"):
        tw.pretrained(tmp_path, pooling="mean", max_length=41)


@pytest.mark.slow
def test_safetensors_win_over_an_onnx_file_unless_that_is_named(tmp_path):
    shutil.copy(EXPORTS / "bert.onnx", checkpoint(tmp_path, "bert") / "model.onnx")
    np.testing.assert_allclose(means(tmp_path, "onnxruntime"), FAMILIES["bert"]["means"], atol=2e-5)
    for file in ("model.onnx", EXPORTS / "bert.onnx"):
        assert means(tmp_path, "onnxruntime", file=file).shape == (2, 24)
    with pytest.raises(tw.ModelError, match=r"other\.onnx"):
        tw.pretrained(tmp_path, pooling="mean", file="other.onnx")


def test_an_export_that_training_left_behind_is_refused(tmp_path):
    update_json(checkpoint(tmp_path, "bert") / "config.json", model_type="other")
    shutil.copy(EXPORTS / "bert.onnx", tmp_path / "model.onnx")
    name = "embeddings.LayerNorm.weight"
    exported = tw.load(EXPORTS / "bert.onnx").weights[name].numpy()
    save_file({name: exported}, tmp_path / "model.safetensors")
    assert tw.pretrained(tmp_path, pooling="mean").signature
    save_file({name: exported + np.float32(1e-4)}, tmp_path / "model.safetensors")
    with pytest.raises(tw.ModelError, match="not an export of the safetensors"):
        tw.pretrained(tmp_path, pooling="mean")
    assert tw.pretrained(tmp_path, pooling="mean", file="model.onnx").signature


@pytest.mark.slow
def test_a_cache_without_a_listing_serves_offline(tmp_path):
    repository, commit = tmp_path / "models--someone--tiny", "0123456789" * 4
    checkpoint(repository / "snapshots" / commit, "bert")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    code = "import tensorwright as tw; print(tw.pretrained('hf://someone/tiny', pooling='mean'))"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=offline, text=True)
    assert "embedding: float32[n, 8]" in printed


FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)


@pytest.mark.parametrize(
    ("file", "settings", "text", "ids"),
    [
        ("tokenizer_config.json", {"max_len": 4}, "a " * 9, [2, 5, 5, 3]),
        ("sentence_xlnet_config.json", {"max_seq_length": 3}, "a " * 9, [2, 5, 3]),
        ("tokenizer.json", {"truncation": {"max_length": 3}}, "a a a", [2, 5, 5, 5, 3]),
        ("tokenizer_config.json", {"do_lower_case": False}, "A a", [2, 5, 5, 3]),
        (
            "tokenizer_config.json",
            {"do_lower_case": False, "tokenizer_class": "BertTokenizer"},
            "A a",
            [2, 1, 5, 3],
        ),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {"12": {"content": "[tag]", "special": True, **FLAGS}}},
            "a[tag]",
            [2, 5, 12, 3],
        ),
    ],
)
def test_text_is_tokenized_as_transformers_does(tmp_path, file, settings, text, ids):
    update_json(checkpoint(tmp_path, "bert") / file, **settings)
    with tw.Session(tw.pretrained(tmp_path, pooling="mean").extract(["input_ids"])) as session:
        assert session.run({"text": [text]})["input_ids"].tolist() == [ids]


def test_type_ids_are_fed_only_where_the_tokenizers_class_gives_them(tmp_path):
    def reads_types():
        weights = tw.pretrained(tmp_path, pooling="mean").extract(["embedding"], ["token_type_ids"])
        return "token_type_ids" in weights.signature.inputs

    checkpoint(tmp_path, "bert")
    with pytest.raises(tw.InputError, match="is not needed"):
        reads_types()
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({}))
    assert reads_types()


@pytest.mark.parametrize(
    ("family", "task"),
    [("gpt2", "classification"), ("t5", "question-answering"), ("llama", "sparse-embedding")],
)
def test_a_head_that_a_family_lacks_is_left_to_an_export(tmp_path, family, task):
    update_json(checkpoint(tmp_path, "llama") / "config.json", model_type=family)
    with pytest.raises(tw.ModelError, match=r"(?s)models' head for .*optimum-cli export"):
        tw.pretrained(tmp_path, task)


def test_batches_are_sized_by_the_widest_layer(tmp_path):
    model, weights = tw.pretrained(checkpoint(tmp_path, "bert"), pooling="mean"), weights_of("bert")
    widths = [max(x.shape) for name, x in weights.items() if name.endswith("dense.weight")]
    assert widest_product(model._ir) == max(widths) > 1
