"""Picture models from their checkpoints.

The fixtures are tiny random models that transformers and timm saved, with those libraries' own
answers, through the functions of the peers in `tests/interop/pretrained`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.support.raw_inputs import update_json

FIXTURES = Path(__file__).parents[1] / "fixtures" / "pictures"
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())
ROWS = {
    "image": [(FIXTURES / f"{at}.png").read_bytes() for at in range(2)],
    "text": ["a b", "b ab a"],
}


def changed(folder, family, file="config.json", **settings):
    shutil.copytree(FIXTURES / family, folder, dirs_exist_ok=True)
    update_json(folder / file, **settings)
    return folder


def run(model, modality="image"):
    with tw.Session(model) as session:
        return session.run({modality: ROWS[modality]})


@pytest.mark.parametrize(
    ("family", "modality"), [(name, modality) for name in ANSWERS for modality in ANSWERS[name]]
)
def test_answers_are_the_librarys(family, modality):
    model = tw.pretrained(FIXTURES / family, modality=modality)
    name = "embedding" if "embedding" in model.signature.outputs else "logits"
    found = run(model.extract([name]), modality)[name]
    np.testing.assert_allclose(found, ANSWERS[family][modality], atol=2e-5)


def test_a_model_of_both_needs_a_modality():
    with pytest.raises(tw.ModelError, match='modality="text" or "image"'):
        tw.load(FIXTURES / "clip")


def test_timms_labels_and_features():
    assert tw.load(FIXTURES / "timm").signature.outputs["probabilities"].labels == (
        "flower",
        "temple",
    )
    assert run(tw.pretrained(FIXTURES / "timm", "embedding"))["embedding"].shape == (2, 4)


def test_regression(tmp_path):
    found = run(tw.load(changed(tmp_path, "vit", problem_type="regression")))["prediction"]
    np.testing.assert_allclose(found, ANSWERS["vit"]["image"], atol=2e-5)


def test_a_processor_that_is_not_named_is_the_familys(tmp_path):
    folder = changed(tmp_path, "resnet", "preprocessor_config.json", image_processor_type=None)
    found = run(tw.load(folder).extract(["logits"]))["logits"]
    np.testing.assert_allclose(found, ANSWERS["resnet"]["image"], atol=2e-5)


@pytest.mark.parametrize(
    ("family", "file", "settings", "cause"),
    [
        ("vit", "config", {"hidden_act": "mish"}, "hidden_act"),
        ("vit", "config", {"num_channels": 1}, "num_channels"),
        ("vit", "preprocessor_config", {"size": 12}, "image_size"),
        ("vit", "preprocessor_config", {"do_pad": True}, "do_pad"),
        ("vit", "preprocessor_config", {"resample": 5}, "resample"),
        ("clip", "config", {"vision_config_dict": {"hidden_act": "mish"}}, "hidden_act"),
        ("clip", "preprocessor_config", {"crop_size": 12}, "crop_size"),
        ("timm", "config", {"architecture": "resnetblur18"}, "--library-name timm"),
        ("timm", "config", {"model_args": {"act_layer": "silu"}}, "act_layer"),
        ("timm", "config", {"global_pool": "max"}, "global_pool"),
        ("timm", "config", {"pretrained_cfg": {"crop_mode": "border"}}, "crop_mode"),
    ],
)
def test_a_setting_that_is_not_honoured_is_refused(tmp_path, family, file, settings, cause):
    with pytest.raises(tw.ModelError, match=cause):
        tw.pretrained(changed(tmp_path, family, f"{file}.json", **settings), modality="image")
