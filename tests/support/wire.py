"""Wire vectors, and tensors with every kind of bit pattern."""

import json
from functools import cache
from pathlib import Path

import numpy as np

import tensorwright as tw
from tensorwright._wire import FORMATS

VECTORS = Path(__file__).parent.parent / "wire" / "vectors"


@cache
def vectors(format):
    return [json.loads(line) for line in (VECTORS / f"{format}.jsonl").read_text().splitlines()]


def content(tensor):
    """A tensor as the vectors spell it, so that equality is bit for bit."""
    described = {"dtype": tensor.dtype.name, "shape": list(tensor.shape)}
    if tensor.dtype is tw.String:
        return described | {"strings_hex": [value.hex() for value in tensor.data]}
    if tensor.dtype is tw.Map:
        fields = [{key: content(value) for key, value in m.items()} for m in tensor.data]
        return described | {"fields": fields}
    return described | {"raw_hex": tensor.data.tobytes().hex()}


def stated_content(vector):
    keys = ("dtype", "shape", "raw_hex", "strings_hex", "fields")
    return {key: vector[key] for key in keys if key in vector}


def types_of(format):
    return list(FORMATS[format].type_codes())


def random_tensor(rng, dtype, shape, format="hydrosphere3", depth=2):
    """Random bits, so NaNs with payloads too. Integers have every length of varint."""
    size = int(np.prod(shape, dtype=int))
    if dtype is tw.String:
        return tw.StringTensor.create([rng.bytes(rng.integers(6) ** 3) for _ in range(size)], shape)
    if dtype is tw.Map:
        types = [t for t in types_of(format) if depth or t is not tw.Map]

        def nested():
            chosen = types[rng.integers(len(types))] if rng.random() < 0.8 else types[-1]
            return random_tensor(rng, chosen, rng.integers(3, size=2).tolist(), format, depth - 1)

        maps = [
            {key: nested() for key in ("", "a", "größe")[: rng.integers(4)]} for _ in range(size)
        ]
        return tw.tensor(maps, tw.Map, shape)
    bits = 1 if dtype is tw.Boolean else min(dtype._bits, 8)
    array = rng.integers(2**bits, size=size * dtype.byte_size, dtype=np.uint8).view(dtype.numpy)
    if dtype._kind == "int" and dtype._bits >= 8:
        array = array >> rng.integers(dtype._bits, size=size).astype(dtype.numpy)
    return tw.tensor(array, dtype, shape)
