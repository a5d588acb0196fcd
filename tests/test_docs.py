"""The manual and the examples work as written."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, paddle_python, run, run_process

README = (ROOT / "README.md").read_text()
QUICK_START = (ROOT / "docs/quickstart.md").read_text()
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "tests/corpus/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCRIPTS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)


@pytest.fixture
def clone(tmp_path):
    for name in ("examples", "baselines"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "psdesc.yaml", tmp_path)
    return tmp_path


def output(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: "-".join(script.split()[:2]))
def test_the_commands_of_the_readme(script, clone):
    for program, *arguments in (shlex.split(line, comments=True) for line in script.splitlines()):
        if program == "make":
            # This is `make test` running, and tests/project has the jobs of `make demo`.
            wanted = {"demo": "psdesc check", "rehearsal": "psdesc rehearse", "test": "pytest"}[arguments[0]]
            assert wanted in output("make", "--dry-run", *arguments)
        elif program == "pip":
            # tests/test_packaging.py resolves the dependencies.
            offline = [
                "--dry-run",
                "--no-index",
                "--no-build-isolation",
                "--no-deps",
                "--quiet",
                "--report",
                "-",
            ]
            (plan,) = json.loads(output(sys.executable, "-m", "pip", *arguments, *offline))["install"]
            assert plan["requested_extras"] == ["smoke"]
            assert any(re.match(r"torch.*'smoke'", each) for each in plan["metadata"]["requires_dist"])
        else:
            done = run_process(*arguments, cwd=clone)
            assert (program, done.code) == ("psdesc", 0), done.stdout


def test_the_commands_of_the_quick_start(clone, monkeypatch):
    """Those that train are the README's and the examples', which other tests run."""
    monkeypatch.chdir(clone)
    lines = "".join(re.findall(r"```sh\n(.*?)```", QUICK_START, re.DOTALL)).splitlines()
    commands = [line.split()[1:] for line in lines if line.startswith("psdesc ")]
    static = [
        words for words in commands if words[0] in ("explain", "generate", "validate", "init", "accept")
    ]
    assert [run(*words).code for words in static] == [0] * 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_page_installs_psdesc_by_name(page):
    assert not re.search(r"pip install ['\"]?psdesc", page.read_text())


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = (page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").rglob("*.md"))
    assert [page for page in pages if f"({page})" not in index] == ["README.md"]


@pytest.mark.parametrize("page", [README, QUICK_START], ids=["readme", "quick start"])
def test_the_finding_that_is_shown_is_real(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    ((command, printed),) = re.findall(r"```console\n\$ psdesc (.*?)\n(.*?)```", page, re.DOTALL)
    assert run(*command.split()).stdout == printed


def test_the_example_of_the_library_page(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/library.md").read_text(), re.DOTALL)
    exec(code, {})
    assert "breaks-checkpoint" in capsys.readouterr().out


@pytest.mark.paddle
@pytest.mark.parametrize("example", ["criteo_dnn", "downpour_cvm", "downpour_plain"])
def test_each_saved_program_comes_from_its_source(example, tmp_path):
    source = ROOT / "examples" / example
    shutil.copy(source / "model.py", tmp_path)
    output(paddle_python(), tmp_path / "model.py", env={"PYTHONPATH": str(ROOT)}, timeout=120)
    saved = [file.relative_to(source) for file in source.rglob("*") if file.suffix in (".pb", ".txt")]
    assert len(saved) >= 3
    assert [file for file in saved if (tmp_path / file).read_bytes() != (source / file).read_bytes()] == []


def test_what_is_made_from_the_code_is_current():
    files = runpy.run_path(str(ROOT / "tools/write_reference.py"))["reference_files"]()
    assert [file.name for file, text in files.items() if file.read_text() != text] == [], (
        "Run `make generated`."
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]
