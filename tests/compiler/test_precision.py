"""The narrow formats: their error, their extremes, and how a session chooses them."""

import logging

import numpy as np
import pytest
from llvmlite import binding

import tensorwright as tw
from tensorwright._compiler.binary import Binary
from tensorwright._compiler.kernels import formats
from tensorwright._compiler.llvm import jit
from tensorwright._runtime.agreement import error_by
from tests.compiler.support import PROCESSORS, RUNNABLE, compiled, network_of
from tests.compiler.transformers import Transformer
from tests.support.models import NEGATE, parse
from tests.support.tuning import set_speeds

ERRORS = {"int16": 3e-4, "bfloat16": 8e-3, "int8": 2e-2}
# Without its instruction int8 is computed slowly, but to the same bits.
CASES = [
    (name, precision)
    for name in RUNNABLE
    for precision in ERRORS
    if precision == "int8" or formats.available(precision, PROCESSORS[name]) == precision
]
each_format = pytest.mark.parametrize(("processor", "precision"), CASES)


def dense(weights):
    with tw.Graph():
        x = tw.placeholder(tw.Float32, ["rows", len(weights)], "x")
        return tw.Model.from_outputs({"y": x @ weights.astype("float32")})


def product(weights, processor, precision):
    form = formats.Format(precision, len(weights))
    run = compiled(dense(weights), processor, format_of=lambda _: form)
    return lambda x: run({"x": x.astype("float32")})["y"]


def row_errors(found, wanted):
    return np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)


@each_format
@pytest.mark.parametrize("shape", [(33, 70), (384, 65)])
def test_each_row_has_a_small_error_whatever_its_scale(processor, precision, shape):
    random = np.random.default_rng(0)
    weights = random.standard_normal(shape) * 10 ** random.uniform(-1, 1, shape[1])
    x = random.standard_normal((13, shape[0])) * 10.0 ** np.c_[-24:25:4]
    x[::2, 5] *= 30
    assert (
        row_errors(product(weights, processor, precision)(x), x @ weights).max()
        < 3 * ERRORS[precision]
    )


@each_format
def test_the_largest_sums_do_not_overflow(processor, precision):
    """Each row is parallel to a column, so that their product is as large as it can be."""
    depth, random = formats.DEEPEST_NARROW_LAYER, np.random.default_rng(0)
    flat_when_rotated = np.tile(np.eye(128)[0], depth // 128)
    pair = np.pad([1.0, 1.0], (0, depth - 2))
    signs = random.choice([-1.0, 1.0], depth)
    x = np.array([np.ones(depth), signs, flat_when_rotated, pair, np.eye(1, depth)[0]])
    found = product(np.vstack([x, -x]).T, processor, precision)(x)
    squares = np.square(x).sum(axis=1)
    np.testing.assert_allclose([found.diagonal(), -found.diagonal(5)], [squares] * 2, 0.02)


@each_format
def test_a_row_that_is_not_finite_gives_nan_and_one_of_zeros_is_exact(processor, precision):
    x = np.ones((5, 70))
    x[0], x[1, 69], x[2, 0], x[3, 33] = 0, np.nan, np.inf, -np.inf
    found = product(np.random.default_rng(0).standard_normal((70, 9)), processor, precision)(x)
    assert not found[0].any()
    assert np.isnan(found[1:4]).all()
    assert np.isfinite(found[4]).all()


@pytest.mark.parametrize(
    ("processor", "precision", "instruction"),
    [
        ("avx2", "int16", "vpmaddwd"),
        ("avx-vnni", "int8", "vpdpbusd"),
        ("avx-vnni", "int16", "vpdpwssd"),
        ("avx512-vnni", "int8", "vpdpbusd"),
        ("avx512-vnni", "int16", "vpdpwssd"),
        ("avx512-vnni", "bfloat16", "vdpbf16ps"),
        ("neon", "int8", "sdot"),
        ("neon", "float32", "fmla"),
    ],
)
def test_every_processor_compiles_to_its_own_instruction(processor, precision, instruction):
    jit.host()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target, network = PROCESSORS[processor], Transformer(0, layers=1, width=64, head=8).model
    binary = Binary(
        network_of(network), target, lambda x: formats.choose_format(precision, target, x)
    )
    machine = jit.target_machine(target)
    listings = [
        machine.emit_assembly(binding.parse_assembly(text))
        for text in (*binary.modules(), *(x.text for x in binary.routines))
    ]
    assert any(instruction in listing for listing in listings[1:])


@pytest.mark.parametrize("precision", ERRORS)
def test_a_session_uses_the_format_or_a_more_precise_one_and_says_so(precision):
    weights, x = np.split(np.random.default_rng(0).standard_normal((104, 96), "float32"), [96])
    used = formats.available(precision, jit.host())
    is_widened = (precision, used) == ("int8", "int16")
    used = precision if is_widened else used
    with tw.Session(dense(weights), precision=precision) as session:
        error = row_errors(session.run({"x": x})["y"].numpy(), x @ weights).max()
        assert f"{used}{' with int16 tokens' * is_widened} in 1 dense layer" in session.explain()
        assert ("stands in" in session.explain()) == (used != precision)
    assert ERRORS.get(used, 0) / 20 <= error < ERRORS.get(used, 1e-6)


def test_a_model_without_dense_layers_warns_that_it_keeps_its_precision(caplog):
    with caplog.at_level(logging.WARNING), tw.Session(parse(NEGATE), precision="int8") as session:
        assert "not at int8" in session.explain()
    assert "no matrix products" in caplog.text


@pytest.mark.parametrize(
    "options",
    [{"precision": "int4"}, {"metric": "l2"}, {"precision": "int8", "engine": "openvino"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(tw.InputError, match=next(iter(options))):
        tw.Session(parse(NEGATE), **options)


def test_the_metrics():
    expected = [np.float32([[3, 4], [1, 0]]), np.float32([[0, 2], [5, 1]])]
    actual = [np.float32([[4, 3], [9, 0]]), np.float32([[0, 1], [5, 1]])]
    found = [error_by(metric, expected, actual) for metric in ("max", "cosine", "top1")]
    assert found == pytest.approx([2, 1 - 24 / 25, 1 / 4])


@pytest.mark.skipif(formats.available("int16", jit.host()) != "int16", reason="it needs AVX2")
def test_tuning_races_the_narrow_formats_and_a_later_session_needs_the_same_metric(monkeypatch):
    set_speeds(monkeypatch, lambda description: 0.5 if "int16" in description else 1.0)
    random = np.random.default_rng(0)
    model, calls = (
        dense(random.standard_normal((1024, 1024))),
        random.random((4, 1, 1024), "float32"),
    )
    with tw.Session(model, threads=1) as session:
        examples = [{"x": x} for x in calls]
        tuning = session.tune(examples, budget=60, tolerance=1e-6, metric="cosine", verbose=False)
    trials = {trial.description: trial for trial in tuning.trials}
    assert 0 < trials["fused, 1 thread, int16"].error < 1e-6
    assert all(trial.seconds is None for name, trial in trials.items() if "int8" in name)
    for metric in ("cosine", "max"):
        with tw.Session(model, threads=1, tolerance=1e-6, metric=metric) as later:
            assert ("int16" in later.explain()) == (metric == "cosine")
