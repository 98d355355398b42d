"""Saves tiny random ResNets with timm, and answers for them and for real ones."""

import io

import timm
import torch
from PIL import Image, ImageOps


@torch.no_grad()
def save_model(folder, name, arguments, preparation, labels):
    torch.manual_seed(0)
    model = timm.create_model(name, pretrained_cfg_overlay=preparation, **arguments)
    for key, weight in model.state_dict().items():
        if weight.ndim == 1:
            weight += torch.rand_like(weight) if "_var" in key else torch.randn_like(weight) * 0.2
    stated = {"label_names": labels}
    timm.models.save_for_hf(model, folder, stated, arguments, safe_serialization=True)


@torch.no_grad()
def answers(source, files):
    """The logits and the embeddings, as timm's model cards get them."""
    model = timm.create_model(source, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    upright = (ImageOps.exif_transpose(Image.open(io.BytesIO(data))) for data in files)
    features = model.forward_features(torch.stack([transform(x.convert("RGB")) for x in upright]))
    return model.forward_head(features).numpy(), model.forward_head(features, True).numpy()
