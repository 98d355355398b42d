"""Seeded models that hold the pattern of each trusted optimiser, in usual and unusual forms."""

import numpy as np

from tests.support.models import parse, with_weights

PATTERNS = {}
"""By generator, the optimisers whose pattern it writes."""
_TYPE_NAMES = {"float32": "float", "float16": "float16", "int8": "int8", "uint8": "uint8"}


def pattern(names):
    def register(generator):
        PATTERNS[generator] = names.split()
        return generator

    return register


class Draft:
    """A model in the making. Half the seeds keep to the usual forms, so that optimisers fire."""

    def __init__(self, seed):
        self.random, self.is_usual = np.random.default_rng(seed), seed % 2 == 0
        self.feeds, self.weights, self.lines, self.opset = {}, {}, [], 17

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def usually(self, usual, *others):
        return usual if self.is_usual or self.random.random() < 0.6 else self.pick(*others)

    def shape(self, rank):
        return [self.usually(int(self.random.integers(2, 6)), 1, 1, 0) for _ in range(rank)]

    def array(self, shape, dtype="float32"):
        if dtype.startswith("float"):
            return self.random.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        return np.asarray(self.random.integers(limits.min, limits.max + 1, shape), dtype)

    def input(self, shape, dtype="float32"):
        self.feeds[name := f"x{len(self.feeds)}"] = self.array(shape, dtype)
        return name

    def weight(self, shape, dtype="float32"):
        return self.constant(self.array(shape, dtype), dtype)

    def constant(self, value, dtype="float32"):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(value, dtype)
        return name

    def number(self, value):
        """A scalar, or sometimes the same number with axes, or another number."""
        return self.constant(
            np.full(self.usually([], [1], [1] * 5), self.usually(value, value, value + 1))
        )

    def along(self, shape):
        """A weight for the last axis, or sometimes one that broadcasts in another way."""
        last = shape[-1:]
        return self.weight(
            self.usually(last, [], [1], [1, *last], shape, [2, *shape], [*shape[:-1], 1])
        )

    def __call__(self, op, *inputs, **attributes):
        listed = ", ".join(f"{k}={v!r}" for k, v in attributes.items()).replace("'", '"')
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}{f'<{listed}>' if listed else ''}({', '.join(inputs)})")
        return name

    def either_order(self, op, a, b):
        return self(op, *self.usually((a, b), (b, a)))

    def model(self, result):
        def declared(x):
            return f"{_TYPE_NAMES[x.dtype.name]}{list(x.shape) or ''}"

        inputs = ", ".join(f"{declared(x)} {name}" for name, x in self.feeds.items())
        body = "\n".join([*self.lines, f"c = Cast<to=1>({result})", "y = Abs(c)", "z = Neg(c)"])
        model = parse(f"({inputs}) => (float y, float z) {{ {body} }}", self.opset)
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        return with_weights(model, **self.weights)


@pattern("GeluFusionL1 GeluFusionL2 BiasGeluFusion")
def gelu(g):
    g.opset, shape = g.pick(17, 20), g.shape(g.usually(3, 0, 1, 4))
    x = g.either_order("Add", g.input(shape), g.along(shape))
    gate = g.either_order("Add", g("Erf", g("Div", x, g.number(2**0.5))), g.number(1))
    return g.either_order("Mul", g.either_order("Mul", x, gate), g.number(0.5))


@pattern("FastGeluFusion")
def tanh_gelu(g):
    x = g("Neg", g.input(g.shape(g.usually(3, 0, 1))))
    cube = g.either_order("Mul", g("Pow", x, g.number(3)), g.number(0.044715))
    inner = g.either_order("Mul", g.either_order("Add", x, cube), g.number(0.7978845834732056))
    gate = g.either_order("Add", g("Tanh", inner), g.number(1))
    return g.either_order("Mul", g("Mul", x, g.number(0.5)), gate)


@pattern("QuickGeluFusion")
def quick_gelu(g):
    x = g("Neg", g.input(g.shape(g.usually(3, 0, 1))))
    scaled = g.pick(x, g.either_order("Mul", x, g.number(1.702)))
    return g.either_order("Mul", x, g("Sigmoid", scaled))


@pattern("LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion")
def normalization(g):
    g.opset, shape = g.pick(13, 17), [max(n, 1) for n in g.shape(g.usually(3, 1, 2))]
    x, axes, is_centred = (
        g.input(shape),
        g.usually([-1], [0], list(range(len(shape)))),
        g.pick(0, 1),
    )
    if is_centred:
        x = g("Sub", x, g("ReduceMean", x, axes=g.usually(axes, [0], [-1])))
    mean = g("ReduceMean", g("Pow", x, g.constant(g.usually(2, 4))), axes=axes)
    y = g("Div", x, g("Sqrt", g.either_order("Add", mean, g.number(0.01))))
    y = g.either_order("Mul", y, g.along(g.usually(shape, [3]) if shape[-1] == 1 else shape))
    return g.either_order("Add", y, g.along(shape)) if is_centred else y


