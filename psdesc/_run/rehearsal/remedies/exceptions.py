"""The fix for an exception, by whose code raised it."""

import re
from pathlib import Path

from psdesc._core.catalog.faults import known_fault
from psdesc._core.wording import listed
from psdesc._run.rehearsal.launch import Event, Launch
from psdesc._run.rehearsal.remedies.sources import (
    install_command,
    missing_modules,
    outside_imports,
    renamings,
)

_NOT_IN_PADDLE = re.compile(
    r"No module named 'paddle\.|module 'paddle[\w.]*' has no attribute|cannot import name .* from 'paddle\b"
)
_NO_MODULE = re.compile(r"No module named '(\w+)'")
_DECORATORS = ("handler", "wrapper")
_IN_OWN_CODE = {
    r"^(ModuleNotFound|Import)Error": "Install it for this interpreter, or mend its path.",
    r"^(Name|UnboundLocal)Error": "Define that name before this line, or mend its spelling.",
    r"^KeyError|NoneType|^AssertionError at": "Check the settings that this line reads.",
    r"^AttributeError": "Set that attribute before this line, or mend its spelling.",
    r"^FileNotFoundError": "Check the path. A rehearsal starts in the current folder.",
}


def way_round(cause: str, error: Event | None, call: str | None) -> str | None:
    """Of one of Paddle's known faults. `call` is the one that the role was in."""
    running = [function for _, _, function in error["inside"]] if error else []
    fault = known_fault(cause, [*running, call or ""])
    return f"{fault.why} {fault.way_round}" if fault else None


def fix_for(launch: Launch, error: Event) -> str | None:
    """Of an exception that is none of Paddle's known faults."""
    cause = error["cause"]
    if (module := _NO_MODULE.search(cause)) and (start := launch.first("start", pid=error["pid"])):
        return _install(launch, start, module[1])
    renamed = renamings(launch.seen(error["at"][0])) if error["at"] else None
    if renamed and "unexpected keyword argument" in cause and error["at"][1] in renamed[0]:
        return renamed[1]
    if _NOT_IN_PADDLE.search(cause) and (not error["inside"] or error["inside"][0][2] == "__getattr__"):
        if renamed and (error["at"][1] in renamed[0] or "ImportError" in error["classes"]):
            return renamed[1]
        return "This release of Paddle has no such name. Look for the one that it has, or mend the spelling."
    if error["inside"] and "OSError" not in error["classes"]:
        return _raised_by_paddle(error)
    return next((fix for pattern, fix in _IN_OWN_CODE.items() if re.search(pattern, cause)), None)


def _raised_by_paddle(error: Event) -> str:
    file, line, _ = error["inside"][-1]
    names = (name for _, _, name in error["inside"] if name[0].isalpha() and name not in _DECORATORS)
    entry = next((f"`{name}`" for name in names), "it")
    return f"Paddle's own code raised this, at {file}:{line}. Check what this line passes to {entry}."


def _install(launch: Launch, start: Event, module: str) -> str:
    """Also for the modules that the script would have missed next."""
    script = launch.seen(str(Path(start["cwd"], *start["argv"][:1])))
    imports = outside_imports([script], [script.parent])
    missing = missing_modules(start["python"], imports, start["python_path"], launch.input.cwd) or []
    others = [name for name in missing if name != module]
    also = f" The script also needs {listed(others)}." if others else ""
    command = install_command(start["python"], [module, *others])
    return f"Run `{command}`; for a module of your own, put its folder on PYTHONPATH instead.{also}"
