"""Running the user's Python file, and pointing at their line when it fails."""

import contextlib
import difflib
import inspect
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import NamedTuple

from psdesc._core.errors import InputError, PsdescError, cannot_run
from psdesc._core.files import real_path
from psdesc._core.findings import Location
from psdesc._model.rules import MODEL_ERROR

_OURS = str(Path(__file__).resolve().parents[2]) + os.sep
_MODULE_NAME = "_psdesc_model"
_MESSAGE_LENGTH = 400


class ModelFile(NamedTuple):
    name: str
    """As the user gave it."""
    path: Path
    function: str
    text: str

    @classmethod
    def at(cls, path: Path, function: str, text: str) -> "ModelFile":
        return cls(str(path), real_path(path), function, text)

    @property
    def packages(self) -> list[Path]:
        """The packages that hold the file, innermost first."""
        found = []
        for folder in self.path.parents:
            if not (folder / "__init__.py").is_file() or not folder.name.isidentifier():
                break
            found.append(folder)
        return found

    @property
    def import_path(self) -> list[str]:
        roots = [self.path.parent, *(package.parent for package in self.packages[-1:]), Path.cwd()]
        return list(dict.fromkeys(map(str, roots)))

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Its neighbours can be imported meanwhile, and are then forgotten: another job has its own."""
        saved = sys.path, sys.argv, sys.dont_write_bytecode
        loaded, roots = set(sys.modules), self.import_path
        sys.path, sys.argv, sys.dont_write_bytecode = [*roots, *sys.path], [self.name], True
        try:
            yield
        finally:
            new = [name for name in sys.modules.keys() - loaded if _lies_in(sys.modules[name], roots)]
            for name in new:
                del sys.modules[name]
            sys.path, sys.argv, sys.dont_write_bytecode = saved

    def load(self) -> Callable[[], object]:
        """Run the file, and return its function."""
        package = ".".join(folder.name for folder in reversed(self.packages))
        module = ModuleType(f"{package}.{_MODULE_NAME}" if package else _MODULE_NAME)
        module.__file__, module.__package__ = str(self.path), package
        sys.modules[module.__name__] = module
        exec(compile(self.text, self.name, "exec", dont_inherit=True), vars(module))
        function = getattr(module, self.function, None)
        if callable(function):
            return function  # type: ignore[no-any-return]
        own = [
            name
            for name, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        likely = difflib.get_close_matches(self.function, own, 1, cutoff=0)
        fix = "Define one that returns the module and a tuple of example inputs."
        raise cannot_run(
            f"This file has no function `{self.function}`.",
            Location(self.name),
            fix=f"Did you mean `{self.name}:{likely[0]}`?" if likely else fix,
        )


def _lies_in(module: object, roots: Iterable[str]) -> bool:
    names = getattr(module, "__dict__", {})
    places = [names["__file__"]] if names.get("__file__") else list(names.get("__path__") or ())
    return any(is_users(place) and Path(place).is_relative_to(root) for place in places for root in roots)


def refuse_paddle_source(source: ModelFile) -> None:
    imports = {
        found[1]: source.text.count("\n", 0, found.start()) + 1
        for found in re.finditer(r"^(?:import|from) +(paddle|torch)\b", source.text, re.M)
    }
    if imports.keys() == {"paddle"}:
        raise cannot_run(
            "This is a Paddle model, but `--program FILE.py` reads PyTorch modules.",
            Location(source.name, imports["paddle"]),
            fix="Save its programs with `psdesc export`, and give that folder.",
        )


@cache
def is_users(file: str) -> bool:
    library = file.startswith((_OURS, sysconfig.get_path("stdlib") + os.sep, "<"))
    return not library and f"-packages{os.sep}" not in file


def _shown(file: str) -> str:
    """Relative to the working folder, if it lies there."""
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def class_file(module: object) -> str:
    file = getattr(sys.modules.get(type(module).__module__), "__file__", None)
    return _shown(file) if file else f"<{type(module).__name__}>"


def line_of(function: object, file: str) -> Location:
    code = getattr(function, "__code__", None)
    if code is None or not is_users(code.co_filename):
        return Location(file)
    return Location(_shown(code.co_filename), code.co_firstlineno)


def calling_line() -> Location | None:
    """The innermost line of the user's own code that is running, below the call into psdesc."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    while frame and not is_users(file := frame.f_code.co_filename):
        if file.startswith(str(Path(__file__).parent)) and "__torch_function__" not in frame.f_code.co_name:
            return None
        frame = frame.f_back
    return Location(_shown(frame.f_code.co_filename), frame.f_lineno) if frame else None


def model_error(message: str, at: Location, fix: str | None = None) -> InputError:
    return InputError(MODEL_ERROR.finding(message, at, fix=fix))


def explain(error: BaseException, fallback: Location) -> tuple[str, Location]:
    """An exception in one sentence, and the innermost line of the user's that it came through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    at = Location(_shown(frames[-1].filename), frames[-1].lineno) if frames else fallback
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename and is_users(error.filename):
        text, at = error.msg, Location(_shown(error.filename), error.lineno)
    text = " ".join(text.strip().partition("\n\n")[0].split())[:_MESSAGE_LENGTH].rstrip(".")
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}.", at


@contextlib.contextmanager
def as_users_code(fallback: Location) -> Iterator[None]:
    """What it prints goes to stderr, since stdout may carry a report."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except PsdescError:
        raise
    except (Exception, SystemExit) as error:
        fix = None
        if isinstance(error, SystemExit):
            fix = 'Keep the script\'s own work under `if __name__ == "__main__":`.'
        elif isinstance(error, ModuleNotFoundError):
            fix = "Install it where psdesc is installed, or put it beside the model's file."
        raise model_error(*explain(error, fallback), fix) from error