@pattern("SkipLayerNormFusion")
def skip_normalization(g):
    shape = [*g.shape(g.usually(2, 0, 1, 3)), 8]
    x = g.input(shape)
    x = g.pick(x, g("Add", x, g.along(shape)))
    x = g.either_order("Add", x, g.input(g.usually(shape, shape[1:], [1, *shape[1:]])))
    scale, bias = g.weight(g.usually([8], [1], [1, 8])), g.usually([g.weight([8])], [])
    return g("LayerNormalization", x, scale, *bias, axis=g.usually(-1, -min(2, len(shape))))


@pattern("MatMulAddFusion GemmActivationFusion")
def dense(g):
    *rows, k, n = g.shape(g.usually(3, 2, 4))
    columns = g.usually([n], [])
    y = g("MatMul", g.input([*rows, k]), g.weight([k, *columns]))
    y = g.either_order("Add", y, g.along([*rows, *columns]))
    return g(g.pick("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Selu", "Softsign"), y)


@pattern("MatMulScaleFusion MatmulTransposeFusion")
def scaled_product(g):
    def operand(batch, rows, columns, inner):
        if g.usually(False, True):
            x = g.input([inner])
        elif g.pick(0, 1):
            x = g.input([*batch, rows, columns])
        else:
            shape = [*batch, rows, columns]
            usual = [*range(len(batch)), len(batch) + 1, len(batch)]
            order = g.usually(usual, g.random.permutation(len(shape)).tolist())
            x = g("Transpose", g.input([shape[at] for at in np.argsort(order)]), perm=order)
        return g.pick(x, g(g.pick("Mul", "Div"), x, g.number(3)))

    *batch, m, k, n = g.shape(g.pick(3, 4, 5))
    y = g("MatMul", operand(batch, m, k, k), operand(g.usually(batch, []), k, n, k))
    return g.pick(y, g.either_order(g.pick("Mul", "Div"), y, g.number(2)))


@pattern("""ConvActivationFusion ConvAddActivationFusion ConvAddFusion ConvBNFusion ConvMulFusion
    NchwcTransformer Pad_Fusion""")
