import contextlib
import json
import os
import shutil
import subprocess

import pytest

from tests.raised import RAISED
from tests.support import ROOT, paddle_python

# Paddle's servers listen without authentication, so they get a network of their own.
SET_UP = 'ip link set lo up && hostname localhost && ulimit -c 0 && exec "$@"'
ISOLATED = ["unshare", *(["-r"] if os.geteuid() else []), "-n", "-u", "sh", "-c", SET_UP, "-"]


def start_fork_server(version):
    python = paddle_python(version)
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("This machine gives no private network namespace")
    return subprocess.Popen(
        [*ISOLATED, python, "-B", "-m", "tests.live.fork_server"],
        env={**os.environ, "PYTHONPATH": str(ROOT), "FLAGS_enable_pir_api": "0", "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.fixture(scope="session")
def fork_servers():
    servers = {}
    with contextlib.ExitStack() as stack:

        def server_for(version):
            if version not in servers:
                servers[version] = stack.enter_context(start_fork_server(version))
            return servers[version]

        yield server_for


@pytest.fixture
def in_paddle(fork_servers, tmp_path):
    """Calls a function of a module in `checks/` on real Paddle, in `tmp_path`. Its log explains a failure."""

    def call(module, function, *arguments, version="2.6"):
        server = fork_servers(version)
        request = {"function": function, "arguments": arguments, "folder": str(tmp_path)}
        print(json.dumps({"module": f"tests.live.checks.{module}", **request}), file=server.stdin, flush=True)
        code = server.stdout.readline().strip()
        if not (tmp_path / "passed").exists():
            log = (tmp_path / "paddle.log").read_text(errors="replace")
            pytest.fail(f"{function} ended with code {code}:\n{log[-6000:]}", pytrace=False)
        RAISED.update((tmp_path / "passed").read_text().split())

    return call
