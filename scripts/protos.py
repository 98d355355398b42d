"""Compile each .proto file under src/ to the descriptor beside it, which the package loads.

Usage: python scripts/protos.py
"""

import tempfile
from importlib import resources
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

SOURCE = Path(__file__).resolve().parent.parent / "src"


def compile_all() -> dict[Path, bytes]:
    """What each descriptor file should hold."""
    names = sorted(path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.proto"))
    standard = resources.files("grpc_tools") / "_proto"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "descriptors"
        if protoc.main(["protoc", f"-I{SOURCE}", f"-I{standard}", f"-o{output}", *names]):
            raise SystemExit("The .proto files do not compile.")
        files = FileDescriptorSet.FromString(output.read_bytes()).file
    return {(SOURCE / file.name).with_suffix(".binpb"): file.SerializeToString() for file in files}


if __name__ == "__main__":
    for path, descriptor in compile_all().items():
        if not path.exists() or path.read_bytes() != descriptor:
            path.write_bytes(descriptor)
            print(f"Wrote {path.relative_to(SOURCE.parent)}")
