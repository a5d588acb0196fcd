"""Keep what real Paddle 2.6.2 saves in the first job of each checkpoint pair.

    .venv-paddle-2.6/bin/python tools/record_checkpoints.py

A job that several pairs start from goes to `tests/corpus/checkpoints/own_NAME` once, under the first name.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import run_on_paddle
from record_checkpoint_pairs import JOB, PAIRS, run_cluster

CHECKPOINTS = Path(__file__).resolve().parent.parent / "tests/corpus/checkpoints"


def main():
    run_on_paddle.isolate()
    pairs_of = {}
    for name, (changes, _) in PAIRS.items():
        pairs_of.setdefault(json.dumps(JOB | changes), []).append(f"own_{name}")
    for job, pairs in pairs_of.items():
        folder = CHECKPOINTS / pairs[0]
        shutil.rmtree(folder, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            if not run_cluster(json.loads(job), work, "before", work / "descriptor"):
                sys.exit(f"{pairs[0]} failed\n{(work / 'log').read_text()[-3000:]}")
            for table in (work / "before").glob("[0-9]*"):
                shutil.copytree(table, folder / "model" / table.name)
        (folder / "case.json").write_text(json.dumps({"pairs": pairs}, indent=1) + "\n")
        print(folder.name, flush=True)


if __name__ == "__main__":
    main()
