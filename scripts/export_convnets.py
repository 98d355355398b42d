"""Export the convolutional networks that `benchmarks/convolutions.py` measures, into `.exports`.

    $(scripts/environment.sh exporters) scripts/export_convnets.py [NAME...]

ResNet-50 and wav2vec2 are trained. The others have random weights, with the statistics of their
batch normalisations taken from random pictures so that values keep a usual size.
"""

import os
import sys
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1")

import torch
import transformers as t
from torch import nn

FOLDER = Path(__file__).parents[1] / ".exports" / "convnets"


def unit(inputs, outputs, window=1, stride=1, activation=nn.SiLU, groups=1):
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=None), activation())


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gate(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


def inverted(inputs, wide, outputs, window, stride, activation, gate=None):
    """The block of MobileNets and EfficientNets."""
    layers = [unit(inputs, wide, activation=activation)] if wide != inputs else []
    layers.append(unit(wide, wide, window, stride, activation, groups=wide))
    if gate:
        narrow, first, last = gate
        layers.append(Gate(nn.Conv2d(wide, narrow, 1), first(), nn.Conv2d(narrow, wide, 1), last()))
    layers.append(unit(wide, outputs, activation=nn.Identity))
    return (Residual if (stride, inputs) == (1, outputs) else nn.Sequential)(*layers)


def mobilenet_v3():
    blocks = [
        (16, 16, 3, 1, 0), (64, 24, 3, 2, 0), (72, 24, 3, 1, 0), (72, 40, 5, 2, 24),
        (120, 40, 5, 1, 32), (120, 40, 5, 1, 32), (240, 80, 3, 2, 0), (200, 80, 3, 1, 0),
        (184, 80, 3, 1, 0), (184, 80, 3, 1, 0), (480, 112, 3, 1, 120), (672, 112, 3, 1, 168),
        (672, 160, 5, 2, 168), (960, 160, 5, 1, 240), (960, 160, 5, 1, 240),
    ]  # fmt: skip
    layers, inputs = [unit(3, 16, 3, 2, nn.Hardswish)], 16
    for at, (wide, outputs, window, stride, narrow) in enumerate(blocks):
        gate, activation = (narrow, nn.ReLU, nn.Hardsigmoid), nn.Hardswish if at > 5 else nn.ReLU
        layers.append(inverted(inputs, wide, outputs, window, stride, activation, narrow and gate))
        inputs = outputs
    layers += [unit(160, 960, activation=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000))


def efficientnet_b0():
    stages = [
        (1, 16, 3, 1, 1), (6, 24, 3, 2, 2), (6, 40, 5, 2, 2), (6, 80, 3, 2, 3),
        (6, 112, 5, 1, 3), (6, 192, 5, 2, 4), (6, 320, 3, 1, 1),
    ]  # fmt: skip
    layers, inputs = [unit(3, 32, 3, 2)], 32
    for factor, outputs, window, first_stride, count in stages:
        for stride in [first_stride] + [1] * (count - 1):
            gate = (inputs // 4, nn.SiLU, nn.Sigmoid)
            layers.append(inverted(inputs, inputs * factor, outputs, window, stride, nn.SiLU, gate))
            inputs = outputs
    layers += [unit(320, 1280), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(1280, 1000))


class Partial(nn.Module):
    """A detector's block: half of the channels pass through pairs of 3x3 layers."""

    def __init__(self, inputs, outputs, count=1, block=nn.Sequential):
        super().__init__()
        half = outputs // 2
        self.first, self.last = unit(inputs, outputs), unit((2 + count) * half, outputs)
        pairs = (block(unit(half, half, 3), unit(half, half, 3)) for _ in range(count))
        self.pairs = nn.ModuleList(pairs)

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for pair in self.pairs:
            parts.append(pair(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """Of the shape of YOLOv8s: a backbone, a feature pyramid, and heads at three scales."""

    def __init__(self):
        super().__init__()

        def stage(width, count):
            return nn.Sequential(
                unit(width // 2, width, 3, 2), Partial(width, width, count, Residual)
            )

        def head(inputs, width, outputs):
            layers = unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1)
            return nn.Sequential(*layers)

        self.fine = nn.Sequential(unit(3, 32, 3, 2), stage(64, 1), stage(128, 2))
        self.middle, self.coarse = stage(256, 2), nn.Sequential(stage(512, 1), unit(512, 256))
        self.pool, self.pooled = nn.MaxPool2d(5, 1, 2), unit(1024, 512)
        self.up = nn.Upsample(scale_factor=2)
        widths = ((768, 256), (384, 128), (384, 256), (768, 512))
        self.mix = nn.ModuleList(Partial(*pair) for pair in widths)
        self.down = nn.ModuleList(unit(n, n, 3, 2) for n in (128, 256))
        self.boxes = nn.ModuleList(head(n, 64, 64) for n in (128, 256, 512))
        self.classes = nn.ModuleList(head(n, 128, 80) for n in (128, 256, 512))
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x):
        middle = self.middle(fine := self.fine(x))
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(self.pool(pools[-1]))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.mix[0](torch.cat([self.up(coarse), middle], 1))
        fine = self.mix[1](torch.cat([self.up(middle), fine], 1))
        middle = self.mix[2](torch.cat([self.down[0](fine), middle], 1))
        coarse = self.mix[3](torch.cat([self.down[1](middle), coarse], 1))
        scales = zip((fine, middle, coarse), self.boxes, self.classes, strict=True)
        cells = [torch.cat([box(y), kind(y)], 1).flatten(2) for y, box, kind in scales]
        boxes, classes = torch.cat(cells, 2).split([64, 80], 1)
        bins = boxes.view(x.shape[0], 4, 16, boxes.shape[2]).transpose(1, 2).softmax(1)
        return torch.cat([self.expectation(bins)[:, 0], classes.sigmoid()], 1)


def resnet18():
    shape = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    return t.ResNetForImageClassification(t.ResNetConfig(**shape, num_labels=1000))


RANDOM = {
    "resnet18": resnet18,
    "mobilenet": mobilenet_v3,
    "efficientnet": efficientnet_b0,
    "convnext": lambda: t.ConvNextForImageClassification(
        t.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    ),
    "regnet": lambda: t.RegNetForImageClassification(
        t.RegNetConfig(
            depths=[2, 6, 17, 2], hidden_sizes=[48, 120, 336, 888], groups_width=24, num_labels=1000
        )
    ),
    "detector": Detector,
}
TRAINED = {
    "resnet50": lambda: t.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"),
    "wav2vec2": lambda: t.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
}


def export(name):
    torch.manual_seed(0)
    model = (RANDOM | TRAINED)[name]()
    sample, axes = torch.randn(2, 3, 128, 128), {0: "batch", 2: "height", 3: "width"}
    if name == "wav2vec2":
        sample, axes = torch.randn(1, 8000), {0: "batch", 1: "samples"}
    if name == "detector":
        sample, axes = torch.randn(1, 3, 640, 640), {0: "batch"}
    if name in RANDOM:
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = None
        with torch.no_grad():
            model.train()(sample)
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": axes}}
    torch.onnx.export(model.eval(), (sample,), FOLDER / f"{name}.onnx", dynamo=False, **names)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or RANDOM | TRAINED:
        if not (FOLDER / f"{name}.onnx").exists():
            export(name)
