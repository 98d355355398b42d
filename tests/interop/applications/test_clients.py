"""OpenAI's and Cohere's own clients call our server, on loopback."""

import cohere
import numpy as np
import openai
import pytest

import tensorwright as tw
from tests.support.raw_inputs import text_models
from tests.support.serving import serving

DOCUMENTS = ["film", "quiet quiet", "quiet"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return text_models(tmp_path_factory.mktemp("applications"))


@pytest.fixture(scope="module")
def url(models):
    with serving(models, name=None, token="secret") as server:
        yield server.http


def test_openai(url, models):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="secret")
    with tw.Session(models / "embed.onnx") as session:
        expected = session.run({"text": DOCUMENTS})["embedding"].numpy()
    for options in ({}, {"encoding_format": "float"}):
        reply = client.embeddings.create(model="embed", input=DOCUMENTS, **options)
        np.testing.assert_allclose([x.embedding for x in reply.data], expected, atol=1e-5)
        assert reply.usage.prompt_tokens == 10
    assert "embed" in [model.id for model in client.models.list()]
    with pytest.raises(openai.BadRequestError) as caught:
        client.embeddings.create(model="embed", input="a", dimensions=2)
    assert caught.value.param == "dimensions"
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="absent", input="a")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere(url, kind):
    client = kind("secret", base_url=url)
    reply = client.rerank(model="rerank", query="a", documents=DOCUMENTS, top_n=2)
    assert [(x.index, round(x.relevance_score, 2)) for x in reply.results] == [(1, 0.5), (2, 0.27)]
    with pytest.raises(cohere.BadRequestError, match="does not rerank"):
        client.rerank(model="embed", query="a", documents=DOCUMENTS)
