"""Pad, Split, the sequence operators and StringNormalizer."""

import math
from itertools import accumulate, pairwise

import numpy as np

from tests.engines.sweeps.cases import Case, Redraw, Undefined, wide


def _padded_from(at, size, mode):
    """The element that position `at` repeats, or `None` for the constant."""
    if 0 <= at < size:
        return at
    if mode == "constant":
        return None
    if mode == "wrap":
        return at % size
    while mode == "reflect" and size > 1 and not 0 <= at < size:
        at = -at if at < 0 else 2 * (size - 1) - at
    return min(max(at, 0), size - 1)


def pad(draw):
    opset, schema = draw.version("Pad", 7)
    x = draw.floats(draw.ints(draw.one(1, 2, 3, 4), 1, 4), draw.float_type(schema))
    mode = draw.one("constant", "reflect", "edge", "wrap" if opset >= 19 else "reflect")
    named = opset >= 18 and draw.chance()
    axes = [a for a in range(x.ndim) if not named or draw.chance(0.7)]
    axes = axes[:: draw.one(1, -1)] if named else axes
    if not axes:
        raise Redraw
    low, high = draw.one(0, 0, -1), draw.one(1, 2, 5)
    pads = [amount if draw.chance(0.7) else 0 for amount in draw.ints(2 * len(axes), low, high)]
    value = 1.5 if draw.chance() else None

    def oracle():
        y = wide(x)
        for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
            rows = list(np.moveaxis(y, axis, 0))
            rows = rows[max(-before, 0) : max(len(rows) + min(after, 0), 0)]
            if not rows:
                raise Redraw
            positions = range(-max(before, 0), len(rows) + max(after, 0))
            sources = [_padded_from(at, len(rows), mode) for at in positions]
            filler = np.full_like(rows[0], value or 0)
            y = np.stack([filler if at is None else rows[at] for at in sources], axis)
        return [y]

    if opset < 11:
        attributes = {"mode": mode, "pads": pads, "value": value or 0.0}
        return Case("Pad", opset, [x], attributes, oracle)
    listed = np.int64([axis - draw.one(0, x.ndim) for axis in axes]) if named else None
    inputs = [x, np.int64(pads), value and np.array(value, x.dtype), listed]
    return Case("Pad", opset, inputs, {"mode": mode}, oracle)


def _cut(x, axis, lengths):
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise Undefined
    return [wide(x).take(range(*ends), axis) for ends in pairwise([0, *accumulate(lengths)])]


