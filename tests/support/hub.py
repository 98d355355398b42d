"""Real models from the Hugging Face hub, for tests and benchmarks."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

MINILM = "Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MINILM_QUANTIZED = "Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
MINILM_TOKENIZER = "Xenova/all-MiniLM-L6-v2/tokenizer.json"
PIPER = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download(address):
    """The local path of `owner/repo/path`. Skips the test only if the hub can't be reached."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    owner, repo, path = address.split("/", 2)
    try:
        return hf_hub_download(f"{owner}/{repo}", path)
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub can't be reached: {error}")


def exported(name, file="model.onnx"):
    """The path of one of `scripts/export_models.py`'s real models, which is exported if need be."""
    root = Path(__file__).parents[2]
    if not (root / ".exports" / name).exists():
        python = subprocess.check_output([root / "scripts/environment.sh", "exporters"], text=True)
        subprocess.run(
            [python.strip(), root / "scripts/export_models.py", "real", name], check=True
        )
    return root / ".exports" / name / file


def piper_request(phonemes=60):
    """A sentence's worth of phoneme ids, with the voice's noise at zero so that runs agree."""
    ids = np.random.default_rng(0).integers(1, 60, (1, phonemes))
    lengths, scales = np.array([phonemes]), np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": lengths, "scales": scales}
