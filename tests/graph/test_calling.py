"""Calling models inside a graph."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorwright as tw
from tensorwright import Float32, Output
from tensorwright._onnx import writing
from tests.support.models import parse
from tests.support.oracle import Plain, assert_same

IMAGE = "(float[n, 2, 4, 4] x) => (float[a, b, c, d] y)"
SCALES = "s = Constant<value = float[4] {1, 1, 1.5, 2}>()"
OLD_MODELS = {
    "upsample-7": (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 2.0], mode = "linear">(x)'),
    "upsample-9": (9, f"{SCALES} y = Upsample(x, s)"),
    "resize-10": (10, f'{SCALES} y = Resize<mode = "linear">(x, s)'),
    "resize-10-shrinks": (10, "s = Constant<value = float[4] {1, 1, 1.7, 0.6}>() y = Resize(x, s)"),
    "resize-11": (11, f"{SCALES} r = Constant<value = float[0] {{}}>() y = Resize(x, r, s)"),
    "softmax-7": (7, "y = Softmax(x)"),
    "log-softmax-11": (11, "y = LogSoftmax<axis = 2>(x)"),
    "hardmax-11": (11, "y = Hardmax(x)"),
    "clip-7": (7, "y = Clip<min = -0.5>(x)"),
    "pad-7": (7, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)"),
    "slice-9": (9, "y = Slice<starts = [1], ends = [3], axes = [2]>(x)"),
    "reduce-11": (11, "t = ReduceSum<axes = [1]>(x) y = ReduceMean<axes = [-1]>(t)"),
    "split-11": (11, "t, u = Split<axis = 2>(x) y = Sub(t, u)"),
    "squeeze-12": (12, "t = Unsqueeze<axes = [0]>(x) y = Squeeze<axes = [0]>(t)"),
    "top-k-9": (9, "y, i = TopK<k = 2>(x)"),
    "dropout-7": (7, "y = Dropout<ratio = 0.3>(x)"),
    "pool-7": (7, "y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(x)"),
    "batch-norm-7": (
        7,
        "c = Constant<value = float[2] {1, 2}>() y = BatchNormalization(x, c, c, c, c)",
    ),
    "scatter-9": (
        9,
        """i = Constant<value = int64[1, 1, 1, 1] {1}>()
        u = Constant<value = float[1, 1, 1, 1] {9}>() y = Scatter<axis = 2>(x, i, u)""",
    ),
    "if-11": (
        11,
        """m = ReduceMax<keepdims = 0>(x) z = Constant<value = float {0}>() p = Greater(m, z)
        y = If(p) <then_branch = g1 () => (float[a, b, c, d] t) { t = Softmax(x) },
                   else_branch = g2 () => (float[a, b, c, d] t) { t = Neg(x) }>""",
    ),
    "mish-22": (22, "y = Mish(x)"),
    "swish-24": (24, "y = Swish(x)"),
}
X = np.random.default_rng(0).normal(size=(3, 2, 4, 4)).astype(np.float32)


def alone(proto, *arrays):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)})


def wrapped(*protos):
    x = tw.placeholder(Float32, ["batch", 2, 4, 4], "x")
    return tw.Model.from_outputs({f"y{at}": tw.load(p)((x,))["y"] for at, p in enumerate(protos)})


@pytest.mark.parametrize("name", OLD_MODELS)
def test_a_model_of_any_opset_keeps_its_meaning(name):
    opset, body = OLD_MODELS[name]
    proto = parse(f"{IMAGE} {{ {body} }}", opset)
    assert_same(Plain(wrapped(proto))(X)[0], alone(proto, X)[0], ulps=4, floor=1e-6)


def test_models_of_different_opsets_together():
    protos = [parse(f"{IMAGE} {{ {body} }}", opset) for opset, body in OLD_MODELS.values()]
    for result, proto in zip(Plain(wrapped(*protos))(X), protos, strict=True):
        assert_same(result, alone(proto, X)[0], ulps=4, floor=1e-6)


def test_a_scan_of_opset_8():
    body = "g (float[4] s, float[4] e) => (float[4] t, float[4] o) { t = Add(s, e) o = Neg(t) }"
    proto = parse(
        f"""(float[n, 4] s, float[n, 3, 4] x) => (float[n, 4] t, float[n, 3, 4] y) {{
            t, y = Scan<num_scan_inputs = 1, body = {body}>("", s, x) }}""",
        8,
    )
    arrays = X[0, 0, :2], X[0, :, :3]
    outputs = tw.load(proto)(tuple(tw.placeholder(Float32, array.shape) for array in arrays))
    results = Plain(tw.Model.from_outputs(outputs))(*arrays)
    for result, expected in zip(results, alone(proto, *arrays), strict=True):
        assert_same(result, expected)


def test_local_functions_of_one_name_stay_apart():
    def with_function(op):
        function = f'<domain: "local", opset_import: ["": 13]> f (a) => (b) {{ b = {op}(a) }}'
        return parse(f"{IMAGE} {{ t = local.f(x) y = local.f(t) }} {function}", 13, ', "local": 1')

    first, second = Plain(wrapped(with_function("Relu"), with_function("Neg")))(X)
    assert_same(first, np.maximum(X, 0))
    assert_same(second, X)


def test_custom_domains():
    def gelu(version):
        return parse(
            f"{IMAGE} {{ y = com.microsoft.Gelu(x) }}", 12, f', "com.microsoft": {version}'
        )

    assert_same(Plain(wrapped(gelu(1)))(X)[0], alone(gelu(1), X)[0])
    with pytest.raises(tw.ModelError, match=r"version 1 of the domain 'com\.microsoft'"):
        wrapped(gelu(1), gelu(2))


@pytest.mark.slow
def test_scikit_learn_models_and_other_ml_versions():
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    rows, classes = X.reshape(24, 4), ["a", "b", "c"] * 8
    forest = RandomForestClassifier(3, random_state=0).fit(rows, classes)
    encoders = [
        parse(
            f"(string[n] x) => (int64[n] y) {{ y = ai.onnx.ml.LabelEncoder<{table}>(x) }}",
            13,
            f', "ai.onnx.ml": {version}',
        )
        for version, table in [
            (1, 'classes_strings = ["c", "b", "a"]'),
            (2, 'keys_strings = ["a", "b", "c"], values_int64s = [2, 1, 0]'),
        ]
    ]
    label, scores = tw.load(to_onnx(forest, rows))((tw.placeholder(Float32, ["n", 4]),)).values()
    old, new = (tw.load(encoder)((label,))["y"] for encoder in encoders)
    model = tw.Model.from_outputs(
        {"old": old, "new": new, "own": tw.lookup(label, ["c", "b", "a"]), "scores": scores}
    )
    *ids, probabilities = Plain(model)(rows)
    assert [found.tolist() for found in ids] == [["cba".index(c) for c in forest.predict(rows)]] * 3
    np.testing.assert_allclose(probabilities, forest.predict_proba(rows), atol=1e-6)
    assert model.signature.outputs["scores"].labels == ("a", "b", "c")


def weighty():
    """Weights of 4 kB each as an initializer, in a Constant node and inside a branch."""
    proto = parse(
        """(float[n, 1024] x) => (float[n, 1024] y) <bool p = {1}> {
            c = Constant<value = float {0}>() t = Mul(x, w) u = Add(t, c)
            y = If(p) <then_branch = g1 () => (float[n, 1024] r) { r = Sub(u, inner) },
                       else_branch = g2 () => (float[n, 1024] r) { r = Neg(u) }> }""",
        17,
    )
    w, c, inner = (np.arange(1024, dtype="f") + at for at in range(3))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    proto.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(c))
    proto.graph.node[-1].attribute[0].g.initializer.append(
        onnx.numpy_helper.from_array(inner, "inner")
    )
    return proto, lambda x: x * w + c - inner


def test_a_model_called_twice_stores_its_weights_once():
    proto, reference = weighty()
    inner, x = tw.load(proto), tw.placeholder(Float32, [1, 1024])
    once = tw.Model.from_outputs(inner((x,)))
    thrice = tw.Model.from_outputs(inner((once((inner((x,))["y"],))["y"],)))
    assert len(thrice.to_bytes()) < len(once.to_bytes()) + 4096
    ones = np.ones((1, 1024), "f")
    assert_same(Plain(thrice)(ones)[0], reference(reference(reference(ones))), ulps=2)


def test_external_data_and_a_data_file_of_our_own(tmp_path, monkeypatch):
    proto, reference = weighty()
    onnx.save(proto, tmp_path / "in.onnx", save_as_external_data=True, convert_attribute=True)
    model = tw.Model.from_outputs(
        tw.load(tmp_path / "in.onnx")((tw.placeholder(Float32, [1, 1024]),))
    )
    monkeypatch.setattr(writing, "MAX_MESSAGE_BYTES", 8000)
    with pytest.raises(tw.ModelError, match="save"):
        model.to_bytes()
    ones = np.ones((1, 1024), "f")
    assert_same(Plain(model)(ones)[0], reference(ones))


@pytest.mark.slow
def test_a_model_over_2_gb(tmp_path):
    rows, columns = 1100, 2**18
    proto = parse(
        "(int64[n] i) => (float[n, m] y) { a = Gather(u, i) b = Gather(v, i) y = Add(a, b) }"
    )
    for at, name in enumerate("uv"):
        with (tmp_path / name).open("wb") as file:  # Sparse, but for the last element.
            file.seek(rows * columns * 4 - 4)
            file.write(np.float32(at + 1).tobytes())
        weight = proto.graph.initializer.add(
            name=name, data_type=1, dims=[rows, columns], data_location=1
        )
        weight.external_data.add(key="location", value=name)
    (tmp_path / "in.onnx").write_bytes(proto.SerializeToString())
    large, i = tw.load(tmp_path / "in.onnx"), tw.placeholder(tw.Int64, [1], "i")
    model = tw.Model.from_outputs({"y": (large((i,))["y"] + large((i - 1,))["y"])[:, -1]})
    with pytest.raises(tw.ModelError, match="2 GB"):
        model.to_bytes()
    model.save(tmp_path / "out.onnx")
    [data] = tmp_path.glob("out.onnx.*")
    try:
        assert data.stat().st_size == 2 * rows * columns * 4
        assert data.stat().st_mtime_ns <= (tmp_path / "out.onnx").stat().st_mtime_ns
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
        assert session.run(None, {"i": np.array([rows - 1])})[0].tolist() == [3]
    finally:
        data.unlink()


FILTER = """(float[n] x) => (float[n] same, float[kept] y) <float z = {0}> {
    same = Neg(x) p = Greater(x, z) y = Compress(x, p) }"""


def test_dimension_names_carry_over_and_never_clash():
    inner = tw.load(parse(FILTER))

    def outer(x: Output[Float32], y: Output[Float32]):
        first, second = inner((x,)), inner({"x": -y})
        return {"same": first["same"], "first": first["y"], "second": second["y"]}

    model = tw.trace(outer, {"x": ["rows"], "y": ["n"]})
    assert [f.shape for f in model.signature.outputs.values()] == [
        ("rows",),
        ("kept",),
        ("kept_1",),
    ]
    assert [r.tolist() for r in Plain(model)([1, 2, -3], [1, -2])] == [[-1, -2, 3], [1, 2], [2]]
    assert inner((tw.placeholder(Float32, ["kept"]),))["y"].shape == ("kept_1",)


def test_metadata_survives():
    protos = [parse(FILTER), parse(FILTER)]
    onnx.helper.set_model_props(protos[0], {"licence": "MIT", "author": "a"})
    onnx.helper.set_model_props(protos[1], {"licence": "BSD", "author": "a"})
    y = tw.load(protos[1])((tw.load(protos[0])((tw.placeholder(Float32, [2]),))["y"],))["y"]
    saved = tw.Model.from_outputs({"y": y}, metadata={"author": "me"}).to_bytes()
    assert tw.load(saved).metadata == {"licence": "MIT", "licence_1": "BSD", "author": "me"}


def test_inputs_with_defaults_may_be_left_out():
    model = tw.load(
        parse("(float[2] x, float k) => (float[2] y) <float k = {10}> { y = Mul(x, k) }", 11)
    )
    x = tw.constant([1.0, 2.0])
    results = tw.evaluate([model((x,))["y"], model((x, None))["y"], model({"k": 3, "x": x})["y"]])
    assert [y.tolist() for y in results] == [[10, 20], [10, 20], [3, 6]]


def test_sequences_and_optionals_pass_between_models():
    split = tw.load(parse("(float[n] x) => (seq(float[1]) y) { y = SplitToSequence(x) }"))
    join = tw.load(
        parse(
            """(seq(float[1]) s, optional(float) o) => (float[n] y, bool has) {
                y = ConcatFromSequence<axis = 0>(s) has = OptionalHasElement(o) }"""
        )
    )
    parts = split((tw.constant([1.0, 2.0]),))["y"]
    assert parts.dtype is tw.Variant
    assert [x.tolist() for x in tw.evaluate(join((parts,))).values()] == [[1, 2], False]
    fed = tw.placeholder(tw.Variant)
    assert tw.evaluate(join((fed,))["y"], {fed: [np.ones(1, "f")]}).tolist() == [1]


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (lambda x: {"z": x}, tw.InputError, "no input called 'z'"),
        (lambda x: (), tw.InputError, "Missing input: x"),
        (lambda x: (x, x), tw.InputError, "2 inputs"),
        (lambda x: x, tw.InputError, "a tuple by position"),
        (lambda x: (x.to_float64(),), tw.DTypeError, r"cast\(Float32\)"),
        (lambda x: (x[0],), tw.ShapeError, r"float32\[n, 2, 4, 4\]: got float32\[2, 4, 4\]"),
    ],
)
def test_wrong_inputs_are_refused_when_built(inputs, error, message):
    with pytest.raises(error, match=message):
        tw.load(parse(f"{IMAGE} {{ y = Neg(x) }}"))(inputs(tw.placeholder(Float32, [1, 2, 4, 4])))


@pytest.mark.parametrize("shape", [None, ["n", 2, "h", "w"]])
def test_a_size_that_the_model_fixes_is_checked_in_the_run(shape):
    x = tw.placeholder(Float32, shape)
    y = tw.load(parse(f"{IMAGE} {{ y = Neg(x) }}"))((x,))["y"]
    assert_same(tw.evaluate(y, {x: X}).numpy(), -X)
    with pytest.raises(tw.RunError, match=r"must have shape \[n, 2, 4, 4\]"):
        tw.evaluate(y, {x: X.reshape(3, 2, 2, 8)})


def test_any_onnx_operator():
    x = tw.placeholder(Float32, ["n", 4], "x")
    values, indices = tw.onnx.op("TopK", x, [2], outputs=2, largest=0)
    [clipped] = tw.onnx.op("Clip", x, None, 0.5, opset=11)
    [cast] = tw.onnx.op("Cast", x, to=tw.Int8)
    [gelu] = tw.onnx.op(
        "Gelu", x, domain="com.microsoft", outputs=[tw.Field("y", Float32, x.shape)]
    )
    [swish] = tw.onnx.op("Swish", x, alpha=1)
    assert (values.shape, indices.dtype, cast.dtype) == (("n", 2), tw.Int64, tw.Int8)
    outputs = {"i": indices, "clipped": clipped, "gelu": gelu, "swish": swish}
    results = Plain(tw.Model.from_outputs(outputs))([[0, 9, -9, 1]])
    np.testing.assert_allclose(
        np.hstack(results)[0],
        [2, 0, 0, 0.5, -9, 0.5, 0, 9, 0, 0.8413, 0, 8.9989, -0.0011, 0.7311],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: tw.onnx.op("Sofmax", x), tw.InputError),
        (lambda x: tw.onnx.op("Relu", x, slope=1), tw.InputError),
        (lambda x: tw.onnx.op("Relu", x, slope=object()), tw.InputError),
        (lambda x: tw.onnx.op("Mine", x, domain="org.example"), tw.InputError),
        (lambda x: tw.onnx.op("Not", x), tw.DTypeError),
        (lambda x: tw.onnx.op("Add", x, x.to_int8()), tw.DTypeError),
        (lambda x: tw.onnx.op("Abs", x.to_complex64()), tw.DTypeError),
        (lambda x: tw.onnx.op("Add", x, x[:2]), tw.ShapeError),
    ],
)
def test_a_wrong_onnx_operator_is_refused_when_built(build, error):
    with pytest.raises(error):
        build(tw.placeholder(Float32, [3]))
