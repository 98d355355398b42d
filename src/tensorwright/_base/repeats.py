"""Doing the work for each distinct object once, in an array that repeats a few of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SLOT_BITS = 12
_LEAST_OBJECTS = 1000
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


def distinct_objects(objects: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Some of a vector's objects, and the place among those of each element.

    A column of categories holds the same few strings again and again. They are told apart by
    address, in a hash table, which touches no object. Those that collide are simply listed again.
    """
    addresses = np.frombuffer(objects.tobytes(), np.uintp).astype(np.uint64, copy=False)
    slots = ((addresses * _SCRAMBLER) >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    holders = np.full(1 << _SLOT_BITS, -1)
    holders[slots] = np.arange(len(objects))
    is_held = holders >= 0
    holders, places = holders[is_held], (np.cumsum(is_held) - 1)[slots]
    others = np.flatnonzero(addresses[holders][places] != addresses)
    places[others] = len(holders) + np.arange(len(others))
    return objects[np.append(holders, others)], places


def map_distinct(
    function: Callable[[NDArray[Any]], NDArray[Any]], objects: NDArray[Any]
) -> NDArray[Any]:
    """`function`, which maps a vector element by element, on an array of any shape."""
    if objects.size < _LEAST_OBJECTS or not objects.dtype.hasobject:
        return function(objects.ravel()).reshape(objects.shape)
    distinct, places = distinct_objects(objects.ravel())
    return function(distinct).take(places).reshape(objects.shape)
