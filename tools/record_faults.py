"""Train the jobs of tests/corpus/faults/own_cases.yaml on real Paddle, and record the verdicts.

    PYTHONPATH=. .venv-paddle-2.6/bin/python tools/record_faults.py [--runs N] [NAME_GLOB...]

Each run adds to the counts in own_recordings.json. Without names, the cases that have too few runs are run.
"""

import argparse
import json
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import run_on_paddle
import yaml

from tests.validate.edits import write_edited

CORPUS = Path(__file__).resolve().parent.parent / "tests/corpus"
RECORDINGS = CORPUS / "faults/own_recordings.json"


def train(case, timeout):
    base = CORPUS / "faults/_bases" / case["base"]
    job = json.loads((base / "case.json").read_text())
    model = run_on_paddle.load_model(CORPUS / "models" / job["model"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_edited(base, Path(scratch), case)
        return run_on_paddle.run(folder, model, job["servers"], job["trainers"], timeout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=30, help="seconds until the verdict is hang")
    args = parser.parse_args()
    run_on_paddle.isolate()
    cases = yaml.safe_load((CORPUS / "faults/own_cases.yaml").read_text())
    recorded = json.loads(RECORDINGS.read_text()) if RECORDINGS.exists() else {}
    for name, case in cases.items():
        if args.names and not any(fnmatch(name, glob) for glob in args.names):
            continue
        done = 0 if args.names else sum(recorded.get(name, {}).values())
        for _ in range(args.runs - done):
            report = train(case, args.timeout)
            counts = recorded.setdefault(name, {})
            counts[report["verdict"]] = counts.get(report["verdict"], 0) + 1
            print(name, json.dumps({k: v for k, v in report.items() if k != "log"}), flush=True)
            lines = (f"  {json.dumps(n)}: {json.dumps(recorded[n])}" for n in cases if n in recorded)
            RECORDINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
