"""Python runs this as it starts. It hooks the script, and then lets the site's own sitecustomize run."""

import contextlib
import importlib
import os
import sys
import types
from typing import Any

_HERE = os.path.dirname(__file__)  # noqa: PTH120
_GUEST: "dict[str, Any]" = {"psdesc": types.ModuleType("psdesc")}
_GUEST["psdesc"].__path__ = [os.path.normpath(_HERE + "/../../..")]


def _take_psdesc_modules() -> "dict[str, Any]":
    names = [name for name in sys.modules if name.partition(".")[0] == "psdesc"]
    return {name: sys.modules.pop(name) for name in names}


def _load(name: str) -> Any:
    """A module of the guest. It stays out of `sys.modules`, since the script may import its own psdesc."""
    scripts = _take_psdesc_modules()
    sys.modules.update(_GUEST)
    try:
        return importlib.import_module(f"psdesc._guest.script.{name}")
    finally:
        _GUEST.update(_take_psdesc_modules())
        sys.modules.update(scripts)


def _run_the_sites_own() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    this = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)


if os.environ.get("PSDESC_SCRIPT") and not hasattr(sys, "_psdesc_run_main"):
    _load("startup").start(_load)
if __name__ == "sitecustomize":
    _run_the_sites_own()
