"""Export models with PyTorch's two exporters and optimum, for the tests and the benchmarks.

    $(scripts/environment.sh exporters) scripts/export_models.py tiny
    $(scripts/environment.sh exporters) scripts/export_models.py real [NAME...]

`tiny` rewrites `tests/fixtures/exports`, from random weights. `real` writes whichever of the hub's
models `.exports` lacks.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import onnx
import torch
import transformers
from onnxruntime.transformers.optimizer import optimize_model
from optimum.exporters.onnx import main_export, onnx_export_from_model

ROOT = Path(__file__).parents[1]
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REAL = {
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "distilbert": (SST2, "text-classification"),
    "distilbert-dynamo": (SST2, None),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "dinov2": ("facebook/dinov2-small", "feature-extraction"),
    "resnet": ("microsoft/resnet-50", "image-classification"),
    "bert": ("google-bert/bert-base-uncased", "feature-extraction"),
    "roberta": ("FacebookAI/roberta-base", "feature-extraction"),
    "t5": ("google-t5/t5-small", "text2text-generation-with-past"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "feature-extraction"),
    "modernbert": ("answerdotai/ModernBERT-base", "feature-extraction"),
    "deberta": (None, "feature-extraction"),
    "smollm": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
}
DEBERTA_V3_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "position_biased_input": False,
}
ENCODER = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "initializer_range": 0.3,
}
TEXT = {**ENCODER, "vocab_size": 50, "max_position_embeddings": 40}


def with_dynamo(model: torch.nn.Module, path: Path, **options: object) -> None:
    """Export a text model with `torch.export`, with open batch and length."""
    inputs = {"input_ids": torch.randint(3, 40, (2, 7)), "attention_mask": torch.ones(2, 7).long()}
    inputs["attention_mask"][1, 4:] = 0
    sizes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    program = torch.onnx.export(model, (), kwargs=inputs, dynamic_shapes=sizes, **options)
    program.save(path, external_data=False)


def real(names: list[str]) -> None:
    for name in names or REAL:
        (source, task), folder = REAL[name], ROOT / ".exports" / name
        if folder.exists():
            continue
        folder.parent.mkdir(exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        if source is None:  # Only its speed is measured, so random weights do.
            torch.manual_seed(0)
            model = transformers.DebertaV2Model(transformers.DebertaV2Config(**DEBERTA_V3_BASE))
            onnx_export_from_model(model.eval(), partial, task=task, do_validation=False)
        elif task:
            main_export(source, partial, task, do_validation=False, library_name="transformers")
        else:
            model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
            with_dynamo(model.eval(), partial / "model.onnx", output_names=["logits"])
        partial.rename(folder)


def tiny_models() -> dict[str, tuple[transformers.PreTrainedModel, str]]:
    """Each architecture, with the task that optimum exports it for."""
    t = transformers
    distilled = t.DistilBertConfig(**TEXT, hidden_dim=40)
    llama = t.LlamaConfig(**{**TEXT, "num_attention_heads": 6}, num_key_value_heads=2)
    t5 = t.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    dinov2 = t.Dinov2Config(**ENCODER, image_size=16, patch_size=4, mlp_ratio=2)
    t5.decoder_start_token_id = 0
    return {
        "bert": (t.BertModel(t.BertConfig(**TEXT)), "feature-extraction"),
        "roberta": (t.RobertaModel(t.RobertaConfig(**TEXT)), "feature-extraction"),
        "mpnet": (t.MPNetModel(t.MPNetConfig(**TEXT)), "feature-extraction"),
        "distilbert": (t.DistilBertForSequenceClassification(distilled), "text-classification"),
        "gpt2": (t.GPT2LMHeadModel(t.GPT2Config(**TEXT, n_inner=40)), "text-generation-with-past"),
        "llama": (t.LlamaForCausalLM(llama), "text-generation-with-past"),
        "t5": (t.T5ForConditionalGeneration(t5), "text2text-generation-with-past"),
        "dinov2": (t.Dinov2Model(dinov2), "feature-extraction"),
        "resnet": (t.ResNetForImageClassification(resnet), "image-classification"),
    }


def tiny() -> None:
    torch.manual_seed(0)
    folder, models = ROOT / "tests/fixtures/exports", tiny_models()
    folder.mkdir(exist_ok=True)
    for name, (model, task) in models.items():
        for parameter in model.eval().parameters():  # Zero biases and unit scales hide faults.
            if parameter.ndim == 1:
                parameter.data += torch.randn_like(parameter) / 10
        with tempfile.TemporaryDirectory() as scratch:
            if name == "dinov2":  # optimum reads its picture size from a saved preprocessor.
                transformers.BitImageProcessor(crop_size=16).save_pretrained(scratch)
                model.config._name_or_path = scratch
            onnx_export_from_model(model, scratch, task=task, do_validation=False)
            files = {"model": name, "encoder_model": f"{name}-encoder"}
            for source, target in {**files, "decoder_model_merged": f"{name}-merged"}.items():
                if (written := Path(scratch, f"{source}.onnx")).exists():
                    (folder / f"{target}.onnx").write_bytes(written.read_bytes())
    for name, opset in (("distilbert", 18), ("bert", 23), ("llama", 23)):
        model = models[name][0]
        model.config.use_cache = False
        with_dynamo(model, folder / f"{name}-dynamo.onnx", opset_version=opset)
    fused = optimize_model(str(folder / "bert.onnx"), "bert", 2, 24, opt_level=0)
    onnx.save(fused.model, folder / "bert-fused.onnx")
    for path in folder.glob("*.onnx"):
        drop_source_paths(path)


def drop_source_paths(path: Path) -> None:
    """The exporters note stack traces, which name this machine's folders."""
    model = onnx.load(path)
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(model, path)


if __name__ == "__main__":
    tiny() if sys.argv[1] == "tiny" else real(sys.argv[2:])
