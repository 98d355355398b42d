"""The examples run, and give the right answers."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorwright as tw
from tests.support import hub
from tests.support.oracle import Plain

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        monkeypatch.syspath_prepend(EXAMPLES)
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        [saved] = tmp_path.glob("*.onnx")
        onnx.checker.check_model(saved, full_check=True)
        return capsys.readouterr().out, names

    return run


@pytest.mark.slow
def test_semantic_search(run):
    hub.download("sentence-transformers/all-MiniLM-L6-v2/config.json")
    printed, _ = run("semantic_search")
    assert "bread? -> Knead the dough" in printed
    assert "puncture -> A flat tyre" in printed


@pytest.mark.slow
def test_image_classifier(run):
    hub.download("microsoft/resnet-50/config.json")
    printed, _ = run("image_classifier")
    assert "china.jpg: palace" in printed


@pytest.mark.slow
def test_saliency(run):
    hub.download("microsoft/resnet-50/config.json")
    assert "palace" in run("saliency")[0]
    light = np.asarray(Image.open("saliency.png")).mean(-1)
    assert (
        light[60:120, 100:140].mean() > 2 * light[:40, -40:].mean() > 0
    )  # The eaves, not the sky.


@pytest.mark.slow
def test_low_rank_tuning(run):
    original = tw.load(hub.download(hub.MINILM))
    before, after = map(int, re.findall(r"(\d+)% [ab]", run("low_rank_tuning")[0]))
    assert after > max(before + 20, 85)
    assert tw.load("tuned.onnx").signature == original.signature


def test_letterbox_detector(run):
    printed, _ = run("letterbox_detector")
    boxes = [line.partition(" scores")[0] for line in printed.splitlines()[1:]]
    assert boxes == ["[100, 40, 180, 120]", "[450, 200, 530, 280]"]


@pytest.mark.slow
def test_feature_hashing(run):
    printed, names = run("feature_hashing")
    assert float(printed.split("accuracy ")[1].partition("%")[0]) > 95
    # The generator's first two published values from seed 0.
    hashed = Plain(tw.trace(names["splitmix64"], {"x": [2]}))(np.uint64([0, 0x9E3779B97F4A7C15]))
    assert hashed[0].tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
