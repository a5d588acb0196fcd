"""All that blocks one of PaddleRec's trainers is named in one run, with values that work.

The trainers here are stand-ins that fail at once, since the blockers are read from the files.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import psdesc

MODEL = Path("models/rank/ctr")
RUNNER = {
    "train_data_dir": "data/sample",
    "train_reader_path": "rows",
    "pipe_command": f"python {MODEL}/pipe.py",
    "train_batch_size": 2,
    "thread_num": 1,
    "epochs": 1,
    "print_interval": 1,
    "use_gpu": False,
    "sync_mode": "async",
}
FILES = {
    "tools/static_ps_trainer.py": "assert False\n",
    "tools/static_ps_online_trainer.py": "self.prefetch_next_dataset(day, pass_id)\n",
    "tools/utils/static_ps/common_ps.py": "import yaml\nclass YamlHelper:\n    def load_yaml(self, file):\n"
    "        return {f'runner.{k}': v for k, v in yaml.safe_load(open(file))['runner'].items()}\n",
    f"{MODEL}/static_model.py": "class StaticModel:\n    def net(self):\n"
    "        self.inference_target_var = 1\n",
    f"{MODEL}/rows.py": "class RecDataset:\n    def __init__(self, files, config):\n"
    "        self.files = files\n"
    "    def __iter__(self):\n        print('reading')\n"
    "        return ([[int(line)], [0.5, 2.0]] for file in self.files for line in open(file))\n",
    f"{MODEL}/pipe.py": "import json\n",
    f"{MODEL}/data/sample/part-0": "7\n",
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def write(name, **changes):
    runner = {key: value for key, value in (RUNNER | changes).items() if value is not None}
    (MODEL / name).write_text(yaml.safe_dump({"runner": runner}))


def errors_of(*options, trainer="static_ps_trainer.py"):
    report = psdesc.rehearse(["python", f"tools/{trainer}", "-m", f"{MODEL}/job.yaml", *options])
    return [finding for finding in report.findings if finding.severity == "error"]


def followed(errors, **written):
    """Runs the commands of the fixes, and returns the config with their values."""
    fixes = " ".join(error.fix for error in errors)
    for command in re.findall(r"[Rr]un `(cp [^`]+)`", fixes):
        subprocess.run(command, shell=True, check=True)
    written |= yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", fixes)))
    write("job.yaml", **written)
    return RUNNER | written


def test_one_round_of_fixes_leaves_no_blocker_and_gives_a_reader_that_works():
    write("config.yaml", pipe_command=None)
    broken = {"train_data_dir": "full", "pipe_command": None, "thread_num": None, "sync_mode": None}
    broken |= {"reader_type": "InMemoryDataset", "use_auc": True, "parse_ins_id": True}
    write("job.yaml", **broken)
    *blockers, failure = errors_of()
    assert (failure.rule, "other errors first" in failure.fix) == ("launch-failed", True)
    lines = (MODEL / "job.yaml").read_text().splitlines()
    keys = [lines[blocker.line - 1].strip().partition(":")[0] for blocker in blockers]
    assert keys == ["use_auc", "train_data_dir", "reader_type", "runner"]
    assert {blocker.file for blocker in blockers} == {f"{MODEL}/job.yaml"}

    runner = followed(blockers, **broken)
    assert (runner["reader_type"], runner["parse_ins_id"]) == ("InmemoryDataset", False)
    assert [error.rule for error in errors_of()] == ["launch-failed"]
    command = f"{runner['pipe_command']} {MODEL}/job.yaml tools/utils/static_ps"
    done = subprocess.run(command, shell=True, input="7\n8\n", capture_output=True, text=True)
    assert done.stdout == "1 7 2 0.5 2.0\n1 8 2 0.5 2.0\n"


def test_a_pipe_command_is_judged_as_the_trainer_rewrites_it():
    (MODEL / "pipe.py").write_text("import absent_hash\n")
    write("job.yaml", pipe_command=f"python2.1 {MODEL}/pipe.py", train_reader_path="pipe", epochs=None)
    command, modules, _ = errors_of("-o", "runner.epochs=2")
    assert "`python2.1` is not installed, and the trainer will not find `pipe.py`" in command.message
    assert command.fix == 'Set `pipe_command: "python pipe.py"` under `runner`.'
    assert (modules.file, modules.fix.endswith("pip install absent_hash`.")) == (f"{MODEL}/pipe.py", True)


def test_the_online_trainer_needs_its_model_its_days_and_no_prefetch():
    online = {"train_data_dir": "days", "start_day": 20260101, "end_day": "20260102", "split_interval": 720}
    write("job.yaml", **online, model_save_path="out", prefetch=True)
    assert "Launch it with static_ps_trainer.py" in errors_of(trainer="static_ps_online_trainer.py")[0].fix

    names = ("inference_feed_vars", "thread_stat_var_names", "metric_list", "metric_types")
    with (MODEL / "static_model.py").open("a") as model:
        model.writelines(f"        self.{name} = []\n" for name in names)
    for split in ("20260101/0000", "20260101/1200", "20260102/0000"):
        Path("days", split).mkdir(parents=True)
    days, quotes, prefetch, _ = errors_of(trainer="static_ps_online_trainer.py")
    assert "`days/20260102/1200` does not exist" in days.message
    assert '`start_day: "20260101"`' in quotes.fix and "`prefetch: false`" in prefetch.fix
