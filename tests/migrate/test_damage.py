"""Every kind of damage to a checkpoint, through every command that reads one."""

import shutil

import pytest

import psdesc
from psdesc._checkpoint import damage
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._job.descriptors.reader import read_descriptors
from psdesc._job.job import Job
from psdesc._run import smoke
from psdesc._run.guard.loads import Load, LoadJudge
from tests.migrate.damage import CASES, HARMLESS
from tests.migrate.jobs import lines_in, write_checkpoint
from tests.migrate.test_rows import KEYS, PROGRAM, job
from tests.support import ROOT

KINDS = {name: kind for name, kind in vars(damage).items() if isinstance(kind, damage.Damage)}
TESTED_WITH_THEIR_LAYOUT = {"GEO_FILES", "NO_TENSOR", "BAD_TENSOR"}
READ_PAST = ("checkpoint-stray", "checkpoint-not-finite", "checkpoint-key-twice")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    write_checkpoint(job(folder / "job"), folder / "saved", KEYS)
    job(folder / "resharded", shards=7)
    return folder


def rehearsals_check(descriptors, saved):
    """What `rehearse` and `attach` find when a script calls `load_model`."""
    judge = LoadJudge(Job(read_descriptors(descriptors)), lambda _: None, MIB)
    folder = StoredPath.unresolved(saved)
    return judge.judge(Load("load_model", "yesterday", 0, None, Location("train.py", 9), folder, folder))


def torch_engines_load(descriptors, saved):
    """What `--no-validate` leaves to the run itself."""
    from psdesc._run.torch_engine.trainer.checkpoint_files import CheckpointFiles

    list(CheckpointFiles(smoke.prepare_job(descriptors), saved, []).checkpoint().tables)
    return psdesc.Report()


@pytest.fixture
def findings_of(sound, tmp_path, monkeypatch):
    """Damages a copy, and gives each command's findings about it. No cluster is started."""
    monkeypatch.setattr(smoke, "start_launcher", lambda: None)
    monkeypatch.setattr(smoke, "run_and_judge", lambda *_: psdesc.Report())
    saved, old = shutil.copytree(sound / "saved", tmp_path / "saved"), sound / "job"
    commands = {
        "validate": lambda: psdesc.validate(old, checkpoint=saved),
        "smoke": lambda: psdesc.smoke(old, load=saved),
        "smoke on paddle": lambda: psdesc.smoke(old, load=saved, engine="paddle"),
        "inspect": lambda: psdesc.inspect(saved, old),
        "migrate": lambda: psdesc.migrate(
            saved, old, old, tmp_path / "migrate", old_program=PROGRAM, program=PROGRAM
        ),
        "reshard": lambda: psdesc.migrate(
            saved, old, sound / "resharded", tmp_path / "reshard", old_program=PROGRAM, program=PROGRAM
        ),
        "torch's load": lambda: torch_engines_load(old, saved),
    }

    def damaged_by(case):
        case.apply(saved)
        found = {"rehearse": rehearsals_check(old, saved)}
        for name, command in commands.items():
            try:
                findings = command().findings
            except psdesc.InputError as error:
                findings = error.findings
            found[name] = [finding for finding in findings if finding.rule.startswith("checkpoint")]
        return found

    return damaged_by


def test_every_kind_has_a_case_and_a_row_in_the_manual():
    assert {case.kind for case in CASES.values()} | TESTED_WITH_THEIR_LAYOUT == set(KINDS)
    manual = (ROOT / "docs/guides/checkpoints.md").read_text()
    assert [name for name, kind in KINDS.items() if f"`{kind.rule.id}`" not in manual] == []


@pytest.mark.parametrize("name", CASES)
def test_every_command_names_the_same_damage(name, findings_of, sound, tmp_path):
    case = CASES[name]
    kind, found = KINDS[case.kind], findings_of(case)
    first = found["validate"][0]
    assert (first.rule, first.severity) == (kind.rule.id, kind.rule.severity)
    assert first.message.endswith(kind.paddle) and case.words in first.message
    assert case.line in (None, first.line)

    def same(finding):
        return finding.rule == first.rule and finding.message.endswith(kind.paddle)

    for command in ("smoke", "smoke on paddle", "inspect"):
        assert [(f.severity, f.file, f.line) for f in found[command] if same(f)][:1] == [
            (first.severity, first.file, first.line)
        ], command
    said = found["rehearse"][0]
    assert (said.severity, said.line, said.message.endswith(kind.paddle)) == (first.severity, 9, True)
    # The torch engine's servers judge the length of a dense part, and of its lines, themselves.
    if first.severity == "error" and case.kind not in ("DENSE_LENGTH", "DENSE_COLUMNS"):
        assert any(map(same, found["torch's load"]))
    for command in ("migrate", "reshard"):
        out = tmp_path / command
        assert {f.severity for f in found[command] if same(f)} == {"warning" if out.exists() else "error"}
        if case.kind != "UNUSED_TABLE":
            assert out.exists() == (first.rule in READ_PAST)
        if first.rule == "checkpoint-stray":
            assert_is_sound(out, sound, command)
    assert not list(tmp_path.glob(".*"))


def assert_is_sound(out, sound, command):
    for table in ("000", "001"):
        assert sorted(lines_in(out / table)) == sorted(lines_in(sound / "saved" / table))
    report = psdesc.validate(sound / ("job" if command == "migrate" else "resharded"), checkpoint=out)
    assert [finding for finding in report.findings if finding.rule.startswith("checkpoint")] == []


@pytest.mark.parametrize("name", HARMLESS)
def test_no_command_minds_what_paddle_loads_rightly(name, findings_of, sound, tmp_path):
    found = findings_of(HARMLESS[name])
    assert found == {command: [] for command in found}
    for command in ("migrate", "reshard"):
        assert_is_sound(tmp_path / command, sound, command)
