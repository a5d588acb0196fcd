"""Migrates on a local Dask cluster, one of whose workers is killed in the middle of its first task."""

import json
import os
import signal
from pathlib import Path

import distributed

import psdesc


def die_on_first_write(mark):
    """Runs in one worker. It goes down just before it would write its first receipt."""
    import sys

    def watch(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".json") and "w" in str(arguments[1]):
            Path(mark).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


if __name__ == "__main__":
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        mark = Path("killed").resolve()
        client.run(die_on_first_write, mark, workers=sorted(client.nthreads())[:1])
        address = cluster.scheduler_address
        assert psdesc.migrate("saved", "old", "new", "out", scheduler=address).passed
        rows = psdesc.inspect("out", "new", scheduler=address).details["tables"][0]["rows"]
    print(json.dumps({"killed": int(mark.exists()), "rows": rows}))
