"""Fused loops beside NumPy, the bare engines, JAX and C.

It needs a C compiler with OpenMP, and moves to an environment with JAX if this one has none.
Name sections to run only those.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np

import tensorwright as tw
from benchmarks.harness import Row, interleave, save
from tensorwright import Complex64, Float32, Int64, Output, UInt8, UInt64
from tensorwright._compiler.llvm import jit
from tensorwright._runtime.cpus import default_threads

ELEMENTS = 1 << 22
THREADS = default_threads()
MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])
IMAGES = ("batch", "height", "width", 3)
random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


# Each formula is written once, for `xp` to be tensorwright, NumPy or JAX.
def chain(xp, x, y):
    b = x * 0.5 + y
    return xp.sqrt(xp.abs(b * b - x)) * y + 0.5


def normalise(xp, pixels):
    return xp.permute_dims((pixels / 255 - MEAN) / DEVIATION, (0, 3, 1, 2))


def bucket(xp, keys):
    h = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> 27)) * np.uint64(0x94D049BB133111EB)
    return (h ^ (h >> 31)) % 1_000_003


def magnitude(xp, a, b):
    return xp.abs(a * b)


def traced_chain(x: Output[Float32], y: Output[Float32]) -> Output[Float32]:
    return chain(tw, x, y)


def traced_normalise(images: Output[UInt8]) -> Output[Float32]:
    return normalise(tw, images.cast(Float32))


def traced_bucket(keys: Output[UInt64]) -> Output[UInt64]:
    return bucket(tw, keys)


def traced_magnitude(a: Output[Complex64], b: Output[Complex64]) -> Output[Float32]:
    return magnitude(tw, a, b)


def normalise_array(xp, images):
    result = normalise(xp, images.astype(np.float32))
    return np.ascontiguousarray(result) if xp is np else result  # NumPy's transpose is only a view.


@dataclass
class Job:
    title: str
    model: tw.Model
    feeds: dict[str, np.ndarray]
    on_arrays: Callable
    c_function: str
    c_sizes: tuple[int, ...] = (ELEMENTS,)


def vectors(function, *names):
    return tw.trace(function, shapes=dict.fromkeys(names, ("n",)))


def four_jobs():
    pair = {"x": floats(ELEMENTS), "y": floats(ELEMENTS)}
    yield Job("8-op float32 chain", vectors(traced_chain, *pair), pair, chain, "chain")
    images = {"images": random.integers(0, 256, (28, 224, 224, 3), np.uint8)}
    model = tw.trace(traced_normalise, shapes={"images": IMAGES})
    yield Job(
        "uint8 NHWC to float32 NCHW", model, images, normalise_array, "normalise", (28, 224**2)
    )
    keys = {"keys": random.integers(0, 1 << 64, ELEMENTS, np.uint64)}
    yield Job("uint64 hash into buckets", vectors(traced_bucket, *keys), keys, bucket, "bucket")
    pair = {name: floats(2 * ELEMENTS).view(np.complex64) for name in "ab"}
    model = vectors(traced_magnitude, *pair)
    yield Job("complex64 product's magnitude", model, pair, magnitude, "magnitude")


def c_library(folder):
    source, library = Path(__file__).with_suffix(".c"), Path(folder) / "fused.so"
    flags = "-O3 -march=native -ffp-contract=off -fno-math-errno -fopenmp -shared -fPIC"
    subprocess.run(["cc", *flags.split(), source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def openvino_compile(core, data):
    options = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    return core.compile_model(core.read_model(data), "CPU", options)


def bare_engines(model, feeds):
    """Each engine by its own fastest route, on the file that `model` saves."""
    import onnxruntime
    import openvino

    feeds = {
        name: array.view(np.float32).reshape(-1, 2) if array.dtype.kind == "c" else array
        for name, array in feeds.items()
    }
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.to_bytes(), options)
    request = openvino_compile(openvino.Core(), model.to_bytes()).create_infer_request()
    return {
        "ONNX Runtime": lambda: session.run(None, feeds)[0],
        "OpenVINO": lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0],
    }


def compared(title, session, feeds, peers, calls=10):
    """Time the session and its peers. A peer whose answer differs is marked."""
    (ours,) = (tensor.numpy().ravel() for tensor in session.run(feeds).values())
    agrees = (
        partial(np.allclose, rtol=1e-4, atol=2e-3) if ours.dtype.kind == "f" else np.array_equal
    )
    right = {name: agrees(np.ravel(way()), ours) for name, way in peers.items()}
    assert next(iter(right.values())), f"{title}: the result differs from the first peer's"
    seconds = interleave({"": partial(session.run, feeds), **peers}, calls=calls, pause=0.05)
    return [
        Row(title, name if right[name] else f"{name} (wrong answer)", seconds[""], seconds[name])
        for name in peers
    ]


def jobs():
    import jax

    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        library = c_library(folder)
    rows = []
    for job in four_jobs():
        arrays = list(job.feeds.values())
        out = np.empty_like(job.on_arrays(np, *arrays))
        addresses = [ctypes.c_void_p(array.ctypes.data) for array in (*arrays, out)]
        c_loop = partial(library[job.c_function], *addresses, *map(ctypes.c_int64, job.c_sizes))
        jitted = partial(jax.jit(partial(job.on_arrays, jax.numpy)), *map(jax.device_put, arrays))
        peers = {
            "NumPy": partial(job.on_arrays, np, *arrays),
            **bare_engines(job.model, job.feeds),
            "JAX": lambda jitted=jitted: jitted().block_until_ready(),
            "C": lambda c_loop=c_loop, out=out: (c_loop(), out)[1],
        }
        with tw.Session(job.model) as session:
            rows += compared(job.title, session, job.feeds, peers)
    return rows


def reductions():
    def softmax(x: Output[Float32]) -> Output[Float32]:
        return tw.nn.softmax(x, axis=-1)

    def scaled_softmax(x: Output[Float32]) -> Output[Float32]:
        return softmax(tw.where(x > -2, x / 0.7, -np.inf))

    def unit_length(x: Output[Float32]) -> Output[Float32]:
        return x / tw.linalg.vector_norm(x, axis=-1, keepdims=True)

    def masked_mean(x: Output[Float32], mask: Output[Int64]) -> Output[Float32]:
        weight = mask.cast(Float32)[..., None]
        return tw.sum(x * weight, axis=1) / tw.sum(weight, axis=1)

    x, mask = floats(80, 128, 384), random.integers(0, 2, (80, 128))
    shapes = {"x": ("batch", "tokens", 384), "mask": ("batch", "tokens")}
    rows = []
    for title, function, feeds in [
        ("softmax alone", softmax, {"x": x}),
        ("masked, scaled softmax", scaled_softmax, {"x": x}),
        ("L2 normalisation", unit_length, {"x": x}),
        ("masked mean", masked_mean, {"x": x, "mask": mask}),
    ]:
        model = tw.trace(function, shapes={name: shapes[name] for name in feeds})
        with tw.Session(model) as automatic, tw.Session(model, "fused") as session:
            automatic.run(feeds)  # A large call makes the plan that it needs.
            taken = any(part.engine == "fused" for part in automatic.backend)
            title += "" if taken else ' ("auto" does not fuse it)'
            rows += compared(title, session, feeds, bare_engines(model, feeds), calls=20)
    return rows


def sizes():
    """From calls that "auto" leaves to ONNX Runtime to those that it compiles."""
    model, rows = vectors(traced_chain, "x", "y"), []
    for n in (16, 4096, 1 << 16, 1 << 17, 1 << 19):
        feeds = {"x": floats(n), "y": floats(n)}
        peer = {"ONNX Runtime": bare_engines(model, feeds)["ONNX Runtime"]}
        with tw.Session(model) as session:
            calls = 20_000_000 // (n + 9000)
            rows += compared(f"chain, {n:,} elements", session, feeds, peer, calls)
    return rows


def compiling():
    import openvino

    def twenty_ops(x: Output[Float32], y: Output[Float32]) -> Output[Float32]:
        z = chain(tw, tw.tanh(chain(tw, x, y)), tw.exp(-y))
        return z * x

    model = vectors(twenty_ops, "x", "y")
    assert len(model._ir.graph) >= 20
    data, core = model.to_bytes(), openvino.Core()

    def from_nothing():
        jit.compilation.cache_clear()
        tw.Session(data, "fused").close()
        assert jit.compilation.cache_info().misses == 1

    with patch.dict(os.environ, TENSORWRIGHT_CACHE_GB="0"):
        seconds = interleave({"": from_nothing, "OpenVINO": partial(openvino_compile, core, data)})
    return [Row("compiling 20 ops", "OpenVINO", seconds[""], seconds["OpenVINO"])]


if __name__ == "__main__":
    if find_spec("jax") is None:
        script = Path(__file__).parent.parent / "scripts/environment.sh"
        python = subprocess.check_output([script, "jax"], text=True).strip()
        sys.exit(subprocess.call([python, "-m", "benchmarks.fused", *sys.argv[1:]]))
    sections = {section.__name__: section for section in (jobs, reductions, sizes, compiling)}
    for name in sys.argv[1:] or sections:
        save(f"fused-{name}", sections[name]())
