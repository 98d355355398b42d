"""Objects are read by the layout of the one before them, which must never change a value."""

import json

import numpy as np
import pytest
import xgboost

from tensorwright._base.errors import DecodeError
from tensorwright._sources.trees import ubjson
from tests.trees.frames import customers

ARRAYS = {b"U": ">u1", b"l": ">i4", b"L": ">i8", b"d": ">f4"}


def sample(random, depth=3):
    """A value and its bytes. With few keys, neighbours often begin alike and then part."""

    def length(count):
        return b"L" + count.to_bytes(8) if random.random() < 0.9 else b"I" + count.to_bytes(2)

    count, kind = int(random.integers(4)), random.integers(5 if depth else 2)
    if kind == 0:
        text = "é" * int(random.choice([0, 1, 127, 128]))
        return text, b"S" + length(2 * len(text)) + text.encode()
    if kind == 1:
        marker = [*ARRAYS][random.integers(len(ARRAYS))]
        items = random.integers(200, size=count).astype(ARRAYS[marker])
        return items.tolist(), b"[$" + marker + b"#" + length(count) + items.tobytes()
    pairs = [sample(random, depth - 1) for _ in range(count)]
    values, parts = [value for value, _ in pairs], [data for _, data in pairs]
    if kind == 2:
        whole = b"".join(parts)
        return values, b"[#" + length(count) + whole if count % 2 else b"[" + whole + b"]"
    keys = ["a", "ab", "b", "c"][random.random() < 0.2 :][:count]
    members = (length(len(key)) + key.encode() + x for key, x in zip(keys, parts, strict=True))
    return dict(zip(keys, values, strict=True)), b"{" + b"".join(members) + b"}"


def plain(document):
    """As JSON, with each number that is not whole as its float32."""
    text = json.dumps(document, default=np.ndarray.tolist)
    return json.loads(text, parse_float=np.float32)


def test_objects_that_differ_from_their_neighbours():
    random = np.random.default_rng(0)
    values, parts = zip(*(sample(random) for _ in range(1500)), strict=True)
    assert plain(ubjson.parse(b"[" + b"".join(parts) + b"]")) == list(values)


def test_a_document_cut_anywhere_is_refused():
    member = b"{L" + (1).to_bytes(8) + b"a[$l#L" + (2).to_bytes(8) + bytes(8)
    text = b"L" + (1).to_bytes(8) + b"bSL" + (2).to_bytes(8) + b"hi}"
    data = b"[" + (member + text) * 2 + b"]"
    assert plain(ubjson.parse(data)) == [{"a": [0, 0], "b": "hi"}] * 2
    for size in range(len(data)):
        with pytest.raises(DecodeError):
            ubjson.parse(data[:size])


def test_it_holds_what_xgboosts_json_does():
    trained = xgboost.XGBRegressor(n_estimators=6, max_depth=2, enable_categorical=True, n_jobs=1)
    frame, target = customers(0)
    saved = trained.fit(frame[["city", "spent"]], target).get_booster().save_raw
    assert plain(ubjson.parse(bytes(saved("ubj")))) == plain(json.loads(saved("json")))
