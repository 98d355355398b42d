"""Networks from their checkpoints: one short file for each family, in the library's public ops.

A family subclasses `TextNetwork` or `ImageNetwork` (`network`), reads its `weights` by the names
that transformers gives them, and is listed here under its `model_type`. For any other family,
`exported` gives an ONNX file the same interface.
"""

from tensorwright._sources import timm
from tensorwright._sources.architectures.bert import Bert
from tensorwright._sources.architectures.clip import ClipImage, ClipText
from tensorwright._sources.architectures.deberta import Deberta
from tensorwright._sources.architectures.dinov2 import Dinov2
from tensorwright._sources.architectures.distilbert import DistilBert
from tensorwright._sources.architectures.gemma3 import Gemma3
from tensorwright._sources.architectures.gpt2 import GPT2
from tensorwright._sources.architectures.llama import Llama
from tensorwright._sources.architectures.modernbert import ModernBert
from tensorwright._sources.architectures.mpnet import MPNet
from tensorwright._sources.architectures.network import ImageNetwork, TextNetwork
from tensorwright._sources.architectures.nomic_bert import NomicBert
from tensorwright._sources.architectures.qwen import Qwen2, Qwen3
from tensorwright._sources.architectures.resnet import ResNet, TimmResNet
from tensorwright._sources.architectures.roberta import Roberta
from tensorwright._sources.architectures.siglip import SiglipImage, SiglipText
from tensorwright._sources.architectures.t5 import T5
from tensorwright._sources.architectures.vit import ViT
from tensorwright._sources.architectures.whisper import Whisper
from tensorwright._sources.repository import Settings

TEXT: dict[str, type[TextNetwork]] = {
    "bert": Bert,
    "camembert": Roberta,
    "clip": ClipText,
    "clip_text_model": ClipText,
    "deberta-v2": Deberta,
    "distilbert": DistilBert,
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "llama": Llama,
    "modernbert": ModernBert,
    "mpnet": MPNet,
    "nomic_bert": NomicBert,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "roberta": Roberta,
    "siglip": SiglipText,
    "siglip_text_model": SiglipText,
    "t5": T5,
    "whisper": Whisper,
    "xlm-roberta": Roberta,
}
IMAGE: dict[str, type[ImageNetwork]] = {
    "clip": ClipImage,
    "clip_vision_model": ClipImage,
    "dinov2": Dinov2,
    "resnet": ResNet,
    "siglip": SiglipImage,
    "siglip_vision_model": SiglipImage,
    "timm/resnet": TimmResNet,
    "vit": ViT,
}


def family_of(config: Settings) -> str:
    """The name under which a repository's family would be listed."""
    return timm.family_of(config) if timm.is_timm(config) else str(config.get("model_type"))
