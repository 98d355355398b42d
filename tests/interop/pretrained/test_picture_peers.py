"""Each family of picture models, and each image processor, beside transformers and timm."""

import json
import string
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support import hub
from tests.support.peers import peer
from tests.support.raw_inputs import pictures, update_json, write_json

FILES = [data for name, data in pictures().items() if name != "alpha.png"]  # We lay it over white.
TEXTS = ["a photo of a cat", "Two <b>DOGS</b>, and/or a Café!", "", "漢字 🙂 ﬁn", "a flower " * 90]
TINY = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TINY |= {"num_hidden_layers": 2}
VISION = TINY | {"image_size": 32, "patch_size": 8}
TEXT = TINY | {"vocab_size": 60, "max_position_embeddings": 20, "bos_token_id": 58}
TEXT |= {"eos_token_id": 59}
BOTH = {"vision_config": VISION, "text_config": TEXT, "projection_dim": 16}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 2]}
ODD = {"hidden_act": "relu", "layer_norm_eps": 0.1}
SQUARE = "ViT", {"size": {"height": 32, "width": 32}}
OBLONG = "ViT", {"size": {"height": 26, "width": 45}}
CROPPED = "CLIP", {"size": {"shortest_edge": 37}, "crop_size": 32}
MODELS = [
    ("ViTModel", VISION, SQUARE),
    ("ViTModel", VISION | ODD | {"pooler_act": "gelu", "pooler_output_size": 5}, CROPPED),
    ("ViTForImageClassification", VISION | {"qkv_bias": False, "head_dim": 12}, SQUARE),
    ("ViTForImageClassification", TINY | {"image_size": [26, 45], "patch_size": [8, 4]}, OBLONG),
    ("Dinov2Model", VISION, SQUARE),
    ("Dinov2Model", VISION | {"use_swiglu_ffn": True, "image_size": 80}, OBLONG),
    ("Dinov2Model", VISION, ("Bit", {"size": {"shortest_edge": 24}, "do_center_crop": False})),
    ("Dinov2ForImageClassification", VISION | ODD | {"image_size": 16, "qkv_bias": False}, SQUARE),
    ("ResNetModel", RESNET | {"layer_type": "basic", "hidden_act": "silu"}, OBLONG),
    ("ResNetForImageClassification", RESNET, ("ConvNext", {"size": {"shortest_edge": 30}})),
    (
        "ResNetForImageClassification",
        RESNET | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True},
        SQUARE,
    ),
    ("CLIPModel", BOTH, CROPPED),
    ("CLIPVisionModel", VISION | ODD, CROPPED),
    ("CLIPVisionModelWithProjection", VISION, CROPPED),
    ("CLIPForImageClassification", BOTH, CROPPED),
    ("SiglipModel", BOTH, ("Siglip", SQUARE[1])),
    ("SiglipVisionModel", VISION | ODD | {"patch_size": 7}, SQUARE),
    ("SiglipForImageClassification", BOTH, SQUARE),
]


@pytest.fixture(scope="module")
def theirs():
    with peer("sentence-transformers", Path(__file__).with_name("picture_peer.py")) as call:
        yield call


@pytest.fixture(scope="module")
def timm():
    with peer("timm", Path(__file__).with_name("timm_peer.py")) as call:
        yield call


def ours(model, output, rows):
    with tw.Session(model.extract([output])) as session:
        return [row[output].numpy() for row in session.map((row,) for row in rows)]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)


def check_pictures(theirs, source, kind, files=FILES, model=None):
    model = model or tw.pretrained(source, modality="image")
    mine, output = "embedding", "image_embeds" if "Projection" in kind else "pooler_output"
    if "Classification" in kind:
        mine = output = "logits"
    expected = theirs("from_pictures", str(source).removeprefix("hf://"), kind, output, files)
    assert_close(ours(model, mine, files), expected)


def check_texts(theirs, source, kind):
    output = "text_embeds" if "Projection" in kind else "pooler_output"
    expected = theirs("from_texts", str(source).removeprefix("hf://"), kind, output, TEXTS)
    with tw.Session(tw.pretrained(source, modality="text")) as session:
        assert_close(session.run({"text": TEXTS})["embedding"], expected)


