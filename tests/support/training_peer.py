"""What `tests.support.training` does, in eager PyTorch. It runs in PyTorch's environment."""

import time
from pathlib import Path

import torch
import transformers
from torch.nn.functional import cross_entropy

_trainer = {}


def load(kind, source):
    return getattr(transformers, kind).from_pretrained(source).eval()  # No dropout, as in ONNX.


def text_loss(model, batch):
    ids, mask, labels = (torch.from_numpy(batch[name]) for name in ("ids", "mask", "labels"))
    result = model(input_ids=ids, attention_mask=mask)[0]
    return cross_entropy(result if result.ndim == 2 else result[:, 0, :2], labels)


def input_gradient(kind, source, pixels):
    x = torch.from_numpy(pixels).requires_grad_()
    load(kind, source)(x)[0].sin().sum().backward()
    return x.grad.numpy()


def weight_gradients(kind, source, batch):
    model = load(kind, source)
    text_loss(model, batch).backward()
    return [(w.detach().numpy(), w.grad.numpy()) for w in model.parameters() if w.grad is not None]


def start_fine_tuning(kind, source, rate):
    model = load(kind, source)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.01)
    _trainer.update(loss=lambda batch: text_loss(model, batch), optimizer=optimizer)


def start_dense(weights, rate):
    parameters = [torch.tensor(w, requires_grad=True) for w in weights]

    def loss(batch):
        x = torch.from_numpy(batch["x"])
        for at in range(0, len(parameters), 2):
            x = torch.addmm(parameters[at + 1], x.relu() if at else x, parameters[at])
        return cross_entropy(x, torch.from_numpy(batch["labels"]))

    _trainer.update(loss=loss, optimizer=torch.optim.AdamW(parameters, rate, weight_decay=0.01))


def steps(batches):
    """Each step's loss, and the seconds that they all took."""
    losses, start = [], time.perf_counter()
    for batch in batches:
        _trainer["optimizer"].zero_grad()
        loss = _trainer["loss"](batch)
        loss.backward()
        _trainer["optimizer"].step()
        losses.append(loss.item())
    return losses, time.perf_counter() - start


def use_threads(count):
    torch.set_num_threads(count)


def status():
    return Path("/proc/self/status").read_text()
