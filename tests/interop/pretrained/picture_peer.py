"""Saves tiny random picture models, and answers for them and for real ones with transformers."""

import io

import torch
import transformers
from PIL import Image
from transformers.image_utils import load_image

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)


def opened(files):
    return [load_image(Image.open(io.BytesIO(data))) for data in files]


@torch.no_grad()
def save_model(folder, kind, settings, processor, options):
    """Every weight and statistic is random, so that one that is dropped shows."""
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model = model(model.config_class(**settings))
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            weight += torch.rand_like(weight) if "_var" in name else torch.randn_like(weight) * 0.2
    model.save_pretrained(folder)
    if processor:
        getattr(transformers, f"{processor}ImageProcessorPil")(**options).save_pretrained(folder)


def pixels(source, files):
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    return [processor(x, return_tensors="np").pixel_values for x in opened(files)]


@torch.no_grad()
def from_pictures(source, kind, output, files):
    model = getattr(transformers, kind).from_pretrained(source)
    call = getattr(model, "get_image_features", model)
    rows = [call(pixel_values=torch.from_numpy(x))[output] for x in pixels(source, files)]
    return torch.cat(rows).flatten(1).numpy()


@torch.no_grad()
def from_texts(source, kind, output, texts):
    """Padded and cut as the pipeline for zero-shot classification does it."""
    model = getattr(transformers, kind).from_pretrained(source)
    tokens = transformers.AutoTokenizer.from_pretrained(source)(
        texts, padding="max_length" if "Siglip" in kind else True, truncation=True
    )
    call = getattr(model, "get_text_features", model)
    return call(**tokens.convert_to_tensors("pt"))[output].numpy()
