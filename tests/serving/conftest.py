import pytest

from tests.support.models import DIGITS
from tests.support.serving import Gate, serving


@pytest.fixture(scope="module")
def digits():
    with serving(DIGITS, signature_name="scores", max_message_bytes=2**20) as server:
        yield server


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()
