"""Answers pickled calls on standard input with sentence-transformers or transformers."""

import sentence_transformers as st
import torch
import transformers
from sentence_transformers.sentence_transformer import modules


def embed(source, texts):
    return st.SentenceTransformer(source, device="cpu").encode(texts)


def rerank(source, pairs):
    return st.CrossEncoder(source, device="cpu").predict(pairs)


def classify(source, task, texts):
    rows = transformers.pipeline(task, source, device="cpu")(texts, top_k=None, truncation=True)
    return [[(entry["label"], entry["score"]) for entry in row] for row in rows]


@torch.no_grad()
def hidden_states(source, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source)
    rows = (tokenizer(text, truncation=True, return_tensors="pt") for text in texts)
    return [model(**row).last_hidden_state[0].numpy() for row in rows]


def save_tiny(folder, tokenizer_source):
    """A random model with every module and pooling method, saved by the library itself."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.RobertaConfig(num_hidden_layers=1, initializer_range=0.3, **sizes)
    transformers.RobertaModel(config).save_pretrained(f"{folder}/base")
    transformers.AutoTokenizer.from_pretrained(tokenizer_source).save_pretrained(f"{folder}/base")
    parts = [
        modules.Transformer(f"{folder}/base", max_seq_length=20, do_lower_case=True),
        modules.Pooling(32, modules.Pooling.POOLING_MODES),
        modules.Dense(32 * 6, 16),
        modules.LayerNorm(16),
        modules.Dense(16, 8, bias=False, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    prompts = {"prompts": {"query": "Query: "}, "default_prompt_name": "query"}
    st.SentenceTransformer(modules=parts, device="cpu", **prompts).save(f"{folder}/model")
