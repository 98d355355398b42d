"""Each optimiser that may run leaves the results alone, on odd forms of its pattern."""

import numpy as np
import onnxruntime as ort
import pytest

import tensorwright as tw
from tensorwright._engines.onnxruntime import optimizers
from tests.engines.onnxruntime.patterns import PATTERNS, Draft
from tests.support.importing import interpreted
from tests.support.models import run

each_pattern = pytest.mark.parametrize("generator", PATTERNS, ids=lambda found: found.__name__)


def drafted(generator, seed):
    draft = Draft(seed)
    return draft.model(generator(draft)), draft.feeds


def bare(model, level, disabled=(), saved=""):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}_ALL")
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.optimized_model_filepath = str(saved)
    return ort.InferenceSession(model.SerializeToString(), options, disabled_optimizers=disabled)


def faults(generator, seeds):
    compared = 0
    for seed in seeds:
        model, feeds = drafted(generator, seed)
        try:
            [expected] = bare(model, "DISABLE").run(["z"], feeds)
        except Exception:  # Some odd forms are not valid models.
            continue
        if generator.__name__ == "dynamic_quantization":  # The bare kernel saturates without VNNI.
            expected = interpreted(tw.load(model), feeds)["z"]
        compared += 1
        try:
            actual = run(model, feeds, "onnxruntime")["z"]
            assert actual.shape == expected.shape
            # A quantised result may land on the next step.
            step = 1 / 15 if generator.__name__ == "static_quantization" else 0
            rounding = (1e-2 if "half" in generator.__name__ else 2e-4) * np.nanmax(
                abs(expected), initial=1
            )
            np.testing.assert_allclose(actual, expected, 0, step + rounding)
        except Exception as error:
            yield seed, " ".join(str(error).split())[:200]
    assert compared > len(seeds) * 0.6


@each_pattern
def test_odd_forms_are_right(generator):
    assert not dict(faults(generator, range(24)))


@pytest.mark.slow
@each_pattern
def test_many_odd_forms_are_right(generator):
    assert not dict(faults(generator, range(1, 800, 2)))


@each_pattern
def test_the_pattern_is_one_that_its_optimizers_rewrite(generator, tmp_path):
    def optimized(model, disabled):
        bare(model, "ENABLE", [*optimizers.UNTRUSTED, *disabled], tmp_path / "model.onnx")
        return (tmp_path / "model.onnx").read_bytes()

    models = (drafted(generator, seed)[0] for seed in range(0, 40, 2))
    assert any(optimized(model, []) != optimized(model, PATTERNS[generator]) for model in models)


def test_every_trusted_optimizer_has_a_pattern():
    assert {name for names in PATTERNS.values() for name in names} == optimizers.TRUSTED.keys()


def test_every_installed_optimizer_is_known():
    known = {
        *optimizers.TRUSTED,
        *optimizers.UNTRUSTED,
        # These run whatever is asked, since the kernels need them.
        *("EnsureUniqueDQForNodeUnit", "RemoveDuplicateCastTransformer"),
        *("CastFloat16Transformer", "MemcpyTransformer"),
        *optimizers.RULE_SETS,
    }
    assert optimizers.installed() <= known


def test_a_later_release_runs_only_the_optimizers_that_are_known(monkeypatch):
    monkeypatch.setattr(optimizers, "KNOWN_RELEASE", (1, 0))
    monkeypatch.delitem(optimizers.TRUSTED, "QuickGeluFusion")
    assert optimizers._unknown() >= {"QuickGeluFusion", *optimizers.RULE_SETS}
