"""LangChain and LlamaIndex retrieve and rerank through one server, on loopback."""

from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tests.serving.reciter import reciter
from tests.support.peers import peer
from tests.support.raw_inputs import reranker, text_repository
from tests.support.serving import serving

TEXTS = ["a loud film", "quiet quiet", "quiet"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return text_repository(tmp_path_factory.mktemp("embed"))


@pytest.fixture(scope="module")
def call(folder, tmp_path_factory):
    sources = {"embed": folder, "rerank": reranker(tmp_path_factory.mktemp("rerank"))}
    sources["chat"] = reciter(tmp_path_factory.mktemp("chat"))
    with (
        serving(sources, name=None, token="secret") as server,
        peer("frameworks", Path(__file__).with_name("frameworks.py")) as frameworks,
    ):
        yield lambda name, *arguments: frameworks(name, server.http, "secret", *arguments)


@pytest.mark.parametrize("options", [{}, {"dimensions": 6}])
@pytest.mark.parametrize("framework", ["langchain", "llama_index"])
def test_retrieval(call, folder, framework, options):
    vectors, nearest, best = call(framework, TEXTS, TEXTS[0], options)
    with tw.Session(folder) as session:
        wanted = session.run({"text": TEXTS})["embedding"].numpy()[:, : options.get("dimensions")]
    np.testing.assert_allclose(vectors, wanted / np.linalg.norm(wanted, axis=1)[:, None], atol=1e-5)
    assert nearest == TEXTS[0]
    assert [(text, round(score, 2)) for text, score in best] == [(TEXTS[1], 0.5), (TEXTS[2], 0.27)]


def test_generation(call):
    assert call("langchain_generation", "t") == ("uvwxyz",) * 3
