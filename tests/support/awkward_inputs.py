"""The standard's one-node cases again, with open shapes and inputs that no case would use."""

import logging
import pkgutil
import zlib

import numpy as np
import onnx
from onnx import numpy_helper

import tensorwright as tw
from tests.support.conformance import WRONG, auto, cases, compare

_INTEGERS = [0, -1, -5, 7, 100, -(10**9), 2**32 + 1, -(2**63), 2**63 - 1]
_FLOATS = [np.nan, np.inf, -np.inf, 0, -1, 1e10]
# A larger number here is a legal request for more memory, or time, than a test should take.
_SIZING = """Expand Tile Pad Resize Upsample ConstantOfShape Range OneHot Loop DFT STFT Col2Im
    AffineGrid CenterCropPad MaxUnpool MelWeightMatrix HannWindow HammingWindow BlackmanWindow
    RoiAlign Unpack""".split()  # noqa: SIM905
_RANDOM = ("Dropout", "Bernoulli")


def jobs(make_session, per_operator):
    """Arguments for `run_variations`, for a few cases of each operator."""
    chosen = {}
    for name, case in cases().items():
        nodes, (inputs, _) = case.model.graph.node, case.data_sets[0]
        plain = all(isinstance(x, np.ndarray | np.generic) and x.size < 5000 for x in inputs)
        if len(nodes) == 1 and plain and nodes[0].op_type not in _RANDOM:
            chosen.setdefault(nodes[0].op_type, []).append((name, case.model, inputs))
    return {
        f"{name} with constants" if fixed else name: (make_session, name, model, inputs, fixed)
        for found in chosen.values()
        for name, model, inputs in found[:: -(-len(found) // per_operator)]
        for fixed in (False, True)[: len(inputs)]
    }


def run_variations(make_session, name, model, inputs, fixed):
    """Each call must raise a `tw.Error`, or agree with `"auto"` wherever that has an answer.

    With `fixed`, all inputs but the first become constants.
    """
    logging.getLogger("tensorwright").setLevel(logging.ERROR)
    feeds = {v.name: np.asarray(x) for v, x in zip(model.graph.input, inputs, strict=False)}
    model = _opened(model, feeds, fixed)
    maker = pkgutil.resolve_name(make_session)
    try:
        session = maker(model)
    except tw.ModelError as error:
        return "refused", str(error)
    judge = None if maker is auto else auto(model)
    sizing = model.graph.node[0].op_type in _SIZING
    verdict = "right", ""
    for label, varied in _variations(
        feeds, np.random.default_rng(zlib.crc32(name.encode())), sizing
    ):
        try:
            got = session.run(varied)
            # Beside 1e10, a last bit of another value can be most of the result.
            wanted = judge.run(varied) if judge and not label.startswith(str(1e10)) else {}
        except tw.Error as error:
            if varied is feeds:
                verdict = "guarded", str(error)
            continue
        for key, tensor in wanted.items():
            outcome = compare(got[key].numpy(), tensor.numpy(), 1e-3, 1e-5)
            if outcome.verdict == WRONG:
                return WRONG, f"with {label}: {outcome.detail}"
    return verdict


def _opened(original, feeds, fixed):
    model = onnx.ModelProto.FromString(original.SerializeToString())
    graph = model.graph
    for value in graph.input[1:] if fixed else ():
        graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        graph.input.remove(value)
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for value in graph.input:
        lists_axes = feeds[value.name].ndim == 1 and feeds[value.name].dtype == np.int64
        for dim in (
            () if lists_axes and value is not graph.input[0] else value.type.tensor_type.shape.dim
        ):
            dim.Clear()
    return model


def _variations(feeds, random, sizing):
    yield "the case's inputs", feeds
    for size in sorted({size for array in feeds.values() for size in array.shape}):
        for new in (0, 1):
            cut = {
                name: array[(*(slice(new if n == size else n) for n in array.shape), ...)]
                for name, array in feeds.items()
            }
            yield f"every size {size} cut to {new}", cut
    for name, array in feeds.items():
        for axis in range(array.ndim):
            yield f"{name} empty along {axis}", {**feeds, name: array.take([], axis)}
        kind = array.dtype.kind
        if not array.size or kind not in "fiu":
            continue
        for value in _FLOATS if kind == "f" else _INTEGERS:
            with np.errstate(all="ignore"):
                element = np.array(value).astype(array.dtype)
            if (
                sizing
                and abs(float(element)) > 100
                and (kind == "f" or element > 0)
                and array.size < 9
            ):
                continue
            changed = array.copy()
            changed.flat[random.integers(array.size)] = element
            yield f"{value} in {name}", {**feeds, name: changed}
