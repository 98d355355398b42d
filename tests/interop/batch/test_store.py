"""Jobs on a real S3 server. Run by .ci/interop/batch.sh."""

import io
import os
from pathlib import Path

import pyarrow.fs
import pytest

from tensorwright.batch._storage import Location
from tests.support import ray_cluster
from tests.support.batch import batch, identity, write

pytestmark = pytest.mark.skipif(not ray_cluster.is_isolated(), reason=ray_cluster.NO_NAMESPACE)

X = identity("int64[n]")


@pytest.mark.parametrize("key", ["a#1", "a?b=1", "100%", "a%20b", "a b+c", "é@2"])
def test_a_key_is_taken_as_written(store, key):
    with store.open_output_stream(f"bucket/{key}/{key}.csv") as stream:
        stream.write(b"x\n7\n")
    for source in (f"{key}/{key}.csv", key, f"{key}/*.csv"):
        done = batch(X, f"s3://bucket/{source}", "-o", f"s3://bucket/{key}.csv", "--overwrite")
        assert done.status == 0, done.err
        assert store.open_input_file(f"bucket/{key}.csv").read() == b'"y"\n7\n'
    done = batch(X, f"s3://bucket/{key}", "-o", f"s3://bucket/to/{key}/", "--to", "xlsx")
    assert store.get_file_info(f"bucket/to/{key}/part-00000.xlsx").is_file, done.err


def test_no_message_shows_a_password(store):
    source, secret = write("in.csv", "x\n1\n"), os.environ["AWS_SECRET_ACCESS_KEY"]
    done = batch(X, source, "-o", f"s3://tests:{secret}@bucket/signed.csv")
    assert "Wrote s3://bucket/signed.csv" in done.out
    wrong = "s3://tests:hunter/2+x@bucket/signed.csv"
    for arguments in ([wrong, "-o", "out.csv"], [source, "-o", wrong]):
        said = batch(X, *arguments).err
        assert "signed.csv" in said
        assert "hunter" not in said


def test_an_upload_that_is_interrupted_leaves_the_old_object(store):
    class Interrupted(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise KeyboardInterrupt
            return super().read(size)

    place = Location.of("s3://bucket/kept.csv")
    place.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        place._upload(Interrupted(bytes(12 << 20)))
    assert place.read_bytes() == b"old"


@pytest.mark.skipif(
    not os.environ.get("TENSORWRIGHT_TEST_LARGE_UPLOAD"),
    reason="It needs over 5 GiB of disk. Set TENSORWRIGHT_TEST_LARGE_UPLOAD=1.",
)
def test_an_output_over_5_gib(store):
    size = (5 << 30) + 1
    with Path("draft").open("wb") as file:
        file.truncate(size)
    Location.of("s3://bucket/large.csv").replace_with(Path("draft"))
    assert store.get_file_info("bucket/large.csv").size == size
    assert pyarrow.default_memory_pool().max_memory() < 1 << 30
    store.delete_file("bucket/large.csv")
