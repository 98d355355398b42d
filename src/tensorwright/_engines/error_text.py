"""Making a native engine's error fit to show to a user."""

import re

_NOISE = (
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",  # ONNX Runtime's status code
    r"(Exception from|Check '.*?' failed at) \S+:\d+:",  # OpenVINO's file and line
    r"\S+\.(cc|h|cpp):\d+ .*?\)( const)?( \[with .*?\])? ",  # A C++ file, line and signature
)


def engine_message(error: Exception) -> str:
    """An engine's message on one line, without the places in its own source code."""
    # A message that quotes bytes which are not UTF-8 reaches Python as a decoding error.
    text = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else error
    return " ".join(re.sub("|".join(_NOISE), "", str(text)).split())
