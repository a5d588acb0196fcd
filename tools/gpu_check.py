"""`make gpu-check`: the torch engine on a GPU, against the same on the CPU. It needs no Paddle or network.

Exits 0 if all agree, 1 if not, and 2 without a GPU. `--device cpu` runs the same steps on the CPU alone.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import psdesc
from benchmarks import plain_torch
from psdesc._project.stages import generate_job, load_project
from psdesc._run.torch_engine.run import one_launcher
from tests.smoke.engine.jobs import ONE_OF_EACH_MODE, base, errors, generated, statuses
from tests.smoke.networks.recordings import EXACT, RECORDINGS, assert_like_paddle
from tests.support import CORPUS, ROOT, read_case

STEPS, EVERY_NTH_FAULT = 20, 9
BATCH = 1000
Case = Callable[[str], str | None]
"""Given the device, it raises `AssertionError`, or returns what else the report should say."""


def operator(name: str, device: str) -> None:
    """The recordings are Paddle's, on a CPU."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_like_paddle(RECORDINGS[name], device)


def on_both(device: str, source: object, **options: object) -> psdesc.Report:
    on_cpu, on_device = (
        psdesc.smoke(source, device=each, validate=False, steps=STEPS, **options) for each in ("cpu", device)
    )
    found, expected = on_device.details["smoke"], on_cpu.details["smoke"]
    assert found["device"].startswith(device), f"it ran on {found['device']}"
    assert statuses(on_device) == statuses(on_cpu), f"the verdicts differ: {errors(on_device)[:1]}"
    if on_cpu.passed:
        losses = (torch.tensor(verdict["losses"]) for verdict in (found, expected))
        torch.testing.assert_close(*losses, rtol=2e-2, atol=1e-3)
    return on_device


def job(make: Callable[[], object], device: str) -> None:
    report = on_both(device, make())
    assert report.passed, errors(report)[0].message


def fault(folder: Path, device: str) -> None:
    case = read_case(folder)
    with tempfile.TemporaryDirectory() as files:
        options = base(case["base"], Path(files))
        for file in folder.glob("*.prototxt"):
            shutil.copy(file, files)
        assert on_both(device, files, **options).passed == (case["paddle"] == "ok"), (
            "Paddle's verdict differs"
        )


def doctor(device: str) -> str:
    report = psdesc.doctor(device=device)
    assert report.passed, errors(report)[0].message
    assert device == "cpu" or "over nccl" in report.details["summary"], "NCCL was not used"
    return report.details["summary"]


def throughput(steps: int, device: str) -> str:
    strategy, shape = ROOT / "examples/criteo_dnn/async.yaml", {"servers": 2, "trainers": 2}
    source = psdesc.generate(f"{plain_torch.__file__}:build", strategy, **shape)
    rates = {}
    for each in dict.fromkeys((device, "cpu")):
        verdict = psdesc.smoke(source, device=each, steps=steps, batch_size=BATCH).details["smoke"]
        assert verdict["examples_per_s"], f"the cluster did not finish on {each}"
        rates[f"psdesc on {each}"] = verdict["examples_per_s"]
    rates[f"plain torch on {device}"] = plain_torch.examples_per_s(2 * steps, BATCH, device)
    return "Examples per second: " + "; ".join(f"{name}, {rate:,.0f}" for name, rate in rates.items()) + "."


def steps_of(*, quick: bool) -> dict[str, dict[str, Case]]:
    examples = load_project(ROOT).select([])
    modes = {case: partial(generated, case) for case in ONE_OF_EACH_MODE}
    # With a card to itself, a trainer reduces over NCCL.
    modes["one trainer in sync mode"] = partial(generated, "one_ps/deepfm_sync_sgd", trainers=1)
    faults = sorted(file.parent for file in (CORPUS / "faults").glob("[!_]*/case.*"))[::EVERY_NTH_FAULT]
    steps: dict[str, dict[str, Case]] = {
        "Operators": {name: partial(operator, name) for name in EXACT},
        "Example jobs": {each.name: partial(job, partial(generate_job, each)) for each in examples},
        "Modes": {name: partial(job, make) for name, make in modes.items()},
        "Faults": {folder.name: partial(fault, folder) for folder in faults},
        "Doctor": {"doctor": doctor},
        "Throughput": {"Criteo DNN, 3 x 400": partial(throughput, 3 if quick else 120)},
    }
    return {title: dict([*cases.items()][: 1 if quick else None]) for title, cases in steps.items()}


def run(steps: dict[str, dict[str, Case]], device: str) -> tuple[list[str], list[str]]:
    """The rows of the report's table, and the failures."""
    rows, failures = [], []
    for title, cases in steps.items():
        began, said, before = time.monotonic(), [], len(failures)
        for name, case in cases.items():
            try:
                said += filter(None, [case(device)])
            except Exception as error:  # whatever a GPU raises, the other cases still run
                failures.append(f"- {title}, {name}: {' '.join(str(error).split())[:300] or repr(error)}")
        passed, seconds = len(cases) - len(failures) + before, time.monotonic() - began
        rows.append(f"| {title} | {passed} of {len(cases)} | {seconds:.0f} s | {' '.join(said)} |")
        print(rows[-1], flush=True)
    return rows, failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-check.md")
    parser.add_argument("--quick", action="store_true", help="only the first case of each step")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print(f"torch {torch.__version__} finds no GPU here, so nothing was checked.", file=sys.stderr)
        return 2
    with one_launcher():
        rows, failures = run(steps_of(quick=options.quick), options.device)
    cards = [
        torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count() * (options.device == "cuda"))
    ]
    lines = [
        f"# psdesc {psdesc.__version__} on {', '.join(cards) or 'the CPU alone'}",
        f"\ntorch {torch.__version__}. {'Failed' if failures else 'Passed'}.\n",
        "| Step | Passed | Time | Figures |\n|---|---|---|---|",
        *rows,
        "",
        *failures,
    ]
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text("\n".join(lines) + "\n")
    print(*failures, f"Wrote {options.report}.", sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
