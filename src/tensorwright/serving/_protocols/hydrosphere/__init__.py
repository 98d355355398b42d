"""Hydrosphere's runtime and gateway, in versions 2 and 3, over gRPC.

It builds on TensorFlow Serving's messages. A gateway's `PredictServable` takes a model's name and a
map of tensors, and answers with a `tensorflow.serving.PredictResponse`. Version 2's runtime has
TensorFlow Serving's own `Predict` method, so that protocol's handler answers it.
"""
