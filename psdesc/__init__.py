"""Generate, validate, diff and smoke-train PaddlePaddle parameter-server descriptors.

The names in `__all__` are the whole public API. Each is imported on first use, to keep start-up quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from psdesc._core import __version__ as __version__

if TYPE_CHECKING:
    from psdesc._check.diff import diff
    from psdesc._check.validate import validate
    from psdesc._checkpoint.inspect import inspect
    from psdesc._checkpoint.migrate import migrate
    from psdesc._checkpoint.recording import record
    from psdesc._core.errors import CannotRunError, InputError, PsdescError
    from psdesc._core.findings import Finding, Report, Rule
    from psdesc._core.registry import all_rules
    from psdesc._generate.generate import create_trainer_desc, generate
    from psdesc._job.inputs import Generated
    from psdesc._model.export import export
    from psdesc._project.accept import accept
    from psdesc._project.check import check, smoke_project
    from psdesc._project.diff import diff_project
    from psdesc._project.explain import explain
    from psdesc._project.init import init
    from psdesc._project.schema import schema
    from psdesc._project.stages import generate_project
    from psdesc._project.validate import validate_project
    from psdesc._run.attach import attach
    from psdesc._run.attach_command import attach_command
    from psdesc._run.doctor import doctor
    from psdesc._run.evaluation.evaluate import evaluate
    from psdesc._run.rehearse import rehearse
    from psdesc._run.smoke import smoke
    from psdesc._run.torch_engine.run import under_torchrun

__all__ = [
    "CannotRunError",
    "Finding",
    "Generated",
    "InputError",
    "PsdescError",
    "Report",
    "Rule",
    "accept",
    "all_rules",
    "attach",
    "attach_command",
    "check",
    "create_trainer_desc",
    "diff",
    "diff_project",
    "doctor",
    "evaluate",
    "explain",
    "export",
    "generate",
    "generate_project",
    "init",
    "inspect",
    "migrate",
    "record",
    "rehearse",
    "schema",
    "smoke",
    "smoke_project",
    "under_torchrun",
    "validate",
    "validate_project",
]

_MODULES = {
    "CannotRunError": "_core.errors",
    "Finding": "_core.findings",
    "Generated": "_job.inputs",
    "InputError": "_core.errors",
    "PsdescError": "_core.errors",
    "Report": "_core.findings",
    "Rule": "_core.findings",
    "accept": "_project.accept",
    "all_rules": "_core.registry",
    "attach": "_run.attach",
    "attach_command": "_run.attach_command",
    "check": "_project.check",
    "create_trainer_desc": "_generate.generate",
    "diff": "_check.diff",
    "diff_project": "_project.diff",
    "doctor": "_run.doctor",
    "evaluate": "_run.evaluation.evaluate",
    "explain": "_project.explain",
    "export": "_model.export",
    "generate": "_generate.generate",
    "generate_project": "_project.stages",
    "init": "_project.init",
    "inspect": "_checkpoint.inspect",
    "migrate": "_checkpoint.migrate",
    "record": "_checkpoint.recording",
    "rehearse": "_run.rehearse",
    "schema": "_project.schema",
    "smoke": "_run.smoke",
    "smoke_project": "_project.check",
    "under_torchrun": "_run.torch_engine.run",
    "validate": "_check.validate",
    "validate_project": "_project.validate",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # so that type checkers still flag a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'psdesc' has no attribute '{name}'")
        return getattr(importlib.import_module(f"psdesc.{_MODULES[name]}"), name)
