"""Taking hold of a Python process as it starts: its imports, its main script and how it ends."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import linecache
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn

from psdesc._guest.errors import clipped, paddle_frames, places_of, summary
from psdesc._guest.live import PSLIB_MODULE
from psdesc._guest.script import loops, remote
from psdesc._guest.script.journal import ask, is_users, launcher_named, record, settings, users_place
from psdesc._processes.events import role_file

_RUN_MAIN = "__import__('sys')._psdesc_run_main()"


def start(load: Callable[[str], Any]) -> None:
    """`load` imports a module of this package, later."""
    sys._psdesc_run_main = _run_main  # type: ignore[attr-defined]
    if settings().needs is not None:
        after = dict.fromkeys(("paddle", PSLIB_MODULE), lambda module: load("attach").install(module))
        sys.meta_path.insert(0, _Imports(after, cuts_loops=False))
        return
    words = [os.fsdecode(word) for word in Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]]
    first = len(words) - len(sys.argv)
    if launcher_named(words[first]):
        _replace_launcher(words[first])
    if words[first:] == sys.argv and Path(sys.argv[0]).is_file() and sys.argv[0].endswith(".py"):
        # Python offers no hook on how it compiles its main script.
        os.execv(sys.executable, [sys.executable, *words[1:first], "-c", _RUN_MAIN, *sys.argv])
    # The role lasts while this is held, also where a wrapper puts the script in the background.
    lock = role_file(Path(settings().folder), settings().role, "lock")
    fcntl.lockf(os.open(lock, os.O_RDONLY | os.O_CREAT), fcntl.LOCK_SH)
    record(
        "start",
        argv=sys.argv[1:] if _RUN_MAIN in words else sys.argv,
        cwd=str(Path.cwd()),
        path=os.environ.get("PATH"),
        python_path=os.environ.get("PYTHONPATH", "").split(os.pathsep),
        python=sys.executable,
        log=os.path.realpath("/proc/self/fd/2"),
    )
    if settings().shape:
        load("shape").start()

    def hook_paddle(_: Any) -> None:
        load("calls").install()
        if settings().shape:
            load("shape").install()

    sys.meta_path.insert(0, _Imports({"paddle": hook_paddle}, cuts_loops=True))
    loops.install()
    remote.install()
    sys.addaudithook(_note_gloo)
    _watch_the_end()


def _replace_launcher(name: str) -> NoReturn:
    """The host starts the other roles as this launcher would have, and this process becomes trainer 0."""
    role = ask(
        launcher=name,
        arguments=sys.argv[1:],
        python=sys.executable,
        cwd=str(Path.cwd()),
        environment=dict(os.environ),
    )
    try:
        if role:
            with contextlib.suppress(OSError):  # a script may count on it
                Path(role["log_dir"]).mkdir(parents=True, exist_ok=True)
            os.execvpe(role["command"][0], role["command"], role["environment"])
    except OSError as error:
        record("unstarted", cause=f"{role['command'][0]}: {error.strerror}")
    os._exit(1)


def _note_gloo(event: str, arguments: Any) -> None:
    """A script that sets this does the same under both launchers."""
    if event == "os.putenv" and arguments[0] == b"PADDLE_WITH_GLOO":
        record("sets_gloo")


class _Imports:
    """Calls `after[name]` once that module is imported, and compiles the user's modules with cut loops."""

    def __init__(self, after: dict[str, Callable[[Any], None]], *, cuts_loops: bool) -> None:
        self._after, self._cuts_loops = after, cuts_loops

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and type(spec.loader) is SourceFileLoader:
            if name in self._after:
                spec.loader = _Followed(name, spec.loader.path, self._after[name])
            elif self._cuts_loops and is_users(spec.loader.path) and name.partition(".")[0] != "psdesc":
                spec.loader = _WithCutLoops(name, spec.loader.path)
        return spec


class _Followed(SourceFileLoader):
    def __init__(self, name: str, path: str, after: Callable[[Any], None]) -> None:
        super().__init__(name, path)
        self._after = after

    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        self._after(module)


class _WithCutLoops(SourceFileLoader):
    def get_code(self, fullname: str) -> Any:
        return loops.compiled(self.get_data(self.path), self.path)


def _run_main() -> None:
    """As `python script.py` would."""
    del sys.argv[0]
    script, main = Path(sys.argv[0]).absolute(), vars(sys.modules["__main__"])
    if sys.path[:1] == [""]:
        sys.path[0] = str(script.resolve().parent)
    main.update(__file__=str(script), __cached__=None)
    try:
        exec(loops.compiled(script.read_bytes(), str(script)), main)
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            record_error(error)
        raise


def record_error(error: BaseException, *, call: str | None = None) -> None:
    """`call` is the one of Paddle's that raised it. Without one, the process ends of it."""
    at, cause = users_place(places_of(error)), summary(error)
    if at and at[1] and not error.args:  # as a bare `assert` raises
        cause += f" at `{clipped(linecache.getline(at[0], at[1]).strip(), 200)}`"
    record(
        "error",
        call=call,
        cause=cause,
        classes=[kind.__name__ for kind in type(error).__mro__],
        errno=getattr(error, "errno", None),
        filename=getattr(error, "filename", None),
        at=at,
        inside=paddle_frames(error),
    )


def _watch_the_end() -> None:
    print_error, pid = sys.excepthook, os.getpid()

    def on_error(kind: Any, error: BaseException, trace: Any) -> None:
        record_error(error)
        print_error(kind, error, trace)

    sys.excepthook = on_error
    atexit.register(lambda: record("exit") if os.getpid() == pid else None)