def convolution(g):
    rank, groups = g.usually(2, 1, 3), g.pick(1, 1, 16)
    inputs, outputs = (16, 16) if groups > 1 else (g.pick(3, 16), g.pick(5, 16))
    shape = [g.usually(2, 1, 0), inputs, *[6] * rank]
    x = g.input(shape)
    if is_padded := g.pick(0, 1):
        pads = [0, 0, *[g.usually(1, 2, -1)] * rank] * 2
        x = g("Pad", x, g.constant(pads, "int64"), *g.usually([], [g.constant(2)]))
    if is_padded and g.pick(0, 1):
        return g(g.pick("MaxPool", "AveragePool"), x, kernel_shape=[3] * rank)
    filters = g.weight([outputs, inputs // groups, *[3] * rank])
    y = g("Conv", x, filters, *g.pick([], [g.weight([outputs])]), group=groups, pads=[1] * 2 * rank)
    channels = g.usually([outputs, *[1] * rank], [], [1], [1, outputs, *[1] * rank], [1] * 6)
    match g.pick("Add", "Mul", "norm", "skip", "none"):
        case "Add" | "Mul" as op:
            y = g.either_order(op, y, g.weight(channels))
        case "norm":
            variance = g.constant(1 + g.random.random(outputs))
            y = g("BatchNormalization", y, *(g.weight([outputs]) for _ in range(3)), variance)
        case "skip" if not is_padded:
            y = g.either_order(
                "Add", y, g.input(g.usually([shape[0], outputs, *shape[2:]], channels))
            )
    bounds = g.usually([g.constant(0), g.constant(2)], [], ["", g.constant(1)])
    op = g.pick("Relu", "Clip", "Tanh", "LeakyRelu", "HardSigmoid")
    return g(op, y, *(bounds if op == "Clip" else []))


@pattern("DynamicQuantizeMatMulFusion MatMulIntegerToFloatFusion")
def dynamic_quantization(g):
    *rows, k, n = (max(size, 1) for size in g.shape(g.usually(4, 2, 3)))
    dtype, each = g.pick("int8", "uint8"), g.pick([], [n])
    g.lines.append(f"q, scale, zero = DynamicQuantizeLinear({g.input([*rows, k])})")
    zeros = g.usually(["zero", g.weight(each, dtype)], ["zero"], [])
    product = g("Cast", g("MatMulInteger", "q", g.weight([k, n], dtype), *zeros), to=1)
    y = g("Mul", product, g("Mul", "scale", g.weight(g.usually(each, [*rows, 1], [1, 1, 1, 1]))))
    return g.pick(y, g.either_order("Add", y, g.along([*rows, n])))


@pattern("QDQSelectorActionTransformer QDQS8ToU8Transformer NhwcTransformer")
def static_quantization(g):
    dtype = g.pick("int8", "uint8")
    g.opset = g.pick(13, 19, 21)

    def grid():
        zero = g.constant(g.pick(0, 3) + 128 * (dtype == "uint8"), dtype)
        return [g.constant(g.pick(1 / 16, 1 / 32)), *g.usually([zero], [zero], [])]

    def rounded(x, given=None):
        given = given or grid()
        return g("DequantizeLinear", g("QuantizeLinear", x, *given), *given)

    def stored(shape):
        return g(
            "DequantizeLinear",
            g.weight(shape, dtype),
            g.constant(1 / 256),
            g.constant(g.pick(0, 5), dtype),
        )

    shape, first = [g.usually(2, 1), 4, 4, 4], grid()
    x = rounded(g.input(shape), first)
    match g.pick("Conv", "MatMul", "Add", "Mul", "MaxPool", "Transpose", "Concat", "Sigmoid"):
        case "Conv":
            y = g("Conv", x, stored([3, 4, 3, 3]))
        case "MatMul":
            y = g("MatMul", x, stored(g.usually([4, 3], [4], [4, 4, 3])))
        case "Add" | "Mul" as op:
            y = g(op, x, rounded(g.input(g.usually(shape, [], [4], [2, *shape]))))
        case "Concat":
            y = g("Concat", x, rounded(g.input(shape)), axis=g.pick(0, -1))
        case op:
            y = g(op, x, **({"kernel_shape": [2, 2]} if op == "MaxPool" else {}))
    return rounded(y, g.pick(first, None))


@pattern("TransposeOptimizer TransposeOptimizer_CPUExecutionProvider")
def transposes(g):
    shape = g.shape(g.usually(4, 1, 2, 3))
    order = g.random.permutation(len(shape)).tolist()
    x, moved = g("Transpose", g.input(shape), perm=order), [shape[at] for at in order]
    axis = int(g.random.integers(-len(shape), len(shape)))
    match g.pick("Add", "Softmax", "ReduceSum", "Concat", "Pad", "Tile", "Slice", "Relu"):
        case "Add":
            y = g("Add", x, g.weight(moved[g.pick(0, -1) :]))
        case "Softmax":
            y = g("Softmax", x, axis=axis)
        case "ReduceSum":
            y = g("ReduceSum", x, *g.usually([g.constant([axis], "int64")], []))
        case "Concat":
            y = g("Concat", x, g.weight(moved), axis=axis)
        case "Pad" | "Tile" as op:
            y = g(
                op,
                x,
                g.constant(g.random.integers(1, 3, len(shape) * (1 + (op == "Pad"))), "int64"),
            )
        case "Slice":
            y = g("Slice", x, *(g.constant([at], "int64") for at in (1, 3, axis)))
        case op:
            y = g(op, x)
    return g("Transpose", y, perm=np.argsort(order).tolist())


@pattern("""CastElimination CommonSubexpressionElimination ConstantFolding ConstantSharing
    EliminateDropout EliminateIdentity""")
def redundancy(g):
    shape = g.shape(g.usually(2, 0, 1))
    x = g("Dropout", g("Identity", g("Cast", g("Neg", g.input(shape)), to=1)))
    x = g("Add", x, g("Exp", g.along(shape)))
    first, second = g("Mul", x, g.number(2)), g("Mul", x, g.number(2))
    return g(
        "Add", g("LeakyRelu", first, alpha=0.5), g("LeakyRelu", second, alpha=g.usually(0.5, 0.25))
    )


@pattern("ReshapeFusion")
def reshape(g):
    shape = [*g.shape(2), 4]
    x = g.input(shape)
    g.lines.append(f"open = Compress<axis=0>({x}, {g.constant([1] * shape[0], 'bool')})")
    lengths, axes = g("Shape", "open"), g.constant([0], "int64")
    places = g.usually([0, 1], [1, 0])
    parts = [g("Unsqueeze", g("Gather", lengths, g.constant(at, "int64")), axes) for at in places]
    target = g("Concat", *parts, g.constant([2, 2], "int64"), axis=0)
    return g("Reshape", "open", target, allowzero=int(0 in shape))


@pattern("FuseFp16InitializerToFp32NodeTransformer")
def half_weights(g):
    *rows, k, n = g.shape(g.usually(3, 2, 4))
    return g("MatMul", g.input([*rows, k], "float16"), g.weight([k, n], "float16"))
