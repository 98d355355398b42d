"""URLs as people write them. tests/interop/batch tries them on a real store."""

from pathlib import Path

import pytest

from tensorwright.batch._urls import Url
from tests.support.batch import batch, identity, refusal, score, write

X = identity("int64[n]")


@pytest.mark.parametrize(
    ("text", "label", "escaped"),
    [
        ("s3://b/a #1?x=100%.csv", None, "s3://b/a%20%231%3Fx%3D100%25.csv"),
        ("s3://b/icon@2x%20.png", None, "s3://b/icon%402x%2520.png"),
        ("s3://id:p/w+d@b/k@1", "s3://b/k@1", "s3://id:p%2Fw%2Bd@b/k%401"),
        ("s3://id:p@w#d@b/k", "s3://b/k", "s3://id:p%40w%23d@b/k"),
        ("s3://b/k?.csv?region=eu", "s3://b/k?.csv", "s3://b/k%3F.csv?region=eu"),
        ("hdfs://host:8020/a@b", None, "hdfs://host:8020/a%40b"),
    ],
)
def test_parts(text, label, escaped):
    url = Url.parse(text)
    assert (url.label, url.for_arrow()) == (label or text, escaped)


def test_a_file_url_with_or_without_escapes():
    path = Path(write("my files/#1 100%.csv", "x\n1\n")).absolute()
    assert score(X, path.as_uri()) == score(X, f"file://{path}") == {"y": [1]}
    assert batch(X, path, "-o", path.with_name("out.csv").as_uri()).status == 0
    assert path.with_name("out.csv").exists()


@pytest.mark.parametrize("url", ["odd://me:hunter/2@b/k.csv", "odd:/me:hunter2@b/k.csv"])
def test_no_message_shows_a_password(url):
    source = write("in.csv", "x\n1\n")
    for message in (refusal(X, url), batch(X, source, "-o", url).err):
        assert "/b" in message
        assert "hunter" not in message
