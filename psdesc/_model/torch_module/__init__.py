"""A PyTorch module as a `Model`. It is run once on its example inputs, and each torch call becomes an op."""

import importlib
from pathlib import Path
from typing import Any

from psdesc._core.errors import cannot_run
from psdesc._core.extras import install_command
from psdesc._core.files import read_text
from psdesc._core.findings import Location
from psdesc._core.limits import YAML_BYTES
from psdesc._model.model import Model


def read_torch_file(path: Path, function: str) -> Model:
    """Runs the file, then its `function`, which returns the module and a tuple of example inputs."""
    from psdesc._model.torch_module.user_code import ModelFile, refuse_paddle_source

    source = ModelFile.at(path, function, read_text(path, limit=YAML_BYTES))
    refuse_paddle_source(source)
    try:
        importlib.import_module("torch")
    except (ImportError, OSError) as error:
        message = f"A model in a Python file needs PyTorch, which cannot be imported: {error}."
        raise cannot_run(message, Location(str(path)), fix=f"Run {install_command('smoke')}.") from None
    from psdesc._model.torch_module.construction import construct
    from psdesc._model.torch_module.description import describe

    with source.importable():
        return describe(construct(source), str(path))


def read_torch_module(module: Any, inputs: object) -> Model:
    """The module is left as it was, but for lazy layers, which get their parameters."""
    from psdesc._model.torch_module.construction import Built
    from psdesc._model.torch_module.description import describe
    from psdesc._model.torch_module.user_code import class_file

    return describe(Built(module, inputs), class_file(module))
