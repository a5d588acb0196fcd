"""The script that Paddle's interpreter is given. Its argument says whether ports may be open."""

import sys
import types
from pathlib import Path

if __name__ == "__main__":
    # With psdesc's own site-packages on the path, their numpy and protobuf would replace Paddle's.
    sys.modules["psdesc"] = types.ModuleType("psdesc")
    sys.modules["psdesc"].__path__ = [str(Path(__file__).parents[3])]

    from psdesc._smoke.paddle_engine.guest.main import main

    main(allow_open_ports=sys.argv[1] == "open")
