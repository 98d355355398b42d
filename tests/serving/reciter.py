"""A tiny Llama whose next token depends on its last alone, so that its text is known."""

import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models

from tests.support.raw_inputs import write_json

TOKENS = [*string.ascii_lowercase, "<end>", "0", "1", "?"]
WIDTH = 32


def reciter(folder):
    """After a letter it recites the alphabet and ends. After 0 it says 1 and 0 for ever."""
    write_json(
        folder / "config.json",
        architectures=["LlamaForCausalLM"],
        model_type="llama",
        vocab_size=len(TOKENS),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=500_000,
        eos_token_id=TOKENS.index("<end>"),
    )
    write_json(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        chat_template="{% for message in messages %}<end>{{ message.content }}{% endfor %}",
    )
    tokenizer = Tokenizer(models.BPE({x: at for at, x in enumerate(TOKENS)}, [], unk_token="?"))
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    embeddings = np.eye(len(TOKENS), WIDTH)
    following = np.roll(embeddings, 1, axis=0)
    following[-3], following[-1] = embeddings[-2], 0
    weights = {"model.embed_tokens": embeddings, "lm_head": following, "model.norm": np.ones(WIDTH)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        weights[f"model.layers.0.{name}"] = np.ones(WIDTH)
    for part, names in {"self_attn": "qkvo", "mlp": ("gate", "up", "down")}.items():
        weights |= {f"model.layers.0.{part}.{x}_proj": np.zeros((WIDTH, WIDTH)) for x in names}
    arrays = {f"{name}.weight": np.float32(x) for name, x in weights.items()}
    save_file(arrays, folder / "model.safetensors")
    return folder
