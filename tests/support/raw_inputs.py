"""Awkward texts and pictures, and tiny repositories that take them."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from sklearn.datasets import load_sample_image

import tensorwright as tw
from tests.support.models import DIGITS

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "a",
    "quiet",
    "film",
    "loud",
    "!",
    ".",
    "##s",
]
TEXTS = [
    "A quiet film.",
    "",
    "  \t padded \r\n",
    "Ünïcödé Mu\u0308nchen ﬁn İstanbul ß",
    "漢字と🙂 emoji \u200b\u00a0 مرحبا",
    "nul \x00 and [SEP] </s> <pad> [PAD] inside",
    "x" * 300,
    "The plot wanders, but the cast holds it together. " * 400,
    "漢字" * 4000,
]


def saved(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def photo(name="flower.jpg"):
    return Image.fromarray(load_sample_image(name))


def turned(picture, format):
    """The picture as a camera on its side saves it."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(picture.transpose(Image.Transpose.ROTATE_90), format, exif=exif)


def pictures():
    """Files as people have them, by name."""
    flower, china = photo(), photo("china.jpg")
    clear = flower.convert("RGBA")
    clear.putalpha(Image.radial_gradient("L").resize(flower.size))
    return {
        "plain.jpg": saved(flower, "JPEG"),
        "progressive.jpg": saved(china, "JPEG", progressive=True),
        "turned.jpg": turned(china, "JPEG"),
        "cmyk.jpg": saved(flower.convert("CMYK"), "JPEG"),
        "grey.png": saved(china.convert("L"), "PNG"),
        "alpha.png": saved(clear, "PNG"),
        "palette.gif": saved(flower.quantize(64), "GIF"),
        "lossy.webp": saved(china, "WEBP"),
        "plain.tiff": saved(flower, "TIFF"),
        "thin.bmp": saved(china.crop((0, 100, 640, 131)), "BMP"),
        "small.png": saved(flower.resize((37, 53)), "PNG"),
    }


def write_json(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def update_json(path, **changes):
    write_json(path, **(json.loads(path.read_text()) if path.exists() else {}) | changes)


def text_repository(folder, task="embedding"):
    """A tiny model from optimum, as a folder with the files of an older repository."""
    kind = "bert" if task == "embedding" else "distilbert"
    config = {"architectures": ["BertModel"]}
    if task == "classification":
        labels = {"0": "bad", "1": "good"}
        config = {"architectures": ["DistilBertForSequenceClassification"], "id2label": labels}
    write_json(folder / "config.json", model_type=kind, max_position_embeddings=40, **config)
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    shutil.copy(EXPORTS / f"{kind}.onnx", folder / "model.onnx")
    if task == "embedding":
        kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        modules = [
            {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        write_json(folder / "1_Pooling" / "config.json", pooling_mode_mean_tokens=True)
    return folder


def picture_repository(folder):
    """A tiny ResNet from optimum, with two classes."""
    write_json(
        folder / "config.json",
        model_type="resnet",
        architectures=["ResNetForImageClassification"],
        id2label={"0": "cat", "1": "dog"},
    )
    write_json(
        folder / "preprocessor_config.json",
        image_processor_type="ConvNextImageProcessor",
        size={"shortest_edge": 28},
    )
    shutil.copy(EXPORTS / "resnet.onnx", folder / "model.onnx")
    return folder


def pixels_of(picture):
    return np.asarray(picture.convert("RGB"))


def reranker(folder):
    """A tiny cross-encoder whose score is a logit."""
    tokenizer = tw.text.Tokenizer(text_repository(folder))
    query, text = (tw.placeholder(tw.String, ["n"], name) for name in ("query", "text"))
    tokens = tokenizer(query, text)
    quiet = (tokens["input_ids"] == WORDS.index("quiet")).cast(tw.Float32)
    proto = onnx.load_from_string(
        tw.Model.from_outputs({"logits": tw.sum(quiet, axis=1) - 2}).to_bytes()
    )
    proto.graph.node.append(onnx.helper.make_node("Identity", ["logits"], ["score"]))
    proto.graph.output[0].name = "score"
    return tw.load(proto)


def text_models(folder):
    """A folder to serve, with the models `embed`, `rerank`, `pictures` and `digits`."""
    models = folder / "models"
    models.mkdir()
    tw.load(text_repository(folder / "embed")).save(models / "embed.onnx")
    reranker(folder / "rerank").save(models / "rerank.onnx")
    tw.load(picture_repository(folder / "pictures")).save(models / "pictures.onnx")
    shutil.copy(DIGITS, models)
    return models
