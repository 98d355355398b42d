import pyarrow.fs
import pytest

from tests.support.object_store import MINIO, object_store


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    if not MINIO.exists():
        pytest.skip("MinIO is installed with micromamba, which is not here")
    with object_store(tmp_path_factory.mktemp("store")):
        yield pyarrow.fs.FileSystem.from_uri("s3://bucket")[0]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
