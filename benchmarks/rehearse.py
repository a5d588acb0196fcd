"""A rehearsal of the example script, against a plain launch of it."""

import shutil
from collections.abc import Iterator

from benchmarks.measure import PADDLE_PYTHON, PSDESC, ROOT, Bench, Row

EXAMPLE = ROOT / "examples/fleet_script"
_PRIVATE = ("unshare", "-rnupf", "--kill-child", "--mount-proc", "sh", "-c")
_PRIVATE += ('ip link set lo up; hostname localhost; exec "$@"', "sh")


def against_a_launch(bench: Bench) -> Iterator[Row]:
    large = bench.folder / "large"
    large.mkdir()
    for index in range(1000):
        shutil.copy(EXAMPLE / "data/clicks.csv", large / f"part-{index}.csv")
    script = (EXAMPLE / "train.py", "--output", bench.folder / "saved")
    fleetrun = (PADDLE_PYTHON, "-m", "paddle.distributed.fleet.launch", "--log_dir", bench.folder / "log")
    plain = (*_PRIVATE, *fleetrun, "--server_num=2", "--worker_num=2", *script, "--epochs", 1)
    rehearsal = (*PSDESC, "rehearse", "--servers", 2, "--trainers", 2, "--", PADDLE_PYTHON, *script)
    launch, small, big = bench.compare(plain, rehearsal, (*rehearsal, "--data", large))
    if not (bench.folder / "saved/0/000").is_dir():  # `fleetrun` exits 0 whatever happens
        raise SystemExit("The plain launch saved no model.")
    for work, ours, name, other, most in (
        ("`rehearse`, 100 epochs", small, "`fleetrun`, one epoch", launch, 1.5),
        ("`rehearse`, 1,000 times the data", big, "the sample", small, 1.2),
    ):
        ratio = ours.seconds / other.seconds
        against = f"{name}: {other.seconds:.2f} s"
        yield Row(work, f"{ours.seconds:.2f} s", against, f"{ratio:.2f}x", f"at most {most}x", ratio <= most)