@pytest.mark.parametrize(("kind", "settings", "processor"), MODELS, ids=[x[0] for x in MODELS])
def test_tiny_models(theirs, tmp_path, kind, settings, processor):
    theirs("save_model", str(tmp_path), kind, settings, *processor)
    check_pictures(theirs, tmp_path, kind)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("CLIPModel", BOTH),
        ("CLIPTextModel", TEXT | ODD | {"eos_token_id": 2}),
        ("CLIPTextModelWithProjection", TEXT),
        ("SiglipModel", BOTH),
        ("SiglipTextModel", TEXT | {"projection_size": 7}),
    ],
)
def test_tiny_towers_for_text(theirs, tmp_path, kind, settings):
    """This tokenizer gives a mask, which SigLIP's own does not."""
    theirs("save_model", str(tmp_path), kind, settings, None, None)
    letters = [*string.ascii_lowercase, *"<>/"]
    words = [*letters, *(f"{x}</w>" for x in letters), "<|startoftext|>", "<|endoftext|>"]
    (tmp_path / "vocab.json").write_text(json.dumps({x: at for at, x in enumerate(words)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    settings = {"tokenizer_class": "CLIPTokenizer", "model_max_length": 20}
    write_json(tmp_path / "tokenizer_config.json", **settings)
    check_texts(theirs, tmp_path, kind)


@pytest.mark.parametrize(
    "settings",
    [
        *({"image_processor_type": f"{x}ImageProcessor"} for x in ("Beit", "Bit", "CLIP", "DeiT")),
        *({"image_processor_type": f"{x}ImageProcessor"} for x in ("MobileNetV2", "Siglip", "ViT")),
        {"size": 400},
        {"size": 50, "crop_pct": 0.9, "resample": 1, "image_mean": [0.1, 0.2, 0.3]},
        {"feature_extractor_type": "CLIPFeatureExtractor", "size": 41, "crop_size": 30},
        {"image_processor_type": "ViTImageProcessorFast", "size": [20, 30], "resample": 0},
        {"image_processor_type": "BitImageProcessor", "do_resize": False, "crop_size": 22},
        {"do_rescale": False, "do_normalize": False},
    ],
    ids=str,
)
def test_processors(theirs, tmp_path, settings):
    theirs("save_model", str(tmp_path), "ResNetModel", RESNET, None, None)
    write_json(tmp_path / "preprocessor_config.json", **settings)
    found = ours(tw.load(tmp_path), "pixel_values", FILES[::2])
    for row, [expected] in zip(found, theirs("pixels", str(tmp_path), FILES[::2]), strict=True):
        np.testing.assert_allclose(row, expected, atol=1e-6, rtol=0)


def test_a_processor_inside_processor_config(theirs, tmp_path):
    theirs("save_model", str(tmp_path), "CLIPModel", BOTH, *CROPPED)
    file = tmp_path / "preprocessor_config.json"
    write_json(tmp_path / "processor_config.json", image_processor=json.loads(file.read_text()))
    update_json(file, do_normalize=False)
    check_pictures(theirs, tmp_path, "CLIPModel")


@pytest.mark.parametrize(
    ("source", "kind", "export"),
    [
        ("google/vit-base-patch16-224", "ViTForImageClassification", None),
        ("microsoft/resnet-50", "ResNetForImageClassification", "resnet"),
        ("facebook/dinov2-small", "Dinov2Model", "dinov2"),
        ("google/siglip-base-patch16-224", "SiglipModel", None),
    ],
)
def test_real_models(theirs, source, kind, export):
    hub.download(f"{source}/config.json")
    check_pictures(theirs, f"hf://{source}", kind, FILES[1:4])
    if export:
        check_pictures(theirs, source, kind, FILES[1:4], tw.load(hub.exported(export).parent))


def test_real_siglip_on_text(theirs):
    hub.download("google/siglip-base-patch16-224/config.json")
    check_texts(theirs, "hf://google/siglip-base-patch16-224", "SiglipModel")


def check_timm(timm, source, theirs):
    logits, embeddings = timm("answers", theirs, FILES)
    assert_close(ours(tw.load(source), "logits", FILES), logits)
    assert_close(ours(tw.pretrained(source, "embedding"), "embedding", FILES), embeddings)


def test_a_real_resnet_of_timm(timm):
    hub.download("timm/resnet18.a1_in1k/config.json")
    check_timm(timm, "hf://timm/resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k")


@pytest.mark.parametrize(
    ("name", "preparation"),
    [
        ("resnet50", {"interpolation": "bilinear", "crop_pct": 0.875}),
        ("resnet18d", {"crop_mode": "squash", "crop_pct": 0.92}),
        ("resnet26t", {"mean": (0.5, 0.4, 0.3), "crop_pct": 1.0}),
        ("resnext50_32x4d", {}),
        ("wide_resnet50_2", {}),
    ],
)
def test_tiny_resnets_of_timm(timm, tmp_path, name, preparation):
    arguments = {"layers": (1, 2, 1, 1), "channels": (16, 16, 32, 32), "num_classes": 3}
    preparation |= {"input_size": (3, 36, 36)}
    timm("save_model", str(tmp_path), name, arguments, preparation, ["a", "b", "c"])
    check_timm(timm, tmp_path, f"local-dir:{tmp_path}")
    assert tw.load(tmp_path).signature.outputs["probabilities"].labels == ("a", "b", "c")
