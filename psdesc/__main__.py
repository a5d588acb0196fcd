"""The `psdesc` process: what makes it start and end quickly. The commands are in `_cli`."""

import atexit
import contextlib
import gc
import importlib
import os
import re
import sys


def main() -> None:
    # Imports and commands build many objects and few cycles, so collecting early only costs time.
    gc.set_threshold(200_000)
    ending: list[object] = []
    # Registered before the command's own handlers, so it runs after them.
    atexit.register(_skip_teardown, ending)
    _import_dependencies()
    from psdesc._cli import cli

    try:
        cli(prog_name="psdesc")
    except SystemExit as end:
        ending.append(end.code)
        raise


def _import_dependencies() -> None:
    """Nearly every command needs these two, and each is quicker to import here."""
    from psdesc._base.patterns import lazy_pattern

    # From deep in the stack, this import makes CPython map and unmap a chunk of frames 160 times.
    importlib.import_module("google.protobuf.descriptor_pool")
    # Half of PyYAML's import is compiling patterns that its C parser never uses. No other thread runs yet.
    compile_now, re.compile = re.compile, lazy_pattern  # type: ignore[assignment]
    try:
        importlib.import_module("yaml")
    finally:
        re.compile = compile_now


def _skip_teardown(ending: list[object]) -> None:
    """Taking every module apart is a twentieth of a short run. A user's torch code may need it, though."""
    if ending and isinstance(code := ending[0], int) and "torch" not in sys.modules:
        with contextlib.suppress(OSError, ValueError):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(code)


if __name__ == "__main__":
    main()
