"""Answers pickled calls by calling a server with LangChain's and LlamaIndex's own classes."""

import asyncio

from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.postprocessor.cohere_rerank import CohereRerank as LlamaIndexRerank


def langchain(url, token, texts, query, options):
    """The texts' vectors, the text nearest to the query, and the best two after reranking."""
    embeddings = OpenAIEmbeddings(
        model="embed",
        base_url=f"{url}/v1",
        api_key=token,
        check_embedding_ctx_length=False,
        **options,
    )
    store = InMemoryVectorStore.from_documents([*map(Document, texts)], embeddings)
    found = store.similarity_search(query, len(texts))
    reranker = CohereRerank(model="rerank", base_url=url, cohere_api_key=token, top_n=2)
    best = reranker.compress_documents(found, query)
    return (
        asyncio.run(embeddings.aembed_documents(texts)),
        found[0].page_content,
        [(x.page_content, x.metadata["relevance_score"]) for x in best],
    )


def langchain_generation(url, token, text):
    """A chat's reply, the same in pieces, and the text's continuation."""
    place = {"model": "chat", "base_url": f"{url}/v1", "api_key": token}
    chat = ChatOpenAI(**place)
    pieces = [chunk.content for chunk in chat.stream(text)]
    return chat.invoke(text).content, "".join(pieces), OpenAI(**place, temperature=0).invoke(text)


def llama_index(url, token, texts, query, options):
    """What `langchain` gives."""
    embedding = OpenAILikeEmbedding("embed", api_base=f"{url}/v1", api_key=token, **options)
    # Whole nodes need no splitter, which would download a tokenizer.
    nodes = [TextNode(text=text) for text in texts]
    index = VectorStoreIndex(nodes, embed_model=embedding, transformations=[embedding])
    found = index.as_retriever(similarity_top_k=len(texts)).retrieve(query)
    reranker = LlamaIndexRerank(model="rerank", base_url=url, api_key=token, top_n=2)
    best = reranker.postprocess_nodes(found, query_str=query)
    return (
        asyncio.run(embedding.aget_text_embedding_batch(texts)),
        found[0].text,
        [(x.text, x.score) for x in best],
    )
