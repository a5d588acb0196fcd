"""The fix of a failed launch can be followed."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import psdesc
from psdesc._core.catalog.faults import KNOWN_FAULTS, MOVED, RENAMED_ARGUMENTS, known_fault
from psdesc._model.reader_failures import reader_failure
from tests.rehearse.jobs import lay_out
from tests.support import ROOT

HERE = Path(__file__).parent
CASES = yaml.safe_load((HERE / "faults.yaml").read_text())
LOOP = "for epoch in range(args.epochs):"


def errors_of(*command, **options):
    return [each for each in psdesc.rehearse(command, **options).findings if each.severity == "error"]


def line_of(finding):
    return Path(finding.file).read_text().splitlines()[finding.line - 1]


@pytest.mark.paddle
@pytest.mark.slow
def test_each_known_fault_is_real_and_its_way_round_works(python):
    ending = (
        f"sys.path.append({str(ROOT)!r})\n__import__('try_faults').try_all(globals())\n"
        "paddle.static.save_inference_model('served', slots, [hidden], executor)\n"
    )
    lay_out(Path(), edit={LOOP: ending + LOOP})
    shutil.copy(HERE / "try_faults.py", ".")
    Path("cases.json").write_text(json.dumps([CASES, MOVED, RENAMED_ARGUMENTS]))
    [crash] = [e for e in errors_of(python, "train.py", logs="logs") if e.rule == "launch-failed"]
    assert "static.save_inference_model" in line_of(crash)
    assert KNOWN_FAULTS["static_save_inference_model"].way_round in crash.fix

    [printed] = re.findall(r"^results: (.*)", Path("logs/trainer-0.log").read_text(), re.MULTILINE)
    results, wrong_names = json.loads(printed)
    assert results.keys() == KNOWN_FAULTS.keys() and wrong_names == []
    for name, (failures, of_the_way_round) in results.items():
        assert of_the_way_round is None, name
        for failure in failures:
            assert failure and known_fault(*failure) is KNOWN_FAULTS[name], (name, failure)
            assert CASES[name].get("says", "") in failure[0]


@pytest.mark.paddle
@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "rule", "at", "says"),
    [
        (
            "os.environ['TRAINING_ROLE'] = 'TRAINER'\nos.environ['PADDLE_TRAINER_ID'] = '0'\nfleet.init()",
            "launch-role",
            "TRAINING_ROLE",
            "started as server 0, it acts as trainer 0.*Do not set `TRAINING_ROLE`",
        ),
        (
            "paddle.static.Executor(paddle.CPUPlace()).run(fetch_list=[os])",
            "launch-failed",
            "Executor",
            r"Paddle's own code raised this, at paddle/base/executor.py:\d+. Check .* passes to `run`",
        ),
        (
            "import paddle.fluid as fluid\nx = fluid.data('x', [1])\n"
            "fluid.layers.reduce_sum(fluid.layers.lrn(x), dim=1)",
            "launch-failed",
            "import paddle.fluid",
            "static.data` for `paddle.fluid.data`.*`axis=` for `dim=`.*known for `paddle.fluid.layers.lrn`",
        ),
    ],
    ids=["role", "inside", "moved"],
)
def test_the_fix_goes_by_whose_code_failed(python, script, rule, at, says):
    Path("train.py").write_text(f"import os\nimport paddle\nfrom paddle.distributed import fleet\n{script}\n")
    [error] = errors_of(python, "train.py")
    assert error.rule == rule and at in line_of(error)
    assert re.search(says, f"{error.message} {error.fix}"), error


def test_one_command_installs_all_that_a_script_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("import json\nimport absent_one\nimport own\n")
    Path("own.py").write_text(
        "from absent_two.inner import x\ntry:\n    import optional\nexcept OSError:\n    pass\n"
    )
    [error] = errors_of(sys.executable, "train.py")
    assert f"`{sys.executable} -m pip install absent_one absent_two`" in error.fix


TRACEBACK = 'Traceback (most recent call last):\n  File "/job/reader.py", line 7, in <module>\n    int(x)\n'


@pytest.mark.parametrize(
    ("printed", "cause", "fix"),
    [
        (
            "pyenv: python3.7: command not found\n\nIt exists in:\n  3.7.17\n\nSee 'pyenv help'.\n",
            "pyenv: python3.7: command not found",
            "such as `python3`",
        ),
        ("sh: 1: ./parse: not found\n", "sh: 1: ./parse: not found", "Install that program"),
        (f"INFO error rate 0\n{TRACEBACK}ValueError: bad\nid\nINFO bye\n", "ValueError: bad", "by hand"),
        (
            f"{TRACEBACK}KeyError: 1\n\nDuring that:\n\n{TRACEBACK}OwnProblem: no\n",
            "OwnProblem: no",
            "by hand",
        ),
        (
            f"awk: fatal: division by zero\n{TRACEBACK}BrokenPipeError: x\n",
            "awk: fatal: division by zero",
            "by hand",
        ),
        (f"{TRACEBACK}ModuleNotFoundError: No module named 'paddle'\n", "No module named", "whole path"),
        ("UserWarning: error ahead\ngave up\n", "gave up", "by hand"),
        ("", "it exits with code 3", "by hand"),
    ],
)
def test_a_failing_reader_is_quoted_by_its_cause(printed, cause, fix):
    failure = reader_failure(3, printed)
    assert cause in failure.cause and "\n" not in failure.cause and fix in failure.fix
