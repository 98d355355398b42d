"""Convolutions and pools."""

import math

import numpy as np

from tests.engines.sweeps.cases import Case, Redraw, Undefined, wide

AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def window_attributes(draw, schema, rank, **more):
    strides, dilations = [draw.ints(rank, 1, 3)], [draw.ints(rank, 1, 3)]
    attributes = draw.attributes(schema, strides=strides, dilations=dilations, **more)
    if draw.chance():
        attributes["auto_pad"] = draw.one(*AUTO_PADS)
    elif draw.chance(0.8):
        attributes["pads"] = draw.ints(2 * rank, 0, draw.one(1, 1, 2))
    return attributes


def _axes(attributes, kernel):
    """For each axis: the kernel's size, the stride, the dilation and the two explicit pads."""
    rank = len(kernel)
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * rank)
    return zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)


def _halves(total, auto_pad):
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _windows(sizes, kernel, attributes):
    """For each axis, each window's positions in the input, and where the padding ends."""
    auto_pad, found = attributes.get("auto_pad", "NOTSET"), []
    for size, (k, stride, dilation, before, after) in zip(
        sizes, _axes(attributes, kernel), strict=True
    ):
        extent = (k - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = math.ceil(size / stride)
            before, after = _halves(max((count - 1) * stride + extent - size, 0), auto_pad)
        elif attributes.get("ceil_mode") and auto_pad == "NOTSET":
            count = math.ceil((size + before + after - extent) / stride + 1)
            if (count - 1) * stride >= size + before:
                count -= 1
        else:
            count = math.floor((size + before + after - extent) / stride + 1)
        if count < 0:
            raise Undefined
        starts = [out * stride - before for out in range(count)]
        found.append(([range(at, at + extent, dilation) for at in starts], size + after))
    return found


def _taps(windows, place):
    """Each position in the kernel, with the position in the input that it reads."""
    chosen = [axis[at] for (axis, _), at in zip(windows, place, strict=True)]
    for tap in np.ndindex(*map(len, chosen)):
        yield tap, tuple(window[at] for window, at in zip(chosen, tap, strict=True))


def _inside(position, sizes):
    return all(0 <= at < size for at, size in zip(position, sizes, strict=True))


def convolved(x, w, bias, attributes):
    windows = _windows(x.shape[2:], w.shape[2:], attributes)
    if not all(axis for axis, _ in windows):
        raise Undefined
    y = np.zeros((len(x), len(w), *(len(axis) for axis, _ in windows)))
    filters, channels = len(w) // attributes.get("group", 1), w.shape[1]
    for place in np.ndindex(*y.shape[2:]):
        for tap, source in _taps(windows, place):
            for m in range(len(w)) if _inside(source, x.shape[2:]) else ():
                group = slice(m // filters * channels, (m // filters + 1) * channels)
                y[:, m, *place] += x[:, group, *source] @ w[m, :, *tap]
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def _convolution(draw, operator, largest, **more):
    opset, schema = draw.version(operator, 7)
    dtype, rank, group = draw.float_type(schema), draw.one(1, 1, 2, 2, 3), draw.one(1, 1, 2, 3)
    kernel, (channels, filters) = draw.ints(rank, 1, 3), draw.ints(2, 1, 2)
    attributes = window_attributes(draw, schema, rank, kernel_shape=[kernel], **more)
    if group > 1:
        attributes["group"] = group
    x = draw.floats([draw.one(1, 2), group * channels, *draw.ints(rank, 1, largest - rank)], dtype)
    leading = [group * filters, channels] if operator == "Conv" else [group * channels, filters]
    bias = draw.floats([group * filters], dtype) if draw.chance() else None
    return opset, [x, draw.floats([*leading, *kernel], dtype), bias], attributes


def conv(draw):
    opset, inputs, attributes = _convolution(draw, "Conv", 9)
    return Case(
        "Conv", opset, inputs, attributes, lambda: [convolved(*map(wide, inputs), attributes)]
    )


def conv_transpose(draw):
    opset, inputs, attributes = _convolution(draw, "ConvTranspose", 6)
    x, w, bias = map(wide, inputs)
    axes, auto_pad = list(_axes(attributes, w.shape[2:])), attributes.get("auto_pad", "NOTSET")
    extra = [0] * len(axes)
    if draw.chance():
        extra = attributes["output_padding"] = [draw.one(*range(axis[1])) for axis in axes]
    full = [
        stride * (size - 1) + more + (k - 1) * dilation + 1
        for size, more, (k, stride, dilation, _, _) in zip(x.shape[2:], extra, axes, strict=True)
    ]
    pads = [axis[3:] for axis in axes]
    if auto_pad != "VALID" and draw.chance(0.3):
        attributes["output_shape"] = [max(size - draw.one(0, 1, 2, 3), 1) for size in full]
        totals = np.subtract(full, attributes["output_shape"])
        pads = [_halves(total, auto_pad) for total in totals]
    elif auto_pad.startswith("SAME"):
        totals = np.subtract(full, np.multiply(x.shape[2:], [axis[1] for axis in axes]))
        # Where the kernel is shorter than the stride, the output is made longer at its end.
        pads = [_halves(total, auto_pad) if total > 0 else (0, total) for total in totals]

    def oracle():
        sizes = [size - sum(pair) for size, pair in zip(full, pads, strict=True)]
        if min(sizes) < 1:
            raise Redraw
        filters, channels = w.shape[1], len(w) // attributes.get("group", 1)
        y = np.zeros((len(x), filters * attributes.get("group", 1), *sizes))
        for source in np.ndindex(*x.shape[2:]):
            for tap in np.ndindex(*w.shape[2:]):
                place = [
                    at * axis[1] + step * axis[2] - pair[0]
                    for at, step, axis, pair in zip(source, tap, axes, pads, strict=True)
                ]
                for c in range(len(w)) if _inside(place, sizes) else ():
                    group = slice(c // channels * filters, (c // channels + 1) * filters)
                    y[:, group, *place] += np.outer(x[:, c, *source], w[c, :, *tap])
        return [y if bias is None else y + bias.reshape(-1, *[1] * len(sizes))]

    return Case("ConvTranspose", opset, inputs, attributes, oracle)


def pool(draw):
    operator = draw.one("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    opset, schema = draw.version(operator, 7)
    rank = draw.one(1, 1, 2, 2, 3)
    flags = dict.fromkeys(("ceil_mode", "count_include_pad", "storage_order"), (1,))
    attributes = window_attributes(draw, schema, rank, p=(1, 2, 3), **flags)
    kernel = attributes["kernel_shape"] = draw.ints(rank, draw.one(1, 2, 2), 3)
    sizes = draw.ints(rank, 1, 10 - 2 * rank + draw.one(0, 1))
    x = draw.floats([*draw.ints(2, 1, 2), *sizes], draw.float_type(schema))
    outputs = draw.one(1, len(schema.outputs))

    def oracle():
        windows, p = _windows(sizes, kernel, attributes), attributes.get("p", 2)
        y = np.zeros((*x.shape[:2], *(len(axis) for axis, _ in windows)))
        indices = np.zeros(y.shape, np.int64)
        for n, c, *place in np.ndindex(*y.shape):
            read = [source for _, source in _taps(windows, place)]
            real = [source for source in read if _inside(source, sizes)]
            values = [float(x[n, c, *source]) for source in real]
            if operator == "LpPool":
                y[n, c, *place] = sum(abs(value) ** p for value in values) ** (1 / p)
            elif attributes.get("count_include_pad"):
                count = sum(all(np.less(at, [end for _, end in windows])) for at in read)
                is_dilated = max(attributes.get("dilations", [1])) > 1
                y[n, c, *place] = sum(values) / (len(read) if is_dilated else count)
            elif not values:
                raise Undefined
            elif operator == "AveragePool":
                y[n, c, *place] = sum(values) / len(values)
            else:
                y[n, c, *place] = max(values)
                order = "F" if attributes.get("storage_order") else "C"
                within = np.ravel_multi_index(real[np.argmax(values)], sizes, order=order)
                indices[n, c, *place] = (n * x.shape[1] + c) * math.prod(sizes) + within
        return [y, indices][:outputs]

    return Case(operator, opset, [x], attributes, oracle, outputs=outputs)


def global_pool(draw):
    operator = draw.one("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
    opset, schema = draw.version(operator, 7)
    attributes = draw.attributes(schema, p=(1, 2, 3))
    x = draw.floats(draw.ints(draw.one(3, 4, 5), 1, 3), draw.float_type(schema))
    over, p = {"axis": tuple(range(2, x.ndim)), "keepdims": True}, attributes.get("p", 2)
    answers = {
        "GlobalMaxPool": wide(x).max(**over),
        "GlobalAveragePool": wide(x).mean(**over),
        "GlobalLpPool": (abs(wide(x)) ** p).sum(**over) ** (1 / p),
    }
    return Case(operator, opset, [x], attributes, lambda: [answers[operator]])


def unpool(draw):
    opset, schema = draw.version("MaxUnpool", 9)
    rank = draw.one(1, 2, 3)
    kernel = draw.ints(rank, 2, 3)
    pads = draw.ints(2 * rank, 0, 1)
    attributes = draw.attributes(schema, strides=[draw.ints(rank, 1, 3)], pads=[pads])
    attributes["kernel_shape"] = kernel
    x = draw.floats([*draw.ints(2, 1, 2), *draw.ints(rank, 2, 3)], draw.float_type(schema))
    sizes = [
        (size - 1) * stride + k - before - after
        for size, (k, stride, _, before, after) in zip(
            x.shape[2:], _axes(attributes, kernel), strict=True
        )
    ]
    y = np.zeros((*x.shape[:2], *sizes))
    if y.size < x.size:
        raise Redraw
    indices = np.argsort(draw.floats([y.size], float))[: x.size].reshape(x.shape)
    y.flat[indices.ravel()] = wide(x).ravel()
    return Case("MaxUnpool", opset, [x, indices], attributes, lambda: [y])
