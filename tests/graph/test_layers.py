"""Convolution, pooling, images, ranges and vocabularies."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import tensorwright as tw
from tests.support.oracle import (
    ELEMENTS,
    FLOATS,
    REALS,
    SHORT_FLOATS,
    Plain,
    assert_refuses_the_rest,
    assert_same,
    cases,
    check,
)

PADDING = [(1, 0), (1, 1)]


def windows(x, size, fill, stride=2):
    x = np.pad(x, [(0, 0), (0, 0), *PADDING], constant_values=fill)
    return sliding_window_view(x, size, axis=(2, 3))[:, :, ::stride, ::stride]


@pytest.mark.parametrize("dtype", SHORT_FLOATS)
def test_conv(dtype):
    def ours(x, w, b):
        return tw.nn.conv(x, w, b, stride=2, padding=PADDING, dilation=(1, 2), groups=2)

    def reference(x, w, b):
        patches = windows(x, (2, 3), 0)[..., ::2]
        halves = [
            np.einsum("nchwij,ocij->nohw", patches[:, g : g + 2], w[g : g + 2]) for g in (0, 2)
        ]
        return np.concatenate(halves, 1) + b[:, None, None]

    operands = (dtype, ["n", 4, "h", "w"]), (dtype, [4, 2, 2, 2]), (dtype, [4])
    check(ours, reference, *operands, ulps=16, tame=True, least=1)


@pytest.mark.parametrize("dtype", SHORT_FLOATS)
def test_pooling(dtype):
    image = (dtype, ["n", 2, "h", "w"])
    check(
        lambda x: tw.nn.max_pool(x, 2, padding=PADDING),
        lambda x: windows(x, (2, 2), -np.inf).max((4, 5)),
        image,
        least=1,
    )
    check(
        lambda x: tw.nn.average_pool(x, (2, 3), stride=1, padding=PADDING),
        lambda x: np.nanmean(windows(x, (2, 3), np.nan, 1), (4, 5)),
        image,
        least=1,
        ulps=8,
        tame=True,
    )


def test_zero_padding_is_not_merged_into_a_pool():
    def ours(x):
        padded = [tw.pad(x + at, [(0, 0), (0, 0), *PADDING]) for at in (0, 1)]
        return tw.nn.max_pool(padded[0], 2), tw.nn.average_pool(padded[1], 2)

    def reference(x):
        return windows(x, (2, 2), 0).max((4, 5)), windows(x + 1, (2, 2), 0).mean((4, 5))

    check(
        ours,
        reference,
        (tw.Float32, [1, 1, "h", "w"]),
        valid=np.negative,
        tame=True,
        least=1,
        ulps=8,
        floor=1e-6,
    )


def test_layers_refuse_other_types():
    for layer in (
        lambda x: tw.nn.conv(x, x),
        lambda x: tw.nn.max_pool(x, 1),
        lambda x: tw.image.resize(x, (2, 2)),
    ):
        assert_refuses_the_rest(layer, SHORT_FLOATS, [1, 1, 2, 2])


def pillow(x, size, method):
    planes = [Image.fromarray(x[..., c]).resize(size[::-1], method) for c in range(x.shape[-1])]
    return np.stack(planes, -1)


@pytest.mark.parametrize("dtype", SHORT_FLOATS)
@pytest.mark.parametrize(
    ("method", "theirs"), [("linear", Image.BILINEAR), ("cubic", Image.BICUBIC)]
)
def test_resize_matches_pillow(dtype, method, theirs):
    sizes = [(3, 7), (1, 1), (9, 1)]

    def ours(x):
        batch = tw.moveaxis(x, -1, 0)[None]
        first = tw.image.resize(batch, sizes[0], method=method, axes=(2, 3))
        return [
            tw.moveaxis(first[0], 0, -1),
            *(tw.image.resize(x, size, method=method) for size in sizes[1:]),
        ]

    check(
        ours,
        lambda x: [pillow(x, size, theirs) for size in sizes],
        (dtype, ["h", "w", 3]),
        least=1,
        tame=True,
        ulps=16,
        floor=1e-5,
    )


@pytest.mark.parametrize(("name", "dtype"), cases({"nearest": (ELEMENTS,)}))
def test_resize_to_the_nearest(name, dtype):
    def reference(x):
        places = np.arange(x.shape[0] * x.shape[1], dtype="f").reshape(*x.shape[:2], 1)
        return x.reshape(-1, 2)[pillow(places, (2, 8), Image.NEAREST)[..., 0].astype(int)]

    check(
        lambda x: tw.image.resize(x, (2, 8), method="nearest"),
        reference,
        (dtype, ["h", "w", 2]),
        least=1,
    )


def test_resize_without_antialias_samples():
    x, size = tw.placeholder(tw.Float32, [1, 8, 1]), tw.placeholder(tw.Int64, [2])
    y = tw.image.resize(x, size, antialias=False)
    feeds = {x: np.arange(8, dtype="f").reshape(1, 8, 1) ** 2, size: [1, 2]}
    assert tw.evaluate(y, feeds).data.tolist() == [2.5, 30.5]
    with pytest.raises(tw.RunError, match="1 or more"):
        tw.evaluate(y, {**feeds, size: [0, 2]})


@pytest.mark.parametrize(("name", "dtype"), cases({"center_crop": (ELEMENTS,)}))
def test_center_crop(name, dtype):
    def reference(x):
        top, left = (x.shape[0] - 2) // 2, (x.shape[1] - 1) // 2
        return x[top : top + 2, left : left + 1]

    check(lambda x: tw.image.center_crop(x, (2, 1)), reference, (dtype, ["h", "w", 2]), least=2)


def test_a_crop_larger_than_the_image_is_refused():
    with pytest.raises(tw.InputError, match="smaller than the crop"):
        tw.image.center_crop(tw.placeholder(tw.UInt8, [2, 2, 3]), (3, 2))
    x = tw.placeholder(tw.UInt8, ["h", "w", 1])
    assert tw.image.center_crop(x, (3, 2)).shape == (3, 2, 1)
    with pytest.raises(tw.RunError, match="smaller than the crop"):
        tw.evaluate(tw.image.center_crop(x, (3, 2)), {x: np.zeros((2, 2, 1), np.uint8)})


def suppressed(boxes, scores):
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, kept = (high - low).prod(1), []
    for at in np.argsort(-scores, stable=True):
        shared = (np.minimum(high[at], high[kept]) - np.maximum(low[at], low[kept])).clip(0).prod(1)
        if scores[at] > 0.5 and not (shared / (areas[at] + areas[kept] - shared) > 0.0703125).any():
            kept.append(at)
    return np.array(kept, np.int64), np.array(kept[:2], np.int64)


@pytest.mark.parametrize("dtype", SHORT_FLOATS)
def test_non_max_suppression(dtype):
    def ours(boxes, scores):
        limits = {"iou_threshold": 0.0703125, "score_threshold": 0.5}
        return [
            tw.image.non_max_suppression(boxes, scores, max_boxes=n, **limits) for n in (None, 2)
        ]

    check(ours, suppressed, (dtype, ["n", 4]), (dtype, ["n"]), tame=True)


@pytest.mark.parametrize("dtype", REALS)
def test_arange(dtype):
    def ranges(xp, n):
        arguments = [(n,), (2, n), (n, 0, -2), (1, 3 * n, n + 1), (5,), (9, 2, -3)]
        return [xp.arange(*given, dtype=dtype if xp is tw else dtype.numpy) for given in arguments]

    check(lambda x: ranges(tw, tw.shape(x)[0]), lambda x: ranges(np, len(x)), (tw.Int8, ["n"]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_linspace(dtype):
    def spaces(xp, x, start, stop):
        return [xp.linspace(start, stop, xp.shape(x)[0], endpoint=end) for end in (True, False)]

    operands = (tw.Int8, ["n"]), (dtype, []), (dtype, [])
    check(
        lambda *a: spaces(tw, *a),
        lambda *a: spaces(np, *a),
        *operands,
        tame=True,
        ulps=4,
        floor=1e-7,
    )


def test_ranges_of_host_numbers():
    assert_same(tw.evaluate(tw.arange(1, 2, 0.3)).numpy(), np.arange(1, 2, 0.3).astype("f"))
    assert tw.evaluate(tw.arange(2**62, 2**62 + 3)).tolist() == [2**62, 2**62 + 1, 2**62 + 2]
    assert tw.evaluate(tw.linspace(0, 1, 3)) == tw.tensor([0, 0.5, 1])
    with pytest.raises(tw.InputError, match="out of range"):
        tw.arange(300, dtype=tw.UInt8)
    with pytest.raises(tw.DTypeError):
        tw.arange(0.5, dtype=tw.Int32)


def test_lookup():
    vocabulary = ["cat", "", "é"]
    words, ids = tw.placeholder(tw.String, [2, "n"]), tw.placeholder(tw.UInt64, ["m"])
    outputs = {
        "ids": tw.lookup(words, vocabulary, default=-1),
        "words": tw.lookup(ids, vocabulary, default="?"),
    }
    found = Plain(tw.Model.from_outputs(outputs))([["é", "dog"], ["", "cat"]], [2, 3, 2**64 - 1, 0])
    assert [x.tolist() for x in found] == [[[2, -1], [1, 0]], ["é", "?", "?", "cat"]]
    assert tw.evaluate(tw.lookup(tw.lookup(tw.constant("é"), vocabulary), vocabulary)).item() == "é"
    for x, unknown in [(words, [["cat"], ["dog"]]), (ids, [2**64 - 1])]:
        with pytest.raises(tw.RunError, match="not in the vocabulary"):
            tw.evaluate(tw.lookup(x, vocabulary), {x: unknown})
    with pytest.raises(tw.InputError, match="twice"):
        tw.lookup(words, ["a", "a"])
