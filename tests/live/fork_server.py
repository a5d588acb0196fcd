"""Runs checks inside Paddle's interpreter: each in a fork of one process that has only imported Paddle.

Reads one JSON request a line, and answers each with the exit code of its fork.
"""

import contextlib
import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path

CHECK_SECONDS = 150


def run(module, function, arguments, folder):
    os.setpgid(0, 0)
    signal.alarm(CHECK_SECONDS)
    os.chdir(folder)
    log = os.open("paddle.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    code = 1
    try:
        raised = importlib.import_module("tests.raised")
        raised.record_findings()
        getattr(importlib.import_module(module), function)(*arguments)
        Path("passed").write_text(" ".join(raised.RAISED))
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    importlib.import_module("paddle.distributed.fleet")
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            run(**json.loads(line))
        # Until it is reaped, the group's id cannot go to another process.
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=answers)


if __name__ == "__main__":
    main()
