"""Run `psdesc accept` on copies `1/`, `2/`, ... of a project; the nth is killed at its nth write."""

import itertools
import os
import shutil
import signal
import sys

import deepdiff  # noqa: F401 (once, not in each child)

import psdesc

CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod", "os.link", "ctypes.dlsym")


def accept_until(last):
    steps = itertools.count(1)

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & os.O_WRONLY
        if (writes or event in CHANGES) and next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    sys.exit(not psdesc.accept(str(last)).passed)


sys.dont_write_bytecode = True
for step in itertools.count(1):
    shutil.copytree(sys.argv[1], str(step))
    if (child := os.fork()) == 0:
        accept_until(step)
    if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(code)
