"""What every command has in common."""

import os
import subprocess
import sys

import pytest

import psdesc
from psdesc._cli.commands import cli
from tests.support import ROOT, run, run_json

CRITEO = ROOT / "examples/criteo_dnn"


def python(script, *args, **options):
    return subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, **options)


@pytest.mark.parametrize("command", cli.commands)
def test_help_has_examples(command):
    done = run(command, "--help")
    assert done.code == 0
    assert f"psdesc {command}" in done.stdout.partition("Examples:")[2]


def test_version():
    assert run("--version").stdout == f"psdesc {psdesc.__version__}\n"


def test_a_mistyped_command_or_job_gets_a_suggestion():
    command, job = run("valdiate"), run("check", "criteo_asnyc", "--no-smoke", "--project", ROOT)
    assert (command.code, job.code) == (2, 2)
    assert "Did you mean `validate`" in command.stderr
    assert "Did you mean `criteo_async`" in job.stdout


def test_a_usage_error_is_still_json():
    done = run_json("generate", "--servers", "many")
    assert (done.code, done.json["format_version"], done.errors[0]["rule"]) == (2, 1, "cannot-run")


@pytest.mark.parametrize(
    ("words", "offered"), [("psdesc val", "validate"), ("psdesc check --no", "--no-smoke")]
)
def test_shell_completion(words, offered):
    env = {"_PSDESC_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert run(env=env).stdout == f"plain,{offered}\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(no_color, coloured):
    reader, terminal = os.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([sys.executable, "-m", "psdesc", "validate", "missing"], stdout=terminal, env=env)
    output = os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)
    assert b"missing" in output
    assert (b"\x1b[" in output) == coloured


def in_shell(script, *arguments, cwd=ROOT):
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "psdesc", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    "command", ["validate baselines/criteo_async", "diff --job criteo_geo --format json", "schema project"]
)
def test_output_to_a_full_disk_is_exit_2(command):
    done = in_shell('"$@" > /dev/full', *command.split())
    assert (done.returncode, done.stderr) == (2, "psdesc cannot write its output: No space left on device.\n")


def test_a_closed_stdout_keeps_the_exit_code():
    done = in_shell('"$@" >&-', "validate", "examples/criteo_dnn/warmup.yaml")
    assert (done.returncode, done.stderr) == (1, "")


def test_a_current_folder_that_is_gone(tmp_path):
    done = in_shell('mkdir gone && cd gone && rmdir ../gone && "$@"', "check", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "")
    assert "no longer exists" in done.stdout


def test_the_static_commands_import_neither_torch_nor_paddle(tmp_path):
    script = f"""
import sys
from psdesc._cli.commands import cli

for command in (
    ["generate", "--program", "{CRITEO}", "--strategy", "{CRITEO}/async.yaml", "--out", "{tmp_path}"],
    ["validate", "{tmp_path}", "--program", "{CRITEO}", "--format", "sarif"],
    ["diff", "{tmp_path}", "{ROOT}/baselines/criteo_geo"],
    ["explain", "rule-replaced"],
    ["--help"],
):
    try:
        cli(command)
    except SystemExit as end:
        assert end.code == (command[0] == "diff"), command
sys.exit(str(sorted({{"torch", "paddle"}} & sys.modules.keys())))
"""
    assert python(script).stderr == "[]\n"


def test_generate_loads_only_what_its_job_needs(tmp_path):
    script = f"""
import sys
from psdesc._cli.commands import cli

try:
    cli(["generate", "--program", "{CRITEO}", "--strategy", "{CRITEO}/async.yaml", "--out", "{tmp_path}"])
except SystemExit as end:
    assert end.code == 0
print(*sys.modules, file=sys.stderr)
"""
    loaded = python(script).stderr.split()
    assert "psdesc._generate.plan.one_ps" in loaded
    others = ("deepdiff", "jinja2", "rich", "psdesc._check.comparison", "psdesc._run", "psdesc._project")
    pslib = ("psdesc._generate.plan.pslib",)
    assert [name for name in loaded if name.startswith(others + pslib)] == []


def test_the_public_names_all_exist():
    assert all(callable(getattr(psdesc, name)) for name in psdesc.__all__)
    with pytest.raises(AttributeError):
        psdesc.genrate  # noqa: B018
