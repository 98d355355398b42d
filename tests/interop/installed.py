"""Uses each part of an installed copy that needs a packaged file or a core dependency.

Usage: `installed.py DIGITS_MODEL GUIDE`
"""

import json
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np

import tensorwright as tw

assert "site-packages" in tw.__file__
assert resources.files(tw).joinpath("py.typed").is_file()
digits = tw.load(sys.argv[1])


def classify(pixels: tw.Output[tw.UInt8]) -> tw.Output[tw.Float32]:
    return digits((pixels.cast(tw.Float32) / 16,))["probabilities"].expect(tw.Float32)


def double(x: tw.Output[tw.Float32]) -> tw.Output[tw.Float32]:
    return x + x


model = tw.trace(classify, shapes={"pixels": ("batch", 64)})
for engine in ("auto", "onnxruntime", "openvino"):
    with tw.Session(model, engine) as session:
        ((result,),) = (row.values() for row in session.map([(np.ones(64, np.uint8),)]))
    assert abs(result.numpy().sum() - 1) < 1e-5
(doubled,) = tw.Session(tw.trace(double, shapes={"x": ("n",)}), "fused").run(([1, 2],)).values()
assert doubled.tolist() == [2, 4]
x = tw.placeholder(tw.Float32, ["n"])
assert tw.evaluate(tw.gradients(np.mean(tw.array_api.asarray(x)).output, x), {x: [7]}).item() == 1
assert tw.Tensor.from_proto(result.to_proto("hydrosphere3")) == result

example = Path(sys.argv[2]).read_text().partition("```python\n")[2].partition("```")[0]
subprocess.run([sys.executable, "-c", example], check=True)
assert list(tw.load("reader.onnx").signature.outputs) == ["digit"]

command = Path(sys.executable).with_name("tensorwright")
summary = json.loads(subprocess.check_output([command, "inspect", sys.argv[1], "--json"]))
assert summary["inputs"][0]["name"] == "pixels"
text = tw.placeholder(tw.String, ["n"], "x")
tw.Model.from_outputs({"y": tw.image.decode(text)}).save("decode.onnx")
Path("tokenizer.json").write_text('{"model": {"type": "WordLevel", "vocab": {"a": 0}}}')
tw.Model.from_outputs(tw.text.Tokenizer("tokenizer.json")(text)).save("tokenize.onnx")
for extra, arguments in {
    "image": ["run", "decode.onnx", 'x=["a"]'],
    "text": ["run", "tokenize.onnx", 'x=["a"]'],
    "view": ["inspect", sys.argv[1], "--view"],
    "hub": ["inspect", "hf://owner/repo/model.onnx"],
    "serve": ["serve", sys.argv[1]],
    "batch": ["batch", sys.argv[1], "in.csv", "-o", "out.csv"],
}.items():
    finished = subprocess.run([command, *arguments], capture_output=True, text=True, timeout=120)
    assert f'pip install "tensorwright[{extra}] @ ' in finished.stderr, finished.stderr
    assert finished.returncode == 1 and "Traceback" not in finished.stderr
