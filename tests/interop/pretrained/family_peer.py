"""Saves tiny random checkpoints, and answers for them with transformers, a row at a time."""

import functools
import json
from pathlib import Path

import sentence_transformers as st
import tokenizers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

CORPUS = [
    "The plot wanders, but the cast holds it together. A quiet film! Loud: 3,500 people's Café.",
    "She flew from Paris to New York on Friday, and met the director of the museum there.",
]
SPECIAL = {
    "WordPiece": ["[PAD]", "<pad>", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<s>", "</s>", "<mask>"],
    "Unigram": ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[PAD]", "[UNK]", "[CLS]", "[SEP]"],
    "BPE": ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<bos>", "<eos>", "<|endoftext|>"],
}
HEADS = {
    "embedding": transformers.AutoModel,
    "classification": transformers.AutoModelForSequenceClassification,
    "entities": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
    "sparse-embedding": transformers.AutoModelForMaskedLM,
}
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)


@functools.cache
def _vocabulary(kind):
    """A `tokenizer.json` whose own steps are not those of any of transformers' classes."""
    model = kind.removeprefix("Byte")
    tokenizer = tokenizers.Tokenizer(getattr(tokenizers.models, model)())
    steps, options = tokenizers.pre_tokenizers, {}
    tokenizer.pre_tokenizer = {"WordPiece": steps.Whitespace, "ByteBPE": steps.ByteLevel}.get(
        kind, steps.Metaspace
    )()
    if kind == "ByteBPE":
        options["initial_alphabet"] = steps.ByteLevel.alphabet()
    trainer = getattr(tokenizers.trainers, f"{model.replace('BPE', 'Bpe')}Trainer")(
        vocab_size=320 if kind == "ByteBPE" else 130,
        special_tokens=SPECIAL[model],
        show_progress=False,
        **options,
    )
    tokenizer.train_from_iterator([*CORPUS, *map(str.lower, CORPUS)], trainer)
    if model == "BPE":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
        )
    return tokenizer.to_str()


def save_tokenizer(folder, kind, settings):
    Path(folder, "tokenizer.json").write_text(_vocabulary(kind))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))


def tokenize(folder, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [dict(tokenizer([list(row) if len(row) > 1 else row[0]])) for row in rows]


@torch.no_grad()
def save_model(folder, family, task, settings, dtype="float32", shard="1GB"):
    """Every weight is random, so that a norm or a bias that is dropped shows."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    if family == "distilbert":
        sizes = {"hidden_size": 32, "hidden_dim": 48, "num_attention_heads": 4}
    usual = {"num_hidden_layers": 2, "vocab_size": 330, "max_position_embeddings": 200}
    config = transformers.AutoConfig.for_model(family, **sizes | usual | settings)
    model = HEADS[task].from_config(config)
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.2
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)


@torch.no_grad()
def forward(source, task, rows):
    """The hidden states, or the head's logits, for each text or pair."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = HEADS[task].from_pretrained(source, dtype=torch.float32)
    results = [model(**tokenizer([row], return_tensors="pt")) for row in rows]
    if task == "question-answering":
        return [torch.stack([x.start_logits[0], x.end_logits[0]], -1).numpy() for x in results]
    return [(x.last_hidden_state if task == "embedding" else x.logits)[0].numpy() for x in results]


def entities(source, texts, stride):
    pipeline = transformers.pipeline(
        "ner", source, device="cpu", aggregation_strategy="first", stride=stride
    )
    keys = ("start", "end", "entity_group", "score")
    return [[tuple(entity[key] for key in keys) for entity in pipeline(text)] for text in texts]


def sparse(source, texts, pooling=None):
    """With `pooling`, the library first saves a model that has those settings beside `source`."""
    model = st.SparseEncoder(source, device="cpu")
    if pooling:
        model[1] = type(model[1])(**pooling)
        model.save(f"{source}/saved", create_model_card=False)
    return model.encode(texts, convert_to_sparse_tensor=False).numpy()


def prompted(source, texts, prompts, methods):
    """Saves a model whose pooling leaves prompts out, and embeds under each name and under none."""
    parts = [modules.Transformer(source), modules.Pooling(32, methods, include_prompt=False)]
    options = {"prompts": prompts, "default_prompt_name": next(iter(prompts))}
    model = st.SentenceTransformer(modules=parts, device="cpu", **options)
    model.save(f"{source}/saved", create_model_card=False)
    return {name: model.encode(texts, prompt_name=name) for name in (None, *prompts)}
