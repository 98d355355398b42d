"""Drawing a case, making a model of it, and judging an engine's answer."""

import logging
import pkgutil
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorwright as tw

FAMILIES = {
    "windows": ["conv", "conv_transpose", "pool", "global_pool", "unpool"],
    "resizing": ["resize", "upsample"],
    "recurrent": ["recurrent"],
    "normalizations": ["batch_norm", "normalization", "softmax", "reduction"],
    "arrays": ["pad", "split", "sequence", "string_normalizer"],
    "quantization": ["quantize", "dequantize", "dynamic_quantize", "integer_product"],
}
_MODULES = {family: module for module, families in FAMILIES.items() for family in families}
_FLOATS = {"float": "float32", "double": "float64", "float16": "float16", "bfloat16": "bfloat16"}
_TOLERANCES = {"float64": 1e-6, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


class Undefined(Exception):
    """The specification gives this case no answer, so every engine must refuse it."""


class Redraw(Exception):
    """This case is not worth judging: it is illegal, or rounding could decide it."""


class Case(NamedTuple):
    operator: str
    opset: int
    inputs: list
    attributes: dict
    oracle: object
    """Gives the list of outputs. Those in float64 are taken to be of `dtype`."""
    dtype: object = None
    """By default, the first input's."""
    outputs: int = 1


class Draw(random.Random):
    """Random choices, whose order Python keeps from one version to the next."""

    def one(self, *choices):
        return choices[int(self.random() * len(choices))]

    def ints(self, count, low, high):
        return [self.one(*range(low, high + 1)) for _ in range(count)]

    def chance(self, probability=0.5):
        return self.random() < probability

    def version(self, operator, first=1):
        """An opset for one of the operator's versions since `first`, and its schema."""
        known = range(first, onnx.defs.onnx_opset_version() + 1)
        found = {onnx.defs.get_schema(operator, opset).since_version for opset in known}
        opset = max(self.one(*sorted(found)), first)
        return opset, onnx.defs.get_schema(operator, opset)

    def float_type(self, schema):
        """One that the first input may have."""
        variable = schema.inputs[0].type_str
        [allowed] = [c for c in schema.type_constraints if c.type_param_str == variable]
        names = [n for key, n in _FLOATS.items() if f"tensor({key})" in allowed.allowed_type_strs]
        name = self.one("float32", "float32", *names)
        return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)

    def floats(self, shape, dtype, low=-2, high=2):
        values = [low + (high - low) * self.random() for _ in range(int(np.prod(shape)))]
        return np.reshape(values, shape).astype(dtype)

    def integers(self, shape, dtype):
        limits = ml_dtypes.iinfo(dtype)
        return np.floor(self.floats(shape, float, limits.min, limits.max + 1)).astype(dtype)

    def attributes(self, schema, **choices):
        """About half of those that this version of the operator has."""
        known = {name: values for name, values in choices.items() if name in schema.attributes}
        return {name: self.one(*values) for name, values in known.items() if self.chance()}


def wide(array):
    return None if array is None else np.asarray(array, np.float64)


def draw_case(family, seed):
    """The case, its right outputs or `None`, its model and the model's feeds."""
    draw = Draw(f"{family} {seed}")
    make = pkgutil.resolve_name(f"{__package__}.{_MODULES[family]}:{family}")
    while True:
        try:
            case = make(draw)
            with np.errstate(all="ignore"):
                wanted = case.oracle()
        except Redraw:
            continue
        except Undefined:
            wanted = None
        return case, wanted, *_model(case, wanted, open_sizes=seed % 2, all_fed=seed % 4 > 2)


def _declared(name, value, open_sizes):
    sample = value[0] if isinstance(value, list) else value
    code = helper.np_dtype_to_tensor_dtype(sample.dtype)
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, code, None)
    sizes = [f"{name}_{axis}" for axis in range(value.ndim)] if open_sizes else value.shape
    return helper.make_tensor_value_info(name, code, sizes)


