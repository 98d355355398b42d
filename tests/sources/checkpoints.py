"""Tiny repositories: seeded checkpoints of each family, and networks that only look words up."""

import json
from pathlib import Path

import numpy as np
import tokenizers
from safetensors.numpy import save_file

import tensorwright as tw
from tests.support.raw_inputs import WORDS, write_json

FAMILIES = json.loads(Path(__file__).with_name("families.json").read_text())
"""For each, its settings, its weights' shapes, and transformers' mean states for `SENTENCES`."""
SENTENCES = ["a quiet film.", "loud films! " * 5]


def write_tokenizer(folder):
    tokenizer = tokenizers.BertWordPieceTokenizer({word: at for at, word in enumerate(WORDS)})
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        cls_token="[CLS]",
        unk_token="[UNK]",
    )


def weights_of(family):
    random = np.random.RandomState(0)  # Unlike the newer generators, it will never change.
    shapes = FAMILIES[family]["shapes"]
    return {name: random.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}


def checkpoint(folder, family):
    write_json(folder / "config.json", **FAMILIES[family]["config"])
    write_tokenizer(folder)
    save_file(weights_of(family), folder / "model.safetensors", {"format": "pt"})
    return folder


def lookup_repository(folder, head, by_word, labels=(), **config):
    """Each token's logits are `by_word[token]`, or else its `""`. A row's are their mean."""
    table = np.float32([by_word.get(word, by_word[""]) for word in WORDS])
    ids, mask = (tw.placeholder(tw.Int64, ["n", "t"], x) for x in ("input_ids", "attention_mask"))
    is_real = mask.cast(tw.Float32)[..., None]
    logits = tw.take(tw.constant(table), ids, axis=0) * is_real
    outputs = {
        "Model": {"last_hidden_state": logits},
        "ForSequenceClassification": {"logits": tw.sum(logits, axis=1) / tw.sum(is_real, axis=1)},
        "ForQuestionAnswering": {"start_logits": logits[..., 0], "end_logits": logits[..., -1]},
    }
    config |= {"id2label": dict(enumerate(labels))} if labels else {}
    write_json(
        folder / "config.json",
        model_type="lookup",
        architectures=[f"Lookup{head}"],
        max_position_embeddings=16,
        **config,
    )
    write_tokenizer(folder)
    tw.Model.from_outputs(outputs.get(head, {"logits": logits})).save(folder / "model.onnx")
    return folder
