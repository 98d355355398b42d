"""optimum's exporter, and transformers 4, which is the last with a pipeline for questions."""

import shlex
import sys
from unittest import mock

import torch
import transformers
from optimum.commands import optimum_cli

HEADS = {
    "embedding": transformers.AutoModel,
    "classification": transformers.AutoModelForSequenceClassification,
    "entities": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
    "sparse-embedding": transformers.AutoModelForMaskedLM,
}


def answer(source, pairs):
    pipeline = transformers.pipeline("question-answering", source, device="cpu")
    return [pipeline(question=question, context=text) for question, text in pairs]


def save_electra(folder, task, vocabulary):
    """A tiny model of a family that has no file of its own here."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "embedding_size": 8, "intermediate_size": 24, "vocab_size": 50}
    config = transformers.ElectraConfig(num_hidden_layers=1, initializer_range=0.5, **sizes)
    HEADS[task].from_config(config).save_pretrained(folder)
    transformers.ElectraTokenizerFast(vocabulary).save_pretrained(folder)


def run_command(line):
    with mock.patch.object(sys, "argv", shlex.split(line)):
        optimum_cli.main()


@torch.no_grad()
def forward(folder, task, row):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*row, return_tensors="pt")
    result = HEADS[task].from_pretrained(folder)(**inputs)
    if task == "question-answering":
        return torch.stack([result.start_logits, result.end_logits], -1).numpy()
    return result[0].numpy()
