import logging
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

for variable in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[variable] = "1"

# A background job starts with Ctrl-C ignored, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the user's tuning cache out of the tests, and the tests out of it."""
    os.environ["TENSORWRIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def default_log_level():
    """Some helpers quieten the library's logger, which must not outlast their test."""
    yield
    logging.getLogger("tensorwright").setLevel(logging.NOTSET)
