"""Compile proto/ into the descriptor set that the package loads: `python tools/compile_protos.py [OUT]`."""

import sys
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
COMPILED = ROOT / "psdesc/_schema/compiled/schemas.binpb"

if __name__ == "__main__":
    out = sys.argv[1] if len(sys.argv) > 1 else COMPILED
    files = sorted(f"psdesc/{path.name}" for path in (ROOT / "proto/psdesc").glob("*.proto"))
    flags = [f"--proto_path={ROOT / 'proto'}", "--include_imports", f"--descriptor_set_out={out}"]
    sys.exit(protoc.main(["protoc", *flags, *files]))
