"""`make gpu-check`: psdesc on a GPU, against the same on the CPU. It needs no Paddle and no network.

Exits 0 if all agree, 1 if not, and 2 without a GPU or a package. `--device cpu` runs the steps on the CPU.
"""

import argparse
import faulthandler
import importlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT_S, WINDING_UP_S = 480, 30
PACKAGES = {
    **{name: name for name in ("torch", "numpy", "click", "cloudpickle", "deepdiff", "fsspec", "isal")},
    **{name: name for name in ("jinja2", "psutil", "pyarrow", "pytest", "rich")},
    "google.protobuf": "protobuf",
    "yaml": "pyyaml",
}
"""By module, the package that has it."""

Case = Callable[[], str | None]
"""It raises if it fails, and may return figures for the report."""


def missing_packages() -> dict[str, str]:
    """With the cause of each. A package that only another one needs goes by its module's name."""
    missing = {}
    for module, package in PACKAGES.items():
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            absent = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
            is_another = absent and not module.startswith(absent)
            missing.setdefault(absent.replace("_", "-") if is_another else package, str(error))
    return missing


def run(steps: Mapping[str, Mapping[str, Case]], deadline: float) -> Iterator[tuple[str, list[str]]]:
    """For each step, its row of the report and its failures. Each failure is printed when it happens."""
    for title, cases in steps.items():
        began, figures, failures = time.monotonic(), [], []
        for name, case in cases.items():
            try:
                if time.monotonic() >= deadline:
                    raise TimeoutError("not run, as the time is up")
                figures += filter(None, [case()])
            except Exception as error:  # whatever a GPU raises, the other cases still run
                cause = " ".join(str(error).split())[:600]
                failures.append(f"- {title}, {name}: {type(error).__name__}: {cause}")
                print(failures[-1], flush=True)
        passed, seconds = len(cases) - len(failures), time.monotonic() - began
        row = f"| {title} | {passed} of {len(cases)} | {seconds:.0f} s | {' '.join(figures)} |"
        print(row, flush=True)
        yield row, failures


def check(device: str, report: Path, *, quick: bool, began: float) -> int:
    import torch

    import psdesc
    from psdesc._run.torch_engine.run import one_launcher
    from tools import gpu_cases

    deadline = began + LIMIT_S - WINDING_UP_S
    try:
        target = gpu_cases.Target(device, deadline, quick=quick)
    except psdesc.CannotRunError as error:
        print(f"Nothing was checked. {error.findings[0].message}", file=sys.stderr)
        return 2
    title = f"psdesc {psdesc.__version__} and torch {torch.__version__} on {target.description}"
    print(title, flush=True)
    steps = {
        step: {name: partial(case, target) for name, case in cases.items()}
        for step, cases in gpu_cases.steps(quick=quick).items()
    }
    rows, failures = ["| Step | Passed | Time | Figures |", "|---|---|---|---|"], []
    report.parent.mkdir(parents=True, exist_ok=True)

    def write(outcome: str) -> None:
        report.write_text("\n".join([f"# {title}", "", outcome, "", *rows, "", *failures]) + "\n")

    write("Unfinished.")
    with one_launcher():
        for row, own_failures in run(steps, deadline):
            rows.append(row)
            failures += own_failures
            write("Unfinished.")
    seconds = time.monotonic() - began
    outcome = f"{'Failed' if failures else 'Passed'} in {seconds:.0f} s{', with --quick' if quick else ''}."
    write(outcome)
    print(f"{outcome} Wrote {report}.")
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-check.md")
    parser.add_argument(
        "--quick", action="store_true", help="one short case of each step that starts clusters"
    )
    options = parser.parse_args()
    began = time.monotonic()
    # A call that hangs on the card takes no signal. This says where it is, and exits 1.
    faulthandler.dump_traceback_later(LIMIT_S - 1, exit=True)
    if missing := missing_packages():
        for package, cause in missing.items():
            print(f"{sys.executable} cannot import {package}: {cause}.", file=sys.stderr)
        if "torch" in missing:
            fix = "Use the Python that has this machine's torch: `make gpu-check PYTHON=...`."
        else:
            names = " ".join(missing)
            fix = f'Where there is a network, run `make gpu-wheels ALSO="{names}"`, and bring .whl here.'
        print(f"Nothing was checked. {fix}", file=sys.stderr)
        return 2
    return check(options.device, options.report, quick=options.quick, began=began)


if __name__ == "__main__":
    sys.exit(main())
