"""Migrate the checkpoints that `on_paddle.py train` has saved, for `on_paddle.py judge` to load.

python tools/hunt_migrations/migrate.py FOLDER 1-100    # with tools/ on PYTHONPATH
"""

import argparse
import json
import re
import shlex
import shutil
from pathlib import Path

from hunt.jobs import seeds

import psdesc
from hunt_migrations.pairs import CHANGES, SEEDS_PER_JOB, draw_pair, strategy_of


def describe(job, home):
    out = home / "descriptors"
    shutil.rmtree(out, ignore_errors=True)
    report = psdesc.generate(home / "program", strategy_of(job), servers=job["servers"], trainers=1, out=out)
    if not report.passed:
        raise psdesc.InputError(*report.findings)
    return out


def migrate(folder, seed):
    """What psdesc made of the pair, and its first error."""
    old, new, changes, with_programs = draw_pair(seed)
    before, after = folder / f"job_{seed // SEEDS_PER_JOB}", folder / f"seed_{seed}"
    effects = {CHANGES[name][1] for name in changes}
    shutil.rmtree(after / "migrated", ignore_errors=True)
    paths = before / "checkpoint", describe(old, before), describe(new, after), after / "migrated"
    programs = {"old_program": before / "program", "program": after / "program", **new["options"]}
    report = psdesc.migrate(*paths, **(programs if with_programs else new["options"]))
    if report.passed:
        return "carried over", ""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if "may refuse" in effects or not with_programs:
        return "refused", errors[0].message
    # Giving up a task that is gone must cost the others nothing.
    asked = shlex.split(" ".join(re.findall("`(--reset [^`]+)`", " ".join(e.fix or "" for e in errors))))[
        1::2
    ]
    may_obey = "drops" in effects and "predictions" not in asked
    if may_obey and psdesc.migrate(*paths, **programs, reset=asked).passed:
        return "carried over without a removed task", ""
    return "refused needlessly", errors[-1].message


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=seeds, help="such as 7, 1-100 or 3,10-12")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        try:
            kind, said = migrate(arguments.folder, seed)
        except psdesc.PsdescError as error:
            kind, said = "NOT RUN", str(error)
        (arguments.folder / f"seed_{seed}/outcome.json").write_text(json.dumps({"kind": kind, "said": said}))


if __name__ == "__main__":
    main()
