"""Pickles name only public modules."""

import pickle
import pickletools

import pytest

import tensorwright as tw
from tensorwright.serving import Client, Function
from tests.support.serving import free_ports

FIELDS = [tw.Field("x", tw.Int64, ["n"])]
IDENTITY = Function(dict, tw.Signature(FIELDS, FIELDS))


def round_trip(value):
    data = pickle.dumps(value)
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    modules = {word for word in words if word.startswith("tensorwright")}
    assert modules
    assert modules <= {"tensorwright", "tensorwright.serving"}
    return pickle.loads(data)


def test_a_function_pickles_by_public_names():
    assert round_trip(IDENTITY) == IDENTITY


@pytest.mark.parametrize("name", tw.serving.__all__)
def test_each_export_pickles_by_its_public_name(name):
    assert round_trip(getattr(tw.serving, name)) is getattr(tw.serving, name)


def test_a_clients_errors_pickle_as_public_errors(digits):
    nobody = Client(f"http://127.0.0.1:{free_ports(1)[0]}", "m", retries=0)
    for client, kind in ((nobody, tw.RunError), (digits.client("absent"), tw.InputError)):
        with client, pytest.raises(kind) as caught:
            client.run({})
        copy = round_trip(caught.value)
        assert (type(copy), str(copy)) == (kind, str(caught.value))