def _model(case, wanted, open_sizes, all_fed):
    names = ["" if value is None else f"x{at}" for at, value in enumerate(case.inputs)]
    while names and not names[-1]:
        names.pop()
    given = {name: value for name, value in zip(names, case.inputs, strict=False) if name}
    # An empty tensor stands for an input that is left out, which only a constant can show.
    feeds = {k: v for k, v in given.items() if k == "x0" or (all_fed and v.size)}
    results = [f"y{at}" for at in range(case.outputs)]
    nodes = [helper.make_node(case.operator, names, results, **case.attributes)]
    if wanted and not isinstance(wanted[0], list):
        # An engine may fold this from what it infers, and not from what it computes.
        nodes.append(helper.make_node("Shape", ["y0"], ["shape"]))
        results = [*results, "shape"]
    graph = helper.make_graph(
        nodes,
        "case",
        [_declared(name, value, open_sizes and name == "x0") for name, value in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(value, k) for k, value in given.items() if k not in feeds],
    )
    for output, value in zip(graph.output, _typed(case, wanted), strict=False):
        output.type.CopyFrom(_declared(output.name, value, True).type)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", case.opset)])
    return model, feeds


def _typed(case, wanted):
    """Something of each output's type and rank."""
    first = case.inputs[0]
    dtype = case.dtype or (first[0] if isinstance(first, list) else first).dtype
    if wanted is None:
        sample = first if isinstance(first, list) else first.astype(dtype)
        indices = case.operator == "MaxPool" and case.outputs > 1
        return [sample, sample.astype(np.int64)] if indices else [sample] * case.outputs
    samples = []
    for value in wanted:
        if isinstance(value, list):
            samples.append([np.zeros((), dtype)])
        else:
            samples.append(value.astype(dtype) if value.dtype == np.float64 else value)
    return [*samples, np.zeros(1, np.int64)]


def run_case(make_session, family, seed):
    """Returns `("right" | "refused" | "guarded" | "wrong", detail)`."""
    logging.getLogger("tensorwright").setLevel(logging.ERROR)
    case, wanted, model, feeds = draw_case(family, seed)
    shapes = [_shown(value) for value in case.inputs]
    kind = getattr(case.inputs[0], "dtype", "")
    about = f"{case.operator}-{case.opset} {kind} {case.attributes} {shapes}"
    try:
        with pkgutil.resolve_name(make_session)(model) as session:
            results = session.run(feeds)
    except (tw.ModelError, tw.RunError) as error:
        verdict = "refused" if isinstance(error, tw.ModelError) else "guarded"
        return "right" if wanted is None else verdict, f"{about}: {error}"
    if wanted is None:
        return "wrong", f"{about}: it has no answer, and was given one"
    if "shape" in results:
        wanted = [*wanted, np.array(wanted[0].shape, np.int64)]
    for (name, result), right in zip(results.items(), wanted, strict=True):
        got = result.item() if result.dtype is tw.Variant else result.numpy()
        if fault := difference(got, right):
            return "wrong", f"{about}: {name} {fault}"
    return "right", ""


def _shown(value):
    if not isinstance(value, np.ndarray):
        return value and [tensor.shape for tensor in value]
    is_setting = value.size < 11 and value.ndim < 2
    return np.array2string(value, precision=3) if is_setting else value.shape


def difference(got, wanted):
    """How `got` differs from `wanted` by more than its type's rounding, if it does."""
    if isinstance(wanted, list):
        if len(got) != len(wanted):
            return f"has {len(got)} tensors, not {len(wanted)}"
        return next(filter(None, map(difference, got, wanted)), None)
    if got.shape != wanted.shape:
        return f"has the shape {got.shape}, not {wanted.shape}"
    if tolerance := _TOLERANCES.get(got.dtype.name):
        scale = np.abs(wide(wanted)[np.isfinite(wide(wanted))]).max(initial=1)
        bad = ~np.isclose(wide(got), wide(wanted), 0, tolerance * scale, equal_nan=True)
    else:
        bad = np.asarray(got != wanted)
    return f"holds {got[bad][:3]}, not {wanted[bad][:3]}" if bad.any() else None
