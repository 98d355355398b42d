"""Rewrite the tiny encoder that tf2onnx exported, in `tests/fixtures/exports`.

$(scripts/environment.sh tf2onnx) scripts/export_keras.py
"""

from pathlib import Path

import keras
import tensorflow as tf
import tf2onnx
from keras import layers

TARGET = Path(__file__).parents[1] / "tests/fixtures/exports/keras-tf2onnx.onnx"

keras.utils.set_random_seed(0)
ids = keras.Input((None,), dtype="int64")
x = layers.Embedding(50, 16, "he_normal")(ids)
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
# For the exact GELU, tf2onnx writes Erfc, which is not an ONNX operator.
hidden = layers.Dense(32, lambda z: keras.ops.gelu(z, approximate=True))(x)
x = layers.LayerNormalization()(x + layers.Dense(16)(hidden))
model = keras.Model(ids, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x)))
signature = [tf.TensorSpec((None, None), tf.int64, "input_ids")]
tf2onnx.convert.from_function(tf.function(model), signature, opset=17, output_path=str(TARGET))
