"""The `psdesc` process: what makes it start and end quickly. The commands are in `_cli`."""

import atexit
import contextlib
import gc
import os
import sys


def main() -> None:
    # Imports and commands build many objects and few cycles, so collecting early only costs time.
    gc.set_threshold(200_000)
    ending: list[object] = []
    # Registered before the command's own handlers, so it runs after them.
    atexit.register(_skip_teardown, ending)
    # Every command needs it. Imported from deep in the stack, it makes CPython remap a frame chunk 160 times.
    import google.protobuf.descriptor_pool  # noqa: F401

    from psdesc._cli import cli

    try:
        cli(prog_name="psdesc")
    except SystemExit as end:
        ending.append(end.code)
        raise


def _skip_teardown(ending: list[object]) -> None:
    """Taking every module apart is a twentieth of a short run. A user's torch code may need it, though."""
    if ending and isinstance(code := ending[0], int) and "torch" not in sys.modules:
        with contextlib.suppress(OSError, ValueError):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(code)


if __name__ == "__main__":
    main()
