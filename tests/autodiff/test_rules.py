"""Every rule against finite differences in float64, and the exported gradient against that."""

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._autodiff.rules import NO_GRADIENT, RULES, kind_of
from tensorwright._graph.interpreter import interpret
from tensorwright._graph.op import needed_ops
from tensorwright._graph.output import apply
from tensorwright._primitives import elementwise
from tensorwright._primitives.elementwise import Elementwise
from tensorwright._primitives.primitive import Primitive

nn, INDEX = tw.nn, np.array([[2, -1], [0, 2]])
UNARY = """negative positive abs sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh
cosh tanh asinh atanh sign ceil floor trunc round real imag conj square reciprocal"""
BINARY = """add subtract multiply divide pow remainder fmod floor_divide truncate_divide maximum
minimum logaddexp atan2 hypot copysign"""


def case(name, function, *shapes):
    return pytest.param(function, shapes, id=name)


def conv(name, x, weights, **options):
    return case(name, lambda x, w, b: nn.conv(x, w, b, **options), x, weights, weights[:1])


def branches(x, y):
    def inner():
        return tw.cond(tw.sum(y) > 0, lambda: tw.sin(x) * y, lambda: x)

    first, second = tw.cond(
        tw.sum(x) > 0, lambda: (tw.exp(inner()), y), lambda: (tw.log(-x), y * y)
    )
    return first * second


def with_a_loop_aside(x):
    size = tw.shape(x)[0]

    def count():
        rounds = tw.while_loop(lambda n: n < size, lambda n: n + 1, tw.constant(0))
        return x * rounds.to_float32()

    return tw.cond(x[0] > 0, count, lambda: x)


