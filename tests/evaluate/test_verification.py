"""`migrate` runs both jobs before it publishes. Wrong migrations are made here on purpose."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import psdesc
from psdesc._checkpoint.migration import plan, rows
from psdesc._run.networks.node import KERNELS
from tests.evaluate.criteo import PROGRAM, auc, strategy, write_data
from tests.migrate.jobs import Change, spec, table
from tests.support import run, run_json

ITEM, USER = table("item"), table("user")
CLICK, BUY = (
    "logit = layers(x, 8, 1, name='click')",
    "other = log_loss(layers(x, 8, 1, name='buy'), feed('bought'))",
)
CHANGES = {
    "reordered": (spec(), spec(USER, table("item", 7, 3))),
    "two_tasks": (spec(code=f"{CLICK}; {BUY}"), spec(code=f"{BUY}; {CLICK}")),
    "feature_inserted": (spec(), spec(dense=[0, 4, 1, 2, 3])),
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory, call_paddle):
    folder = tmp_path_factory.mktemp("programs")
    wanted = {
        k: v for name, pair in CHANGES.items() for k, v in Change.programs(folder / name, *pair).items()
    }
    call_paddle(folder, "save_programs", wanted)
    return folder


@pytest.fixture
def change(programs, tmp_path):
    def make(name):
        for side in ("old", "new"):
            (tmp_path / side).symlink_to(programs / name / side)
        return Change(tmp_path, *CHANGES[name])

    return make


def mismatch(monkeypatch, wrong):
    """Lets `wrong` change the moves that the matching has found."""
    place = plan.place

    def wrongly(*arguments):
        placement = place(*arguments)
        wrong(placement.moves)
        return placement

    monkeypatch.setattr(plan, "place", wrongly)


def swap_sources(moves, one, other):
    first, second = moves[one], moves[other]
    moves[one], moves[other] = first._replace(old=second.old), second._replace(old=first.old)


def swap_two_rows(moves, name="linear_0.w_0"):
    places = moves[name].places.reshape(moves[name].new.shape).copy()
    places[[5, 6]] = places[[6, 5]]
    moves[name] = moves[name]._replace(places=places.ravel())


def assert_refused(report, change, label):
    (error,) = [each for each in report.findings if each.severity == "error"]
    assert (error.rule, f"`{label}`" in error.message) == ("migration-mismatch", True)
    assert not report.details["verification"]["verified"]
    assert [path.name for path in change.folder.iterdir() if "migrated" in path.name] == []


@pytest.mark.paddle
@pytest.mark.parametrize("wrong", [swap_two_rows, lambda moves: swap_sources(moves, "item", "user")])
def test_a_wrong_match_is_not_published(wrong, change, monkeypatch):
    made = change("reordered")
    with monkeypatch.context() as patch:
        mismatch(patch, wrong)
        assert_refused(made.migrate(), made, "label")
    assert made.migrate().details["verification"]["verified"]


@pytest.mark.paddle
def test_towers_that_swap_their_labels_are_not_published(change, monkeypatch):
    def wrong(moves):
        for name in ("0_w", "0_b", "1_w", "1_b"):
            swap_sources(moves, f"click{name}", f"buy{name}")

    made = change("two_tasks")
    mismatch(monkeypatch, wrong)
    report = made.migrate()
    assert [each.rule for each in report.findings] == ["migration-mismatch"] * 2
    assert not made.out.exists()


@pytest.mark.paddle
def test_a_reset_accounts_only_for_its_own_task(change, monkeypatch):
    made = change("two_tasks")
    with monkeypatch.context() as patch:
        mismatch(patch, lambda moves: swap_two_rows(moves, "click0_w"))
        assert_refused(made.migrate(reset="buy*"), made, "label")
    found = made.migrate(reset="buy*").details["verification"]
    assert {task["label"]: task["accounted_for"] for task in found["tasks"]} == {
        "label": False,
        "bought": True,
    }
    assert found["verified"]


@pytest.mark.paddle
def test_the_old_job_takes_its_slots_from_the_new_jobs_data(change):
    made, random = change("feature_inserted"), np.random.default_rng(0)
    slots = ["label", "dense", *ITEM["slots"], *USER["slots"]]
    columns = [
        random.integers(0, 2, (30, 1)),
        random.normal(size=(30, 5)),
        *random.integers(0, 20, (4, 30, 1)),
    ]
    write_data(made.folder / "data.txt", columns)
    (made.folder / "new/slots.txt").write_text("\n".join(slots) + "\n")
    made = Change(made.folder, *made.specs)
    report = made.migrate(features={"dense": "0,new,1-3"}, data=made.folder / "data.txt")
    found = report.details["verification"]
    assert (found["verified"], found["examples"], found["made_up"]) == (True, 30, False)
    assert found["old"]["loss"] == pytest.approx(found["new"]["loss"])


@pytest.fixture
def command(criteo, tmp_path):
    psdesc.generate(PROGRAM, strategy(shards=7), servers=3, trainers=1, out=tmp_path / "new")
    (tmp_path / "new/model.jsonl").unlink()
    jobs = ["--from", criteo.descriptors, "--to", tmp_path / "new", "--out", tmp_path / "out"]
    return ["migrate", criteo.checkpoint, *jobs, "--old-program", PROGRAM, "--program", PROGRAM]


def test_the_last_line_says_that_it_was_verified(command, criteo, tmp_path):
    assert "was verified on 256 made-up examples" in run(*command).stdout.splitlines()[-1]
    record = json.loads((tmp_path / "out/psdesc-record.json").read_text())
    assert record["migration"]["verification"]["verified"]
    again = run_json(*command, "--data", criteo.data).json
    expected = auc(criteo.predictions(), criteo.labels)
    assert again["verification"]["new"]["auc"] == pytest.approx(expected, abs=1e-4)
    assert "on 300 examples" in again["summary"] and "The AUC was" in again["summary"]


def test_rows_that_are_written_wrongly_are_not_published(command, tmp_path, monkeypatch):
    between = rows.between

    def wrongly(old, new):
        right = between(old, new)
        weight = right.new.place("embed_w")[0]
        return replace(right, words=(*right.words[:weight], b"0", *right.words[weight + 1 :]))

    monkeypatch.setattr(rows, "between", wrongly)
    done = run_json(*command)
    assert (done.code, [each["rule"] for each in done.errors]) == (1, ["migration-mismatch"])
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("why", ["PyTorch", "`relu` operator", "--old-program", "no id of the data"])
def test_the_last_line_says_why_it_was_not(why, command, tmp_path, monkeypatch):
    if why == "PyTorch":
        monkeypatch.setitem(sys.modules, "torch", None)
    elif why == "--old-program":
        command = command[:-4]
    elif why == "no id of the data":
        (data := tmp_path / "data.txt").write_text(f"1 0 {'1 777 ' * 26}13 {'0 ' * 13}\n")
        command += ["--data", data]
    else:
        monkeypatch.delitem(KERNELS, "relu")
    done = run(*command)
    last = done.stdout.splitlines()[-1]
    assert (done.code, "not verified" in last, why in last) == (0, True, True), done.stdout
    assert (tmp_path / "out/000").is_dir()


def test_wrong_data_stops_a_migration_before_it_starts(command, tmp_path):
    (data := tmp_path / "data.txt").write_text("1 0 1 5\n")
    assert run_json(*command, "--data", data).errors[0]["line"] == 1
    assert run_json(*command[:-4], "--data", data).code == run_json(*command, "--reader", "cat").code == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.txt", "new"]
