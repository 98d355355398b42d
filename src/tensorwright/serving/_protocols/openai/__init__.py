"""OpenAI's API, over HTTP: `embeddings`, `completions` of a chat or a text, and `transcriptions`.

`POST /v1/embeddings` takes `{"model": "m", "input": ["A cat."]}`, and answers with a vector for
each text under `data`. Any model fits that takes a vector of texts and gives a matrix of floats.
"""
