"""Count psdesc's false passes and false alarms on jobs that `record.py` has trained on real Paddle.

    python tools/hunt/score.py FOLDER 1-200 [--engine paddle]    # with tools/ on PYTHONPATH

Each job goes through `generate`, and then `smoke` on its own data. A job that Paddle fails and psdesc passes
is a false pass; one that Paddle trains and psdesc refuses is a false alarm. Exits 1 if there is either, or a
job that psdesc could not run. A job that Paddle trains in some runs and fails in others is unsteady: refusing
it is right, and its passes are counted apart.
"""

import argparse
import collections
import json
import shutil
import sys
import tempfile
from pathlib import Path

import psdesc
from hunt.jobs import BATCH, data_lines, read_job, seeds
from psdesc._model.reader import read_model
from psdesc._run.torch_engine.run import one_launcher

UNSEEN_IN_LOSS = ("cvm-layout", "accessor-unfit")
"""Rules about damaged columns, with which a loss can still fall. The plain run cannot refute them."""
DEADLINE_S = 120
KINDS = {
    ("trains", 0): "right pass",
    ("fails", 1): "right failure",
    ("fails", 0): "FALSE PASS",
    ("trains", 1): "FALSE ALARM",
    ("unsteady", 0): "unsteady, passed",
    ("unsteady", 1): "unsteady, refused",
}


def check(folder, **options):
    """The report of the first step that refuses the job, or else that of the smoke run."""
    _, launch, net = read_job(folder)
    cluster = {key: launch[key] for key in ("servers", "trainers")}
    program, checkpoint = folder / "program", folder / "checkpoint"
    named = folder / "losses.json"
    losses = json.loads(named.read_text()) if named.exists() else None
    with tempfile.TemporaryDirectory() as work:
        if not losses or not all(each.optimizer_ops for each in read_model(program, losses=losses).programs):
            # The model or its `minimize` raised, so a user would have only the code to give.
            program, losses = shutil.copy(Path(__file__).with_name("static_model.py"), work), None
        generated = psdesc.generate(program, folder / "config.yaml", loss=losses, **cluster)
        if not generated.passed:
            return generated
        data = Path(work, "train.txt")
        data.write_text("".join(data_lines(net, launch["seed"])))
        load = checkpoint if checkpoint.exists() else None
        return psdesc.smoke(generated, data=data, batch_size=BATCH, load=load, **options)


def score(folder, **options):
    """The kind of verdict, and psdesc's errors."""
    try:
        findings = check(folder, **options).findings
        code = int(any(finding.severity == "error" for finding in findings))
    except psdesc.PsdescError as error:
        findings, code = error.findings, error.exit_code
    errors = [finding for finding in findings if finding.severity == "error"]
    kind = KINDS.get((json.loads((folder / "paddle.json").read_text())["verdict"], code), "NOT RUN")
    unseen = kind == "FALSE ALARM" and all(error.rule in UNSEEN_IN_LOSS for error in errors)
    return "not scored" if unseen else kind, errors


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=seeds, help="such as 7, 1-200 or 3,10-12")
    parser.add_argument("--engine", default="torch", choices=["torch", "paddle"])
    parser.add_argument("--verbose", action="store_true", help="a line for every job")
    arguments = parser.parse_args()
    counts = collections.Counter()
    with one_launcher():
        for folder in (arguments.folder / f"seed_{seed}" for seed in arguments.seeds):
            paddle = json.loads((folder / "paddle.json").read_text())
            if paddle["verdict"] == "unclear":
                counts["unclear"] += 1
                continue
            kind, errors = score(folder, engine=arguments.engine, timeout=DEADLINE_S)
            counts[kind] += 1
            if kind.isupper() or kind == KINDS["unsteady", 0] or arguments.verbose:
                seen = [
                    run.get("log") or run.get("loss_over_guessing") or run["outcome"]
                    for run in paddle["runs"]
                ]
                said = " | ".join(f"{error.rule}: {error.message}" for error in errors)[:400] or "passed"
                print(f"{folder}: {kind}. Paddle: {seen}. psdesc: {said}", flush=True)
    print(dict(counts))
    return any(kind.isupper() for kind in counts)


if __name__ == "__main__":
    sys.exit(main())
