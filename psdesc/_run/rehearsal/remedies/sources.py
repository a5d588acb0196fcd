"""What the user's Python files import and name, read without running them."""

import ast
import contextlib
import os
import shlex
import subprocess
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from psdesc._core.catalog.faults import MOVED, REMOVED_PACKAGES, RENAMED_ARGUMENTS
from psdesc._core.files import text_if_any
from psdesc._core.wording import listed

_PACKAGES = {
    "yaml": "pyyaml",
    "cv2": "opencv-python",
    "sklearn": "scikit-learn",
    "PIL": "pillow",
    "faiss": "faiss-cpu",
    "google": "protobuf",
}
"""For the modules that are installed under another name."""
_PRINT_MISSING = (
    "import sys; sys.path = [p for p in sys.path if p]; from importlib.util import find_spec; "
    "print(*(name for name in sys.argv[1:] if not find_spec(name)))"
)
_PROBE_S = 60
_MOST_NAMES = 40


def tree_of(file: Path) -> ast.Module:
    """Empty if it is no Python."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text_if_any(file))
    return ast.Module([], [])


def outside_imports(scripts: Iterable[Path], folders: Sequence[Path]) -> dict[str, tuple[Path, int]]:
    """Where the scripts, and their modules in `folders`, first import each module that must be installed."""
    found: dict[str, tuple[Path, int]] = {}
    files = list(scripts)
    for file in files:
        own_path = False
        for statement in tree_of(file).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                relative = getattr(statement, "level", 0)
                places = file.parents[relative - 1 : relative] if relative else (file.parent, *folders)
                for name in _imported(statement):
                    top = name.partition(".")[0]
                    files += [module for module in _modules(name, places) if module not in files]
                    is_local = any((at / top).is_dir() or (at / f"{top}.py").is_file() for at in places)
                    if not (is_local or relative or own_path):
                        found.setdefault(top, (file, statement.lineno))
            elif not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                # What is imported after this may lie anywhere.
                own_path = own_path or "sys.path" in ast.unparse(statement)
    return found


def _imported(statement: ast.Import | ast.ImportFrom) -> list[str]:
    prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) and statement.module else ""
    return [prefix + alias.name for alias in statement.names]


def _modules(name: str, folders: Sequence[Path]) -> Iterator[Path]:
    steps = name.split(".")
    for folder in folders:
        for count in range(1, len(steps) + 1):
            stem = folder.joinpath(*steps[:count])
            yield from filter(Path.is_file, (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"))


def missing_modules(python: str, names: Iterable[str], path: Sequence[str], cwd: str) -> list[str] | None:
    """Those that `python` cannot find, with `path` as PYTHONPATH. None if it does not run."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            [python, "-B", "-c", _PRINT_MISSING, *names],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
            timeout=_PROBE_S,
        ).stdout.split()
    return None


def install_command(python: str, modules: Iterable[str]) -> str:
    return shlex.join([python, "-m", "pip", "install", *(_PACKAGES.get(name, name) for name in modules)])


def renamings(file: Path) -> tuple[list[int], str] | None:
    """The lines that use a name or an argument which Paddle has lost, and one fix for them all."""
    changes: dict[str, None] = {}
    gone: dict[str, None] = {}
    lines, uses = set(), sorted(_paddle_names(tree_of(file)))
    for line, name, keywords in uses:
        # Replacing `fluid` by `base` is the usual first try, and `base` has no layers.
        old, new, found = name.replace("paddle.base.layers.", "paddle.fluid.layers."), name, []
        if prefix := max((each for each in MOVED if f"{old}.".startswith(f"{each}.")), key=len, default=None):
            new, written = MOVED[prefix], ".".join(name.split(".")[: prefix.count(".") + 1])
            found.append(f"`{new}` for `{written}`")
        elif old.startswith(tuple(f"{package}." for package in REMOVED_PACKAGES)):
            gone[name] = None
            lines.add(line)
        renamed = RENAMED_ARGUMENTS.get(new, {})
        found += [f"`{renamed[key]}=` for `{key}=` in `{new}`" for key in keywords if key in renamed]
        if found:
            changes |= dict.fromkeys(found)
            lines.add(line)
    sentences = []
    if changes:
        sentences.append(f"In this file, write {listed(changes, quote='', most=_MOST_NAMES)}.")
    if gone:
        sentences.append(f"No direct successor is known for {listed(gone, most=_MOST_NAMES)}.")
    if removed := [
        package for package in REMOVED_PACKAGES if any(use[1].startswith(package) for use in uses)
    ]:
        sentences.append(f"Import nothing from {listed(removed)}, which Paddle 2.6 has removed.")
    return (sorted(lines), " ".join(sentences)) if lines else None


def _paddle_names(tree: ast.Module) -> Iterator[tuple[int, str, list[str]]]:
    """Each whole dotted name that leads into Paddle, with its line and the keywords of its call."""
    aliases = {"paddle": "paddle"}
    inner, keywords = set(), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            inner.add(node.value)
        elif isinstance(node, ast.Call):
            keywords[node.func] = [keyword.arg for keyword in node.keywords if keyword.arg]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias, name in zip(node.names, _imported(node), strict=True):
                if name.startswith("paddle.") and (alias.asname or isinstance(node, ast.ImportFrom)):
                    aliases[alias.asname or alias.name] = name
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and node not in inner:
            head, *steps = ast.unparse(node).split(".")
            if head in aliases and all(step.isidentifier() for step in steps):
                yield node.lineno, ".".join([aliases[head], *steps]), keywords.get(node, [])


def model_attributes(file: Path) -> set[str] | None:
    """Those that a `StaticModel` sets. None if its source does not show them all."""
    classes = (node for node in tree_of(file).body if isinstance(node, ast.ClassDef))
    model = next((node for node in classes if node.name == "StaticModel"), None)
    if not model or any(ast.unparse(base) != "object" for base in model.bases):
        return None
    if any(word in ast.unparse(model) for word in ("setattr", "__getattr__", "__dict__")):
        return None
    nodes = list(ast.walk(model))
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {node.attr for node in stored} | {n.name for n in nodes if isinstance(n, ast.FunctionDef)}