CASES = [
    *(case(name, getattr(tw, name), (2, 3)) for name in UNARY.split()),
    *(case(name, getattr(tw, name), (2, 1, 3), (4, 1)) for name in BINARY.split()),
    *(
        case(f.__name__, lambda x, f=f: f(x * 6 - 3), (2, 3))
        for f in (nn.relu, nn.sigmoid, nn.gelu)
    ),
    case("gelu-tanh", lambda x: nn.gelu(x * 6 - 3, approximate="tanh"), (5,)),
    case("erf", lambda x: apply(elementwise.ERF, x), (5,)),
    case("acosh", lambda x: tw.acosh(x + 1), (5,)),
    case("squared", lambda x: (x - 0.5) ** 2 + x**0, (5,)),
    case("clip", lambda x, a, b: tw.clip(x, a / 2, b), (4, 5), (5,), ()),
    case("where", lambda x, y: tw.where(x > y, x * x, y), (3, 1), (4,)),
    case("cast", lambda x: x.to_float64() ** 3, (3,)),
    case("mask", lambda x: (x > 0.5).to_float32() * x, (6,)),
    case("reshape", lambda x: tw.squeeze(tw.reshape(x, [3, 1, -1]), 1), (2, 3)),
    case("transpose", lambda x: tw.permute_dims(x, (2, 0, 1)), (2, 3, 4)),
    case("broadcast", lambda x: tw.broadcast_to(x, [2, 3, 4]), (3, 1)),
    case("concat", lambda x, y: tw.concat([x, y, x], axis=-1), (2, 3), (2, 1)),
    case("pad", lambda x, v: tw.pad(x, [(1, 0), (2, 3)], value=v), (2, 3), ()),
    case("reflect", lambda x: tw.pad(x, 2, mode="reflect"), (3, 4)),
    case("tile", lambda x: tw.roll(tw.tile(x, (2, 2)), 1), (2, 3)),
    case("slices", lambda x: x[1:, None, -3:9, ::-2], (3, 4, 5)),
    case("empty-slice", lambda x: tw.concat([x[7:], x[-9:2]]), (3,)),
    case("scalars", lambda x: x[-1] * x[1, :, 2][:, None] + x[..., -1, None][0], (3, 4, 5)),
    case("computed-bounds", lambda x: x[tw.shape(x)[0] // 2 :], (5, 2)),
    case("rows", lambda x: x[INDEX] + x[1], (3, 4)),
    case("columns", lambda x: x[:, INDEX], (2, 3, 4)),
    case("advanced", lambda x: x[INDEX, 1:, INDEX[0]], (3, 3, 3)),
    case("masked", lambda x: x[x[:, 0] > 0.4], (6, 2)),
    case("take-along", lambda x: tw.take_along_axis(x, INDEX, axis=1), (2, 3)),
    case("sort", lambda x: tw.sort(x, axis=0) + tw.top_k(x, 1).values, (4, 3)),
    *(
        case(
            f"scatter-{how}",
            lambda x, u, how=how: tw.scatter(x, INDEX, u, combine=how),
            (3, 4),
            (2, 2, 4),
        )
        for how in ("replace", "add", "min", "max")
    ),
    case("scatter-two", lambda x, u: tw.scatter(x, (INDEX, INDEX[0]), u), (3, 3, 2), (2,)),
    case("segments", lambda x: tw.segment_sum(x, [1, 0, 1], 3), (3, 2)),
    *(
        case(f"{f.__name__}-{axis}", lambda x, f=f, axis=axis: f(x, axis=axis), (2, 3, 2))
        for f in (tw.sum, tw.mean, tw.prod, tw.max, tw.min, tw.std, tw.linalg.vector_norm)
        for axis in (None, (0, -1))
    ),
    case("keepdims", lambda x: x / tw.sum(x, axis=1, keepdims=True), (2, 3)),
    case("cumulative-sum", lambda x: tw.cumulative_sum(x, axis=0), (3, 2)),
    case("cumulative-prod", lambda x: tw.cumulative_prod(x, axis=-1), (2, 4)),
    *(
        case(f"matmul-{a}-{b}", tw.matmul, a, b)
        for a, b in [
            ((3,), (3,)),
            ((2, 4, 3), (3,)),
            ((3,), (2, 3, 4)),
            ((2, 4, 3), (3, 5)),
            ((2, 1, 4, 3), (3, 3, 2)),
        ]
    ),
    *(
        case(equation, lambda *xs, e=equation: tw.einsum(e, *xs), *shapes)
        for equation, *shapes in [
            ("bij,bjk->bki", (2, 3, 4), (1, 4, 2)),
            ("ij,k->j", (2, 3), (4,)),
            ("ii,i,ij->", (3, 3), (1,), (3, 2)),
            ("ij->", (2, 3)),
        ]
    ),
    case("softmax", lambda x: nn.softmax(x, axis=0) + nn.log_softmax(x), (3, 4)),
    case("layer-norm", lambda x, s, b: nn.layer_norm(x, s, b, axis=1), (2, 3, 2), (3, 2), (2,)),
    case("cross-entropy", lambda x: nn.cross_entropy(x, INDEX % 3), (2, 2, 3)),
    case("soft-labels", nn.cross_entropy, (2, 3), (2, 3)),
    conv("conv", (2, 2, 5, 4), (3, 2, 3, 2), padding=1),
    conv(
        "conv-strided",
        (2, 4, 8, 7),
        (6, 2, 2, 3),
        stride=(3, 2),
        dilation=(2, 1),
        padding=[(3, 0), (1, 4)],
        groups=2,
    ),
    conv("conv-1d", (1, 2, 7), (2, 1, 1), stride=2, groups=2),
    conv("conv-3d", (1, 1, 3, 4, 3), (2, 1, 2, 2, 2), stride=2),
    *(
        case(
            f.__name__,
            lambda x, f=f: f(x, (3, 2), stride=2, padding=[(1, 2), (0, 1)]),
            (2, 2, 6, 4),
        )
        for f in (nn.max_pool, nn.average_pool)
    ),
    *(
        case(f"resize-{how}", lambda x, how=how: tw.image.resize(x, (3, 7), method=how), (5, 4, 2))
        for how in ("linear", "cubic", "nearest")
    ),
    case("attention", lambda q, k, v: nn.softmax(q @ k.mT) @ v, (2, 3, 4), (2, 5, 4), (2, 5, 2)),
    case("cond", branches, (2, 3), (2, 1)),
    case("cond-with-loop", with_a_loop_aside, (3,)),
]


def build(function, arrays, dims):
    """Placeholders whose sizes are fixed, named or unknown, and the function's result on them."""
    xs = []
    for at, array in enumerate(arrays):
        names = [f"x{at}_{axis}" if dims == "named" else None for axis in range(array.ndim)]
        is_window = len(arrays) == 3 and at == 1 and array.ndim > 2
        xs.append(
            tw.placeholder(tw.Float32, array.shape if dims == "fixed" or is_window else names)
        )
    return xs, function(*xs)


def check(y, xs, arrays, rng):
    """Compare along random directions, and return a weighted sum of the gradients."""
    feeds = dict(zip(xs, arrays, strict=True))

    def value(outputs, feeds):
        return interpret(outputs, feeds, float64=True)

    weights = rng.normal(size=value([y], feeds)[0].shape).astype(y.dtype.numpy)
    outputs = tw.gradients(y, xs, weights)
    found = value(outputs, feeds)
    for x, gradient in zip(xs, found, strict=True):
        assert gradient.shape == feeds[x].shape
        for step in rng.normal(size=(2, *gradient.shape)) * 2e-7:
            [after], [before] = (value([y], feeds | {x: feeds[x] + s}) for s in (step, -step))
            expected = ((after - before) * weights).sum() / 2
            assert (gradient * step).sum() == pytest.approx(expected, rel=1e-5, abs=1e-12)
    return outputs, found


@pytest.mark.parametrize("dims", ["fixed", "named", "unknown"])
@pytest.mark.parametrize(("function", "shapes"), CASES)
def test_a_rule_and_its_own_gradient(function, shapes, dims):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.1, 0.9, shape).astype("f4").astype("f8") for shape in shapes]
    with tw.Graph():
        xs, y = build(function, arrays, dims)
        outputs, found = check(tw.sin(y), xs, arrays, rng)
        assert [g.shape for g in outputs] == [x.shape for x in xs] or not np.any(found[-1])
        if dims == "fixed":
            check(sum(tw.sum(g * g) for g in outputs), xs, arrays, rng)
        if dims != "unknown":
            return
        feeds = {x: np.array(array, "f4") for x, array in zip(xs, arrays, strict=True)}
        for result, expected in zip(tw.evaluate(outputs, feeds), found, strict=True):
            np.testing.assert_allclose(result.numpy(), expected, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph(seed):
    rng = np.random.default_rng(seed)
    steps = [
        lambda a, b: a * b,
        lambda a, b: tw.tanh(a - b),
        lambda a, b: a / (b * b + 1),
        lambda a, b: tw.maximum(a, b * 0.9 + 0.1),
        lambda a, b: tw.mean(a, axis=0, keepdims=True) + b,
        lambda a, b: nn.softmax(a) + tw.flip(b),
        lambda a, b: tw.sin(tw.sum(a * b) * tw.cumulative_sum(a, axis=-1)),
        lambda a, b: tw.cond(tw.sum(a) > 0, lambda: a + b, lambda: tw.cos(a) * b),
    ]
    arrays = [rng.normal(size=np.where(rng.random(3) < 0.3, 1, (2, 3, 4))[at:]) for at in range(3)]

    def function(*values):
        values = list(values)
        for _ in range(8):
            step, other = steps[rng.integers(len(steps))], values[rng.integers(len(values))]
            values.append(step(values[-1], other))
        return values[-1]

    with tw.Graph():
        xs, y = build(function, arrays, ("fixed", "named", "unknown")[seed % 3])
        check(y, xs, arrays, rng)


@pytest.mark.parametrize("function", [tw.prod, tw.cumulative_prod])
@pytest.mark.parametrize("values", [[2, 0, 3, 5], [2, 0, 3, 0], [0, 0, 0, 1]])
def test_products_with_zeros(function, values):
    x = tw.placeholder(tw.Float64, [4])
    check(function(x), [x], [np.array(values, "f8")], np.random.default_rng(0))


def subclasses(kind):
    return [kind, *(found for child in kind.__subclasses__() for found in subclasses(child))]


def test_every_primitive_has_a_rule_or_a_reason():
    reasons = {
        "it has no operands": "Constant Placeholder VariableValue Weight",
        "it gives no floats": "ArgSort Check Lookup NonMaxSuppression NonZero Range ShapeOf",
        "the walk goes inside": "Call Cond InnerValues",
        "it is only a base": "Elementwise ManyResults Primitive _Sliding",
    }
    excused = {name for names in reasons.values() for name in names.split()}
    covered = RULES.keys() | NO_GRADIENT.keys()
    assert {kind.__name__ for kind in subclasses(Primitive) if kind not in covered} == excused
    functions = [x for x in vars(elementwise).values() if isinstance(x, Elementwise)]
    on_floats = {x for x in functions if tw.Float32 in x._accepts.members and x._result != "bool"}
    assert on_floats <= covered


def test_every_rule_has_a_case():
    reached = set()
    for function, shapes in (param.values for param in CASES):
        _, y = build(function, [np.ones(shape) for shape in shapes], "fixed")
        reached |= {kind_of(op._primitive) for op in needed_ops([y], lambda x: False)}
    assert RULES.keys() - reached == {elementwise.NEXTAFTER, elementwise.STOP_GRADIENT}


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (nn.relu, [-1, 0, 1], [0, 0, 1]),
        (tw.abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: tw.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: tw.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (tw.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: nn.max_pool(x[None, None], 3), [3, 1, 3], [1, 0, 0]),
        (tw.linalg.vector_norm, [0, 0], [0, 0]),
        (lambda x: x**0 + 0**x, [0], [0]),
        (lambda x: tw.nextafter(x, 9), [1], [1]),
        (lambda x: x * tw.stop_gradient(x), [3], [3]),
        (lambda x: tw.cond(x[0] > 0, lambda: tw.sqrt(x), lambda: x * 2), [-1], [2]),
    ],
)
def test_ties_and_kinks(function, values, expected):
    x = tw.placeholder(tw.Float32, [None])
    assert tw.evaluate(tw.gradients(function(x), x), {x: values}).tolist() == expected
