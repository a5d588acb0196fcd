"""Changes to the model: the op and its line, the grade, and the `migrate` command that goes with it."""

import shlex
import shutil

import pytest

import psdesc
from tests.diff.helpers import BEHAVIOUR, BREAKS, NO_EFFECT
from tests.migrate import test_models, test_placement
from tests.migrate.conftest import call_paddle, fork_servers  # noqa: F401
from tests.migrate.jobs import Change, generate, spec, table
from tests.migrate.test_placement import CLICK, USER, code
from tests.support import run, run_json

pytestmark = pytest.mark.paddle
DROPOUT = "logit = layers(F.dropout(x, {}), 8, 1)"
NAMED = {
    "activation": (spec(), spec(activation="tanh"), BREAKS, "The op `relu` becomes `tanh`"),
    "pooling": (
        spec(table("item", pool="sum")),
        spec(table("item", pool="average")),
        BREAKS,
        "In the op `sequence_pool`, `pooltype` SUM -> AVERAGE, in 2 places",
    ),
    "swapped": (
        spec(),
        spec(USER, table("item")),
        BREAKS,
        "The op `concat` reads its inputs in another order",
    ),
    "scaled": (code(CLICK), code("logit = layers(x * 2, 8, 1)"), BREAKS, "The model gains the op `scale`"),
    "unscaled": (code("logit = layers(x * 2, 8, 1)"), code(CLICK), BREAKS, "The model loses the op `scale`"),
    "dropout_rate": (
        code(DROPOUT.format(0.5)),
        code(DROPOUT.format(0.2)),
        BEHAVIOUR,
        "`dropout_prob` 0.5 -> 0.2",
    ),
    "metric": (code(CLICK), code(CLICK, "logit.max(1)"), BEHAVIOUR, "gains the op `reduce_max`. No loss"),
    "names_shifted": (code(CLICK), code("nn.Linear(1, 1)", CLICK), NO_EFFECT, "only its name changes"),
    "table_renamed": (spec(), spec(table("film", feed="item"), USER), NO_EFFECT, "is renamed from `item`"),
}
PAIRS = {
    **{name: test_models.CARRIED[name] for name in ("table_added", "layer_added", "another_loss")},
    **{name: test_models.REFUSED[name] for name in ("table_removed", "layer_narrowed")},
    "tasks_swapped": test_placement.CARRIED["tasks_swapped"],
    "task_removed": test_placement.ADVISED["task_removed"],
    "other_slot": (spec(), spec(table("item", feed="film"), USER)),
    "shards_renamed": (spec(), spec(table("video", feed="item", shards=3), USER)),
    "made_up_names_swapped": test_placement.OTHERS["made_up_names_swapped"],
    **NAMED,
}


@pytest.fixture(scope="module")
def changes(call_paddle, tmp_path_factory):  # noqa: F811
    root = tmp_path_factory.mktemp("diffed")
    programs = [Change.programs(root / name, *case[:2]) for name, case in PAIRS.items()]
    call_paddle(root, "save_programs", {folder: job for each in programs for folder, job in each.items()})
    return lambda name: Change(root / name, *PAIRS[name][:2])


def folders(change, tmp_path):
    for side, job in zip(("old", "new"), change.specs, strict=True):
        generate(job, change.folder / side, out=tmp_path / f"{side} job")
    return tmp_path / "old job", tmp_path / "new job"


@pytest.mark.parametrize("name", NAMED)
def test_one_change_is_one_finding_that_names_it(name, changes):
    change = changes(name)
    (finding,) = psdesc.diff(change.old, change.new).findings
    assert (finding.rule, NAMED[name][3] in finding.message) == (NAMED[name][2], True), finding
    assert finding.rule == NO_EFFECT or finding.line


@pytest.mark.parametrize("name", PAIRS)
def test_diff_and_migrate_agree_and_the_printed_command_runs(name, changes, tmp_path):
    change = changes(name)
    old, new = folders(change, tmp_path)
    report = psdesc.diff(old, new, fail_on="checkpoint")
    if report.passed:
        planned = psdesc.migrate(change.checkpoint, old, new, dry_run=True)
        assert planned.passed and {step["action"] for step in planned.details["plan"]} == {"kept"}
        return
    assert all(report.details["repair"] in f.fix for f in report.findings if f.rule == BREAKS)
    words = shlex.split(report.details["repair"].replace("CHECKPOINT", str(change.checkpoint)))
    done = run_json(*words[1:-2], "--dry-run")
    assert done.code == 0, done.findings
    steps = done.json["plan"]
    assert "--reset" in words or any(step["action"] != "kept" or step["changes"] for step in steps)


def test_a_folder_shows_the_ops_line_and_a_program_its_source(changes, tmp_path):
    change = changes("activation")
    old, new = folders(change, tmp_path)
    (stored,) = psdesc.diff(old, new).findings
    assert '"op": "tanh"' in (new / "model.jsonl").read_text().splitlines()[stored.line - 1]
    (built,) = psdesc.diff(old, new, program=change.folder / "new").findings
    assert (stored.file, built.file.endswith("migration.py")) == (str(new / "model.jsonl"), True)


@pytest.mark.parametrize(("name", "said"), [("swapped", "`linear_0.w_0`"), ("activation", "something else")])
def test_against_a_folder_without_a_model_its_digests_show_the_break(name, said, changes, tmp_path):
    change = changes(name)
    old, new = folders(change, tmp_path)
    (old / "model.jsonl").unlink()
    (finding,) = psdesc.diff(old, new).findings
    assert (finding.rule, said in finding.message) == (BREAKS, True)
    assert "--old-program OLD_PROGRAM" in finding.fix
    assert not psdesc.migrate(change.checkpoint, old, new, dry_run=True).passed


def test_the_command_that_check_prints_for_a_project_runs(changes, fresh, tmp_path):
    change = changes("swapped")
    fresh.edit("ads.yaml", "  emb:\n    shard_num: 10", "  item: {shard_num: 4}\n  user: {shard_num: 4}")
    (fresh.path / "psdesc.yaml").write_text(
        "jobs:\n  ads: {program: model, strategy: ads.yaml, servers: 2}\n"
    )
    shutil.copytree(change.folder / "old", "model")
    assert run("accept").code == 0
    for command in (("init",), ("add", "."), ("commit", "-m", "Start")):
        fresh.git(*command)
    assert run("smoke", "baselines/ads", "--steps", "2", "--save", "saved").code == 0
    shutil.copytree(change.folder / "new", "model", dirs_exist_ok=True)
    for index, command in enumerate((["check", "--no-smoke"], ["diff", "--against", "HEAD"])):
        (finding,) = run_json(*command).errors
        assert finding["file"].endswith("migration.py")
        words = shlex.split(finding["fix"].split("`")[-2].replace("CHECKPOINT", "saved"))
        assert run(*words[1:-1], tmp_path / str(index), "--dry-run").code == 0
    assert run_json("diff", "saved", "baselines/ads").findings == []
    assert run("accept", "--break-checkpoints").code == 0
    printed = run_json("diff", "saved", "baselines/ads").json
    assert printed["repair"] == "psdesc migrate saved --to baselines/ads --out MIGRATED"
    assert run(*printed["repair"].split()[1:]).code == 0
    assert run_json("diff", "MIGRATED", "baselines/ads").findings == []
