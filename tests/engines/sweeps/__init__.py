"""Seeded one-node models over each attribute, opset and float type, with their right answers.

Each family is a function from a `Draw` to a `Case`. Its oracle is written from the operator's text
in the ONNX specification, in plain loops and float64, and shares no code with any engine. Where
the text is unclear, it takes the reading that docs/engines.md states.
"""
