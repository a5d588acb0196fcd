"""A rehearsal of the example script, against a plain launch of it."""

import shutil
from collections.abc import Iterator

from benchmarks.measure import PADDLE_PYTHON, PSDESC, ROOT, Bench, Command, Row, at_most

EXAMPLE = ROOT / "examples/fleet_script"
_PRIVATE = ("unshare", "-rnupf", "--kill-child", "--mount-proc", "sh", "-c")
_PRIVATE += ('ip link set lo up; hostname localhost; exec "$@"', "sh")


def launch_and_rehearsal(bench: Bench, launched: Command, rehearsed: Command) -> tuple[Command, Command]:
    """Of a script with its arguments."""
    fleetrun = (PADDLE_PYTHON, "-m", "paddle.distributed.fleet.launch", "--log_dir", bench.folder / "log")
    plain = (*_PRIVATE, *fleetrun, "--server_num=2", "--worker_num=2", *launched)
    return plain, (*PSDESC, "rehearse", "--servers", 2, "--trainers", 2, "--", PADDLE_PYTHON, *rehearsed)


def against_a_launch(bench: Bench) -> Iterator[Row]:
    large = bench.folder / "large"
    large.mkdir()
    for index in range(1000):
        shutil.copy(EXAMPLE / "data/clicks.csv", large / f"part-{index}.csv")
    script = (EXAMPLE / "train.py", "--output", bench.folder / "saved")
    plain, rehearsal = launch_and_rehearsal(bench, (*script, "--epochs", 1), script)
    launch, small, big = bench.compare(plain, rehearsal, (*rehearsal, "--data", large))
    if not (bench.folder / "saved/0/000").is_dir():  # `fleetrun` exits 0 whatever happens
        raise SystemExit("The plain launch saved no model.")
    yield at_most(1.5, "`rehearse`, 100 epochs", small, "`fleetrun`, one epoch", launch)
    yield at_most(1.2, "`rehearse`, 1,000 times the data", big, "the sample", small)
