"""Edited copies of the example script. Run as a module, it shows what a plain launch does with a slip."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support import ROOT, paddle_python, run

SLIPS = yaml.safe_load(Path(__file__).with_name("slips.yaml").read_text())
PRIVATE = ["unshare", "-rnupf", "--kill-child", "--mount-proc", "sh", "-c"]
PRIVATE += ['ip link set lo up; hostname localhost; ulimit -c 0; exec "$@"', "-"]
HELPERS = """
program = paddle.static.default_main_program()

def train(dataset):
    executor.train_from_dataset(program, dataset)

def made(files, kind="InMemoryDataset"):
    dataset = paddle.base.DatasetFactory().create_dataset(kind)
    dataset.set_use_var([click, *slots])
    dataset.set_batch_size(16)
    dataset.set_pipe_command(f"{sys.executable} reader.py")
    dataset.set_filelist(files)
    return dataset

"""


def lay_out(folder, edit=None, reader=None, **_):
    shutil.copytree(ROOT / "examples/fleet_script", folder, dirs_exist_ok=True)
    for name, edits in (("train.py", edit), ("reader.py", reader)):
        text = (folder / name).read_text()
        for old, new in (edits or {}).items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (folder / name).write_text(text)


def rehearse(*arguments):
    return run("rehearse", "--format", "json", *arguments)


def ending_with(code):
    """The example, with `code` in place of its loop. There, `train` is one pass and `made` a new dataset."""
    script = Path("train.py").read_text()
    Path("train.py").write_text(script[: script.index("for epoch in")] + HELPERS + code)


def said(report):
    """Each finding as its severity, its rule, the line that it points at, and its words."""

    def source(finding):
        return Path(finding.file).read_text().splitlines()[finding.line - 1] if finding.line else ""

    return [f"{f.severity} {f.rule} <{source(f).strip()}> {f.message} {f.fix}" for f in report.findings]


def assert_said(report, *patterns):
    """Each pattern is found, and each error and warning is of one."""
    lines = said(report)
    assert not [p for p in patterns if not any(re.search(p, line) for line in lines)], "\n".join(lines)
    serious = [line for line in lines if not line.startswith("note")]
    assert not [line for line in serious if not any(re.search(p, line) for p in patterns)]


def plain_launch(folder, trainers=1, **_):
    script = folder / "train.py"
    printing = ", dataset, fetch_list=[loss], fetch_info=['cost'], print_period=1)"
    script.write_text(script.read_text().replace(", dataset)", printing))
    launch = ["-m", "paddle.distributed.fleet.launch", "--server_num=1", f"--worker_num={trainers}"]
    command = [*PRIVATE, paddle_python(), *launch, "--log_dir", "log", "train.py", "--epochs", "3"]
    code = subprocess.run(
        ["timeout", "-s", "KILL", "45", *command], cwd=folder, capture_output=True
    ).returncode
    logs = "".join(path.read_text(errors="replace") for path in sorted(folder.glob("log/*")))
    losses = re.findall(r"cost(?:\[\d*\])?:\[([^\]]+)\]", logs)
    errors = dict.fromkeys(re.findall(r"\b\w+Error: (?!`Term).{0,90}|not equal to expect.{0,40}", logs))
    return f"exit {code}, {len(losses)} batches, losses {losses[:1]} to {losses[-1:]}, {list(errors)[:3]}"


if __name__ == "__main__":
    for name in sys.argv[1:] or SLIPS:
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), **SLIPS[name])
            print(f"{name}: {plain_launch(Path(folder), **SLIPS[name])}", flush=True)
