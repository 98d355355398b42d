import numpy as np
import pytest

from tensorwright._compiler.llvm import jit
from tests.support.fused import older_processors


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(
    params=[
        pytest.param(None, id="host"),
        *(
            pytest.param(older, id=older.name, marks=pytest.mark.slow)
            for older in older_processors()
        ),
    ]
)
def every_processor(request, monkeypatch):
    """Run the test on this processor's instructions, and on each older set."""
    if request.param is not None:
        monkeypatch.setattr(jit, "host", lambda: request.param)
