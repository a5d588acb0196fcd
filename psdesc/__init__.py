"""Generate, validate, diff and smoke-train PaddlePaddle parameter-server descriptors.

The names in `__all__` are the whole public API. Each is imported on first use, to keep start-up quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psdesc._api.accept import accept
    from psdesc._api.attach import attach
    from psdesc._api.check import check
    from psdesc._api.diff import diff
    from psdesc._api.doctor import doctor
    from psdesc._api.explain import explain
    from psdesc._api.export import export
    from psdesc._api.generate import create_trainer_desc, generate
    from psdesc._api.init import init
    from psdesc._api.inputs import Generated
    from psdesc._api.inspect import inspect
    from psdesc._api.migrate import migrate
    from psdesc._api.rehearse import rehearse
    from psdesc._api.schema import schema
    from psdesc._api.smoke import smoke
    from psdesc._api.validate import validate
    from psdesc._base.errors import CannotRunError, InputError, PsdescError
    from psdesc._base.findings import Finding, Report

__version__ = "0.1.0"
__all__ = [
    "CannotRunError",
    "Finding",
    "Generated",
    "InputError",
    "PsdescError",
    "Report",
    "accept",
    "attach",
    "check",
    "create_trainer_desc",
    "diff",
    "doctor",
    "explain",
    "export",
    "generate",
    "init",
    "inspect",
    "migrate",
    "rehearse",
    "schema",
    "smoke",
    "validate",
]

_MODULES = {
    "CannotRunError": "_base.errors",
    "InputError": "_base.errors",
    "PsdescError": "_base.errors",
    "Finding": "_base.findings",
    "Report": "_base.findings",
    "Generated": "_api.inputs",
    "create_trainer_desc": "_api.generate",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # so that type checkers still flag a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'psdesc' has no attribute '{name}'")
        return getattr(importlib.import_module(f"psdesc.{_MODULES.get(name, f'_api.{name}')}"), name)
