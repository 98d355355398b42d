"""Convolutional networks on `"auto"`, untuned, beside ONNX Runtime and OpenVINO at float32.

    python -m benchmarks.convolutions [NAME...]

With names, only those rows are measured again. `piper`, `share`, `memory` and `labels` are
names too.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import RESULTS, Row, interleave, peak_megabytes, save, save_table

ROOT = Path(__file__).parents[1]
PICTURE = (3, 224, 224)
NETWORKS = {
    "resnet18": ("ResNet-18", PICTURE, ("float32", "int16", "int8")),
    "resnet50": ("ResNet-50", PICTURE, ("float32", "int16", "int8")),
    "mobilenet": ("MobileNetV3", PICTURE, ("float32",)),
    "efficientnet": ("EfficientNet-B0", PICTURE, ("float32",)),
    "convnext": ("ConvNeXt-T", PICTURE, ("float32",)),
    "regnet": ("RegNetY-1.6GF", PICTURE, ("float32",)),
    "detector": ("A detector at 640 pixels", (3, 640, 640), ("float32", "int16")),
    "wav2vec2": ("wav2vec2-base on 10 s", (160_000,), ("float32",)),
}
TOLERANCES = {"float32": 1e-4, "int16": 3e-2, "int8": 0.3}
OPERATIONS = {"resnet18": 3.63e9, "resnet50": 8.18e9}
SECONDS_IN_A_ROUND = 0.12


def exported(name):
    path = ROOT / ".exports" / "convnets" / f"{name}.onnx"
    if not path.exists():
        python = subprocess.check_output([ROOT / "scripts/environment.sh", "exporters"], text=True)
        subprocess.run([python.strip(), ROOT / "scripts/export_convnets.py", name], check=True)
    return path


def sample(name):
    return np.random.default_rng(0).standard_normal((1, *NETWORKS[name][1]), np.float32)


def rows_of(case, seconds, engines, count=1):
    faster = min(engines, key=seconds.get)
    for way in [way for way in seconds if way not in engines]:
        yield Row(f"{case}, {way}", faster, seconds[way] / count, seconds[faster] / count)


def in_streams(streams, feeds, count):
    """An engine's best way through many pictures: a single-threaded stream for each core."""
    with ThreadPoolExecutor(len(streams)) as pool:
        list(pool.map(lambda run: [run(feeds) for _ in range(count // len(streams))], streams))


def race(name):
    import tensorwright as tw
    from benchmarks import peers

    makers = {"ONNX Runtime": peers.on_onnxruntime, "OpenVINO": peers.on_openvino}
    if name == "piper":
        from tests.support import hub

        title, precisions = "A Piper voice on 60 phonemes", ["float32"]
        path, feeds = hub.download(hub.PIPER), hub.piper_request()
    else:
        (title, _, precisions), path, feeds = NETWORKS[name], exported(name), {"x": sample(name)}
    with ExitStack() as stack:
        sessions = {x: stack.enter_context(tw.Session(path, precision=x)) for x in precisions}
        ways = {engine: partial(make(path), feeds) for engine, make in makers.items()}
        wanted = ways["ONNX Runtime"]()
        for precision, session in sessions.items():
            [got] = session.run(feeds).values()
            assert abs(got.numpy() - wanted).max() <= TOLERANCES[precision] * abs(wanted).max()
            ways[precision] = partial(session.run, feeds)
        [once] = interleave({"": ways["float32"]}, 1).values()
        calls = max(round(SECONDS_IN_A_ROUND / once), 1)
        yield from rows_of(f"{title}, one call", interleave(ways, 7, calls, 0.08), makers)
        if name == "piper":
            return
        count, ways = 2 * calls * peers.THREADS, {}
        for engine, make in makers.items():
            streams = [make(path, 1) for _ in range(peers.THREADS)]
            streams[0](feeds)  # OpenVINO deadlocks if its first two calls come at once.
            ways[engine] = partial(in_streams, streams, feeds, count)
        for precision, session in sessions.items():
            ways[precision] = lambda x=session: list(x.map([{"x": feeds["x"][0]}] * count))
        yield from rows_of(f"{title}, `map`", interleave(ways, 3, pause=0.05), makers, count)


def crops(count):
    """Seeded crops of scikit-learn's two photographs, as ResNet-50 takes them."""
    from sklearn.datasets import load_sample_images

    random, photos = (
        np.random.default_rng(0),
        list(map(Image.fromarray, load_sample_images().images)),
    )
    for at in range(count):
        photo, side = photos[at % len(photos)], random.integers(150, 428)
        left, top = (random.integers(size - side + 1) for size in photo.size)
        crop = np.asarray(photo.resize(PICTURE[1:], box=(left, top, left + side, top + side)))
        scaled = (crop / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        yield {"x": scaled.transpose(2, 0, 1).astype(np.float32)}


def labels(count=1000):
    import tensorwright as tw

    found = {}
    for precision in NETWORKS["resnet50"][2]:
        with tw.Session(exported("resnet50"), precision=precision) as session:
            found[precision] = np.array([np.argmax(row["y"]) for row in session.map(crops(count))])
    wanted = found.pop("float32")
    kept = [f"{np.mean(x == wanted):.1%}" for x in found.values()]
    line = [f"ResNet-50: labels kept, of {count:,}", *kept]
    save_table("convolutions-labels", [["Measure", *found], line])
    return []


def share():
    """Winograd's method does fewer operations than are counted here, so the share may pass 1."""
    import tensorwright as tw
    from benchmarks.networks import peak_rate, save_rates

    (at_peak, operations), rates = peak_rate(), {}
    for name, work in OPERATIONS.items():
        with tw.Session(exported(name)) as session:
            ways = {"ours": partial(session.run, {"x": sample(name)}), "peak": at_peak}
            ours, peak = interleave(ways, 5, 3).values()
        rates[f"{NETWORKS[name][0]}, one call"] = work / ours, operations / peak
    save_rates("convolutions-peak", rates)
    return []


def memory():
    for name in ("resnet50", "detector"):
        command = [sys.executable, "-m", "benchmarks.convolutions", "--peak", name]
        ours, theirs = (float(subprocess.check_output([*command, x])) for x in ("ours", "theirs"))
        yield Row(f"{NETWORKS[name][0]}, peak memory", "ONNX Runtime", ours, theirs, "MB")


def peak(name, whose):
    if whose == "ours":
        import tensorwright as tw

        run = tw.Session(exported(name)).run
    else:
        import onnxruntime

        run = partial(onnxruntime.InferenceSession(exported(name)).run, None)
    for _ in range(3):
        run({"x": sample(name)})
    return peak_megabytes()


def main(names=()):
    stored = RESULTS / "convolutions.json"
    rows = {
        x["case"]: Row(**x)
        for x in (json.loads(stored.read_text()) if names and stored.exists() else ())
    }
    for name in names or [*NETWORKS, "piper", "share", "memory", "labels"]:
        measure = {"labels": labels, "memory": memory, "share": share}.get(
            name, partial(race, name)
        )
        rows |= {row.case: row for row in measure()}
    save("convolutions", list(rows.values()))


if __name__ == "__main__":
    print(peak(*sys.argv[2:])) if sys.argv[1:2] == ["--peak"] else main(sys.argv[1:])
