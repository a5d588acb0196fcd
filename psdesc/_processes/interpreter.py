"""Finding the interpreter that has Paddle, and starting psdesc's roles in it. It needs nothing installed."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psdesc._core.errors import cannot_run
from psdesc._core.extras import install_command
from psdesc._core.files import StrPath
from psdesc._processes.cluster import Launcher, run_alone
from psdesc._processes.namespaces import OPEN_PORTS_VARIABLE, is_set

ENVIRONMENT_VARIABLE = "PSDESC_PADDLE_PYTHON"

_PROBE_SECONDS = 60
_ANSWER = "paddle is in: "
# Importing Paddle takes seconds; finding it does not. A folder that is merely named `paddle` has no origin.
_PROBE = f"""
import importlib.util
spec = importlib.util.find_spec("paddle")
print({_ANSWER!r} + (spec and spec.origin or ""))
"""
# The working folder may not shadow a module of Paddle's or of the user's.
_WITHOUT_WORKING_FOLDER = "import sys; sys.path[:] = filter(None, sys.path)\n"
# With psdesc's own site-packages on the path, their numpy and protobuf would replace Paddle's.
_START_GUEST = """
import types
sys.modules["psdesc"] = types.ModuleType("psdesc")
sys.modules["psdesc"].__path__ = [sys.argv.pop(1)]
from {module} import main
main(*sys.argv[1:])
"""
_OF_ANOTHER_JOB = ("PADDLE_", "GLOG_", "TRAINING_ROLE", "TEST_MODE", "FLAGS_communicator_", "FLAGS_rocksdb_")
_OF_A_CLUSTER = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CPU_NUM": "1",
    "CUDA_VISIBLE_DEVICES": "",
}
# Some ops list their inputs in the order of a set.
_OF_USER_CODE = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_HOW_TO_GET = (
    f"Run {install_command('paddle')}, or name an interpreter that has Paddle "
    f"in {ENVIRONMENT_VARIABLE} (for `smoke` and `export`, also with `--paddle-python`)."
)


@dataclass(frozen=True)
class PaddlePython:
    executable: str
    """Absolute, with links left alone: resolving one would leave its virtual environment."""

    def launcher(self, *, allow_open_ports: bool) -> Launcher:
        """For clusters, in a network of their own. Paddle is being imported when this returns."""
        kept = {name: x for name, x in self.environment().items() if not name.startswith(_OF_ANOTHER_JOB)}
        network = "open" if allow_open_ports or is_set(OPEN_PORTS_VARIABLE) else "private"
        return Launcher(self._command(network), kept | _OF_A_CLUSTER)

    def run_alone(self, folder: Path, role: str, *, timeout_s: float) -> Any:
        """One role that runs the user's code, in their own network and environment."""
        command = self._command("shared", str(folder), role)
        return run_alone(command, self.environment() | _OF_USER_CODE, folder, role, timeout_s=timeout_s)

    def _command(self, *arguments: str) -> list[str]:
        return guest_command(self.executable, "psdesc._guest.main", *arguments)

    def environment(self) -> dict[str, str]:
        # Paddle 3 builds a `ProgramDesc`, the form that the parameter server runs, only with PIR off.
        environment = {**os.environ, "FLAGS_enable_pir_api": "0", "PYTHONIOENCODING": "utf-8"}
        if self.executable != sys.executable:
            environment.pop("PYTHONHOME", None)
        return environment


def guest_command(python: str, module: str, *arguments: str) -> list[str]:
    """Runs `module.main(*arguments)` in an interpreter that has nothing of psdesc's installed."""
    code = _WITHOUT_WORKING_FOLDER + _START_GUEST.format(module=module)
    return [python, "-c", code, str(Path(__file__).parents[1]), *arguments]


def find_paddle_python(given: StrPath | None = None, *, purpose: str) -> PaddlePython:
    """`given`, else the environment variable's, else this interpreter.

    Raises `CannotRunError` unless it starts and has Paddle. `purpose` begins that message.
    """
    named = os.fspath(given) if given else os.environ.get(ENVIRONMENT_VARIABLE, "")
    python = PaddlePython(_executable(named) if named else sys.executable)
    if problem := _problem(python):
        origin = "this interpreter" if not named else "as given" if given else f"from {ENVIRONMENT_VARIABLE}"
        message = f"{purpose} needs Paddle, but {named or sys.executable} ({origin}) {problem}."
        raise cannot_run(message, fix=_HOW_TO_GET)
    return python


def _executable(named: str) -> str:
    """Of a path, a name on PATH, or the folder of a virtual environment."""
    path = os.path.expanduser(named)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    found = shutil.which(path) or shutil.which(str(Path(path, "bin", "python")))
    return str(Path(found or path).absolute())


def _problem(python: PaddlePython) -> str | None:
    try:
        probe = subprocess.run(
            [python.executable, "-c", _WITHOUT_WORKING_FOLDER + _PROBE],
            env=python.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except OSError as error:
        return f"cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"did not answer within {_PROBE_SECONDS} s"
    _, answered, origin = probe.stdout.decode(errors="replace").rpartition(_ANSWER)
    if probe.returncode or not answered:
        return "is not a working Python 3 interpreter"
    return None if origin.strip() else "has no Paddle installed"


def words_of(command: Sequence[StrPath]) -> list[str]:
    """A user's command. Raises `CannotRunError` unless it is a list of words."""
    words = [] if isinstance(command, str) or not isinstance(command, Sequence) else list(command)
    if not words or not all(isinstance(word, str | os.PathLike) and "\0" not in str(word) for word in words):
        raise cannot_run("The command is a list of words, such as `['python', 'train.py']`.")
    return [os.fspath(word) for word in words]


_PORTS = range(20_000, 32_000)
"""Below the ports that Linux gives to outgoing connections."""


def free_ports(count: int) -> tuple[int, ...]:
    """Any would do in a private network; without one, they must be free here."""
    ports = []
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports.append(port)
        if len(ports) == count:
            return tuple(ports)
    return tuple(_PORTS[:count])  # this machine's own loopback is down
