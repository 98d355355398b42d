"""Running a model through the importer and the interpreter, with no engine."""

from pathlib import Path

import numpy as np

from tensorwright._convert.importing import import_model
from tensorwright._graph.interpreter import interpret
from tensorwright._graph.op import needed_ops
from tensorwright._primitives import sizes
from tests.support.models import loaded

TINY = Path(__file__).parents[1] / "fixtures" / "exports"


def interpreted(model, feeds, *, float64=False, may_assume=False):
    """Each output by name. Raises `RunError` at an opaque op."""
    graph = import_model(loaded(model)._ir, may_assume=may_assume)
    shapes = {name: np.shape(value) for name, value in feeds.items()}
    assert graph.first_unmet(graph.bind(shapes.items())) is None
    given = {graph.inputs[name]: value for name, value in feeds.items()}
    results = interpret(list(graph.outputs.values()), given, float64=float64)
    return dict(zip(graph.outputs, results, strict=True))


def feeds_for(model, batch=2, tokens=7, past=3, seed=0, pixels=(16, 16)):
    """Valid inputs for an exported text or image model. Rows after the first are padded."""
    random, fields = np.random.default_rng(seed), loaded(model).signature.inputs
    if not any(name.startswith("past_key_values") for name in fields):
        past = 0
    if str(model).endswith("llama-dynamo.onnx"):  # Its exporter wrote rotations for one row.
        batch = 1
    lengths = [tokens, *random.integers(1, tokens + 1, batch - 1)]
    feeds = {}
    for name, field in fields.items():
        dims = field.shape.dims
        if name == "input_ids":
            feeds[name] = random.integers(3, 40, (batch, tokens))
        elif name.endswith("attention_mask"):
            feeds[name] = (np.arange(past + tokens) < past + np.c_[lengths]).astype(np.int64)
        elif name == "token_type_ids":
            feeds[name] = random.integers(0, 2, (batch, tokens))
        elif name == "position_ids":
            feeds[name] = np.tile(np.arange(past, past + tokens), (batch, 1))
        elif name == "pixel_values":
            feeds[name] = random.standard_normal((batch, 3, *pixels), np.float32)
        else:
            feeds[name] = random.standard_normal((batch, dims[1], past, dims[3]), np.float32)
    return feeds


def on_bare_onnxruntime(model, feeds):
    """Each output by name, with ONNX Runtime's optimisers off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    source = str(model) if isinstance(model, str | Path) else loaded(model).to_bytes()
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_close(got, wanted, tolerance=1e-5):
    """Each output is within `tolerance` of its largest value."""
    assert got.keys() == wanted.keys()
    for name, array in wanted.items():
        largest = np.abs(np.nan_to_num(array)).max(initial=0)
        assert np.shape(got[name]) == array.shape, name
        np.testing.assert_allclose(got[name], array, 0, tolerance * largest, err_msg=name)


def unnamed_product_sizes(graph):
    """The products with a size that is neither a number nor an expression of the inputs' sizes."""
    ops = needed_ops(list(graph.outputs.values()), lambda x: x._spec.value is not None)
    products = [op for op in ops if op.type in ("MatMul", "Conv", "Einsum")]
    assert products

    def is_named(x):
        dims = x._spec.dims
        return dims and None not in dims and sizes.symbols(*dims).isdisjoint(graph.inner_symbols)

    return [op for op in products if not all(map(is_named, (*op.inputs, *op.outputs)))]


def merged_decoder_feeds(model, cached):
    """One step of a decoder that optimum merged. The first step's cache is empty."""
    random, fields = np.random.default_rng(0), loaded(model).signature.inputs
    feeds = {"input_ids": np.array([[3], [4]]), "use_cache_branch": np.array([cached])}
    for name, field in fields.items():
        dims = field.shape.dims
        if name == "encoder_attention_mask":
            feeds[name] = np.ones((2, 5), np.int64)
        elif name == "encoder_hidden_states":
            feeds[name] = random.standard_normal((2, 5, dims[2]), np.float32)
        elif name == "cache_position":
            feeds[name] = np.array([3 if cached else 0])
        elif name not in feeds:
            length = (5 if "encoder" in name else 3) if cached else 0
            feeds[name] = random.standard_normal((2, dims[1], length, dims[3]), np.float32)
    return feeds
