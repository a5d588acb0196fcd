"""Compile proto/ into the file descriptors that the package loads: `tools/compile_protos.py [FOLDER]`."""

import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "psdesc/_core/schema/compiled"
    sources = sorted(f"psdesc/{path.name}" for path in (ROOT / "proto/psdesc").glob("*.proto"))
    with tempfile.NamedTemporaryFile() as together:
        flags = [f"--proto_path={ROOT / 'proto'}", f"--descriptor_set_out={together.name}"]
        if code := protoc.main(["protoc", *flags, *sources]):
            sys.exit(code)
        for file in FileDescriptorSet.FromString(Path(together.name).read_bytes()).file:
            (folder / f"{Path(file.name).stem}.binpb").write_bytes(file.SerializeToString())
