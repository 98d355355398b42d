"""Cohere's rerank API, in versions 1 and 2, over HTTP.

`POST /v2/rerank` takes `{"model": "m", "query": "...", "documents": ["...", "..."]}`, and answers
with each document's index and score, the best first. Any model fits that takes `query` and `text`
and gives a score for each pair.
"""