def split(draw):
    opset, schema = draw.version("Split", 7)
    shape, parts = draw.ints(draw.one(1, 2, 3), 1, 8), draw.one(1, 2, 3, 4)
    attributes = draw.attributes(schema, axis=range(0 if opset < 11 else -len(shape), len(shape)))
    axis, given = attributes.get("axis", 0), None
    if draw.chance():
        lengths = draw.ints(parts, 0, 3)
        shape[axis] = max(sum(lengths), 1) + draw.one(0, 0, 0, 0, 1)
        if opset < 13:
            attributes["split"] = lengths
        else:
            given = np.int64(lengths)
    elif opset >= 18:
        attributes["num_outputs"], each = parts, math.ceil(shape[axis] / parts)
        lengths = [each] * (parts - 1) + [shape[axis] - each * (parts - 1)]
    else:
        lengths = [shape[axis] // parts] * parts
    x = draw.floats(shape, draw.float_type(schema))
    return Case(
        "Split", opset, [x, given], attributes, lambda: _cut(x, axis, lengths), outputs=parts
    )


def _split_to_sequence(draw):
    opset, schema = draw.version("SplitToSequence", 11)
    x = draw.floats(draw.ints(draw.one(1, 2, 3), 1, 5), draw.float_type(schema))
    attributes = draw.attributes(schema, axis=range(-x.ndim, x.ndim), keepdims=[0, 0, 1])
    axis, each = attributes.get("axis", 0), draw.one(1, 2, 3)
    size = x.shape[axis]
    chunks = [min(each, size - start) for start in range(0, size, each)]
    given, lengths = draw.one(
        (None, [1] * size), (np.array(each), chunks), (np.int64(chunks[::-1]), chunks[::-1])
    )
    parts = _cut(x, axis, lengths)
    if given is None and attributes.get("keepdims") == 0:
        parts = [part.squeeze(axis) for part in parts]
    return Case("SplitToSequence", opset, [x, given], attributes, lambda: [parts])


def sequence(draw):
    operator = draw.one(
        *("SequenceInsert", "SequenceAt", "SequenceErase", "SequenceLength"),
        *("ConcatFromSequence", "SplitToSequence", "SplitToSequence"),
    )
    if operator == "SplitToSequence":
        return _split_to_sequence(draw)
    opset, dtype = draw.one(11, 21), draw.one("float16", "float32", "float64")
    shape, count = draw.ints(draw.one(1, 2), 1, 3), draw.one(1, 2, 3)
    tensors, new = [draw.floats(shape, dtype) for _ in range(count)], draw.floats(shape, dtype)
    if operator == "SequenceLength":
        return Case(operator, opset, [tensors], {}, lambda: [np.array(count)])
    if operator == "ConcatFromSequence":
        stacks = draw.one(0, 1)
        axis = draw.one(*range(-len(shape) - stacks, len(shape) + stacks))
        y = (np.stack if stacks else np.concatenate)(tensors, axis)
        return Case(operator, opset, [tensors], {"axis": axis, "new_axis": stacks}, lambda: [y])
    last = count if operator == "SequenceInsert" else count - 1
    at = draw.one(*range(-count - 1, last + 2))
    position = np.array(at, draw.one("int32", "int64"))
    if operator != "SequenceAt" and draw.chance(0.2):
        at, position = last, None

    def oracle():
        if not -count <= at <= last:
            raise Undefined
        before, after = tensors[:at], tensors[at:]
        if operator == "SequenceAt":
            return [after[0]]
        return [[*before, new, *after] if operator == "SequenceInsert" else before + after[1:]]

    inputs = [tensors, new, position] if operator == "SequenceInsert" else [tensors, position]
    return Case(operator, opset, inputs, {}, oracle)


# Each character changes case by itself: no final sigma, and no "SS" for a sharp s.
_WORDS = {
    "": ("", ""),
    "The": ("the", "THE"),
    "the": ("the", "THE"),
    "the Café": ("the café", "THE CAFÉ"),
    "AÑO": ("año", "AÑO"),
    "Щит": ("щит", "ЩИТ"),
    "ΔΩΣ": ("δωσ", "ΔΩΣ"),
    "Straße": ("straße", "STRAßE"),
    " 東京 ": (" 東京 ", " 東京 "),
}


def string_normalizer(draw):
    schema = draw.version("StringNormalizer", 10)[1]
    words = [draw.one(*_WORDS) for _ in range(draw.one(1, 2, 5))]
    attributes = draw.attributes(
        schema,
        is_case_sensitive=[0, 1],
        stopwords=[["the"], ["THE", "año", "Щит"]],
        locale=["en_US", "en_US.UTF-8", "de_DE.UTF-8"],
    )
    action = attributes["case_change_action"] = draw.one("LOWER", "UPPER", "NONE")
    stopwords = attributes.get("stopwords", [])
    if attributes.get("is_case_sensitive"):
        kept = [word for word in words if word not in stopwords]
    else:
        kept = [word for word in words if _WORDS[word][0] not in map(str.lower, stopwords)]
    if action != "NONE":
        kept = [_WORDS[word][0 if action == "LOWER" else 1] for word in kept]
    shape = draw.one((-1,), (1, -1))
    x, y = (np.array(side, object).reshape(shape) for side in (words, kept or [""]))
    return Case(schema.name, draw.one(10, 21), [x], attributes, lambda: [y])
