"""Where weights go when tasks, feeds and tables change, and what a refusal asks to give up."""

import json
import re
import shlex

import numpy as np
import pytest

import psdesc
from tests.migrate.jobs import Change, assert_carried_over, generate, pulled, spec, table

pytestmark = pytest.mark.paddle
ITEM, USER = table("item"), table("user")
CLICK, BUY = "logit = layers(x, 8, 1)", "other = log_loss(layers(x, 8, 1), feed('bought'))"
NORMED = "logit = layers(nn.BatchNorm1D(x.shape[1])(x), 8, 1)"
MAXIMUM = "logit = layers(paddle.concat([x, paddle.stack(rows[:2], 1).max(1)], 1), 8, 1)"
SQUARED = "loss = paddle.mean(paddle.square(logit - label))"
BY_HAND = "p = F.sigmoid(logit); loss = -paddle.mean(label * paddle.log(p) + (1 - label) * paddle.log(1 - p))"
BOTH = "y = feed('both', 2); loss = log_loss(logit, y[:, :1]) + log_loss(second, y[:, 1:])"
HEAD = "logit = h[:, {0}:{0} + 1]; other = log_loss(h[:, {1}:{1} + 1], feed('bought'))"
POOLS = "e = paddle.stack(rows, 1); logit = layers(paddle.concat([e.{}(1), e.{}(1)], 1), 8, 1)"
TWINS = "main = layers(x, 8, 1{})", "aux = layers(x, 8, 1{})"
NAMED_TWINS = TWINS[0].format(", name='main'"), TWINS[1].format(", name='aux'")
PLAIN_TWINS = [line.format("") for line in TWINS]
ON_ONE_LABEL = "logit = main; loss = {} * log_loss({}, label) + {} * log_loss({}, label)"
EXPERTS = "logit = layers(paddle.stack([F.relu(layers(x, *sizes)) for sizes in ([8], {})], 1).sum(1), 8, 1)"
MADE_UP = table(None, feed="item", kind="dense"), table(None, feed="user", kind="dense")
SERVED_MADE_UP = table(None, slots=1, feed="item"), table(None, slots=1, feed="user")


def code(*lines, tables=(), **more):
    return spec(*tables, code="\n".join(lines), **more)


def slots(name, *names, **more):
    return {**table(name, **more), "slots": list(names)}


CARRIED = {
    "task_added_first": (code(CLICK), code(BUY, CLICK)),
    "tasks_swapped": (code(CLICK, BUY), code(BUY, CLICK)),
    "tower_widened_to_match": (code(BUY.replace("8", "4"), CLICK), code(BUY, CLICK)),
    "task_added_to_squared_error": (code(CLICK, SQUARED), code(BUY, CLICK, SQUARED)),
    "task_added_to_loss_by_hand": (code(CLICK, BY_HAND), code(BUY, CLICK, BY_HAND)),
    "labels_in_one_feed": (
        code(CLICK, "second = layers(x, 8, 1)", BOTH),
        code("second = layers(x, 8, 1)", CLICK, BOTH),
    ),
    "outputs_of_one_layer": (code(CLICK), code("h = layers(x, 8, 2)", HEAD.format(1, 0))),
    "shared_layer_parted": (
        code(
            "h = F.relu(layers(x, 8)); other = log_loss(layers(h, 1), feed('bought')); logit = layers(h, 1)"
        ),
        code(BUY, CLICK),
    ),
    "named_head_on_the_same_label": (
        code("logit = layers(x, 8, 1, name='main')"),
        code("other = log_loss(layers(x, 8, 1, name='aux'), label); logit = layers(x, 8, 1, name='main')"),
    ),
    "head_with_another_loss_on_the_same_label": (
        code(CLICK, SQUARED),
        code(CLICK, f"{SQUARED} + log_loss(layers(x, 1), label)"),
    ),
    "named_heads_on_one_label_swapped": (
        code(*NAMED_TWINS, ON_ONE_LABEL.format(1, "main", 1, "aux")),
        code(*NAMED_TWINS[::-1], ON_ONE_LABEL.format(1, "aux", 1, "main")),
    ),
    "weighted_heads_on_one_label_swapped": (
        code(*PLAIN_TWINS, ON_ONE_LABEL.format(1, "main", 0.3, "aux")),
        code(*PLAIN_TWINS[::-1], ON_ONE_LABEL.format(0.3, "aux", 1, "main")),
    ),
    "two_layers_added_to_an_expert": (
        code(EXPERTS.format([8])),
        code(EXPERTS.format([8, 8, 8])),
    ),
    "residual_added": (
        code(CLICK),
        code("h = F.relu(layers(x, 8)); logit = layers(h + F.relu(layers(h, 8)), 1)"),
    ),
    "two_blocks_added_before_a_layer": (
        code("logit = layers(x, 8, 8, 1)"),
        code("h = F.relu(layers(x, 8))", *["h = h + layers(h, 8, 8)"] * 2, "logit = layers(h, 8, 1)"),
    ),
    "layer_and_tower_added": (code(CLICK), code("logit = layers(x, 8, 8, 1) + layers(x, 1)")),
    "normed_residual_added": (
        code(CLICK),
        code("h = F.relu(layers(x, 8)); logit = layers(h + nn.BatchNorm1D(8)(layers(h, 8)), 1)"),
    ),
    "widened_under_batch_norm": (code(NORMED), code(NORMED, tables=(table("item", 25), table("user", 25)))),
    "maximum_widened": (code(MAXIMUM), code(MAXIMUM, tables=(table("item", 8), USER))),
    "table_split": (spec(), spec(slots("item", "item_0"), slots("history", "item_1", width=7), USER)),
    "table_split_and_renamed": (spec(), spec(slots("b", "item_1"), slots("a", "item_0"), USER)),
    "made_up_name_added_first": (spec(*MADE_UP), spec(table(None, feed="context", kind="dense"), *MADE_UP)),
    "made_up_name_added_on_old_slots": (
        spec(*MADE_UP),
        spec(table(None, 3, feed="user", kind="dense"), *MADE_UP[::-1]),
    ),
}
ADVISED = {
    "task_removed": (
        code(BUY, CLICK),
        code("logit = layers(x, 9, 9, 1)"),
        [f"linear_{n}.{k}_0" for n in (0, 2) for k in "wb"],
    ),
    "output_of_one_layer_replaced": (
        code("h = layers(x, 8, 2)", HEAD.format(1, 0)),
        code("h = layers(x, 8, 2)", HEAD.format(0, 1).replace("bought", "liked")),
        ["linear_2.w_0[:,0:1]"],
    ),
    "layer_narrowed": (spec(sizes=[8, 6]), spec(sizes=[5, 6]), ["linear_0.w_0[:,5:8]"]),
    "embedding_narrowed": (spec(), spec(table("item", 3), USER), ["item[:,3:]"]),
    "dense_embedding_cut": (
        spec(table("item", kind="dense", rows=30)),
        spec(table("item", 3, kind="dense")),
        ["item[21:]", "item[:,3:]"],
    ),
    "slot_moved": (
        spec(),
        spec(slots("item", "item_0"), slots("user", "user_0", "user_1", "item_1")),
        ["item_1"],
    ),
    "counters_dropped": (
        spec(table("item", 7, cvm="keep")),
        spec(table("item", 7, cvm="drop")),
        ["linear_0.w_0[4:6]", "linear_0.w_0[11:13]"],
    ),
    "gate_added": (
        code(CLICK),
        code("logit = layers(x * 2 * F.sigmoid(layers(x, 24)), 8, 1)"),
        ["predictions"],
    ),
    "tanh_layer_added": (
        code(CLICK),
        code("logit = layers(F.relu(layers(x, 8)), 8, 1, act=F.tanh)"),
        ["predictions"],
    ),
    "pooling_changed_and_reordered": (
        spec(table("item", pool="sum"), table("user", pool="sum")),
        spec(table("user", pool="max"), table("item", pool="max")),
        ["predictions"],
    ),
}
OTHERS = {
    "feature_inserted": (spec(), spec(dense=[0, 4, 1, 2, 3])),
    "feature_removed": (spec(), spec(dense=[0, 2, 3])),
    "head_on_the_same_label": (code(CLICK), code("other = log_loss(layers(x, 8, 1), label)", CLICK)),
    "output_on_the_same_label": (
        code(CLICK),
        code("h = layers(x, 8, 2)", "other = log_loss(h[:, 1:], label); logit = h[:, :1]"),
    ),
    "other_label": (code(CLICK), code(CLICK, "loss = log_loss(logit, feed('bought'))")),
    "label_masked": (code(CLICK), code(CLICK, "loss = log_loss(logit, label * feed('valid'))")),
    "two_pools_changed": (code(POOLS.format("sum", "max")), code(POOLS.format("min", "mean"))),
    "unknown_op_added": (code(CLICK), code("logit = layers(paddle.flip(x, [1]), 8, 1)")),
    "activation": (spec(), spec(activation="tanh")),
    "made_up_names_swapped": (spec(*SERVED_MADE_UP), spec(*SERVED_MADE_UP[::-1])),
}


@pytest.fixture(scope="module")
def changes(call_paddle, tmp_path_factory):
    root, cases = tmp_path_factory.mktemp("placement"), CARRIED | ADVISED | OTHERS
    programs = [Change.programs(root / name, *case[:2]) for name, case in cases.items()]
    call_paddle(root, "save_programs", {folder: job for each in programs for folder, job in each.items()})
    return lambda name: Change(root / name, *cases[name][:2])


def advice(report, option="reset"):
    fixes = " ".join(finding.fix or "" for finding in report.findings)
    return shlex.split(" ".join(re.findall(f"`(--{option} [^`]+)`", fixes)))[1::2]


def rules(report):
    return [(finding.rule, finding.severity) for finding in report.findings]


@pytest.mark.parametrize("name", CARRIED)
def test_each_prediction_keeps_its_weights(name, changes, call_paddle):
    report = assert_carried_over(changes(name), call_paddle)
    assert {finding.rule for finding in report.findings} <= {"migration-unsure"}


@pytest.mark.parametrize("name", ADVISED)
def test_a_refusal_asks_for_no_more_than_is_lost(name, changes, call_paddle):
    change = changes(name)
    resets = advice(change.migrate())
    assert sorted(resets) == sorted(ADVISED[name][2])
    if name in ("task_removed", "output_of_one_layer_replaced"):
        assert_carried_over(change, call_paddle, reset=resets)
        return
    assert change.migrate(reset=resets).passed
    old, new = pulled(change.old, change.checkpoint), pulled(change.new, change.out)
    first, last = old["linear_0.w_0"], max(name for name in old if name.startswith("linear"))
    assert any(np.array_equal(old[last], values) for values in new.values())
    if name == "layer_narrowed":
        assert np.array_equal(new["linear_0.w_0"], first[:, :5])
    elif name in ("embedding_narrowed", "dense_embedding_cut"):
        assert np.array_equal(new["item"], old["item"][:21, :3])
        assert np.array_equal(new["linear_0.w_0"][4:10], first[[4, 5, 6, 9, 10, 11]])
    elif name == "pooling_changed_and_reordered":
        assert np.array_equal(new["linear_0.w_0"], np.concatenate([first[:4], first[14:], first[4:14]]))


def test_a_wider_feed_states_its_assumption_until_it_is_told(changes, call_paddle):
    change = changes("feature_inserted")
    assumed = change.migrate(dry_run=True)
    assert rules(assumed) == [("migration-assumes", "warning")]
    assert advice(assumed, "features") == ["dense=0-3,new"]
    assert assert_carried_over(change, call_paddle, features={"dense": "0,new,1-3"}).findings == ()
    for text, words in (("0-3", "lists 4 columns"), ("0-4", "`0-4` is no column"), ("0,0-3", "twice")):
        with pytest.raises(psdesc.CannotRunError, match=words):
            change.migrate(features={"dense": text}, dry_run=True)


def test_a_narrower_feed_is_refused_until_its_columns_are_named(changes):
    change = changes("feature_removed")
    assert rules(change.migrate()) == [("migration-loses", "error")]
    assert rules(change.migrate(features={"dense": "0,2-3"})) == [("migration-loses", "warning")]
    old, new = pulled(change.old, change.checkpoint), pulled(change.new, change.out)
    assert np.array_equal(new["linear_0.w_0"], np.delete(old["linear_0.w_0"], 1, 0))


def test_two_heads_on_one_label_need_a_name(changes, call_paddle):
    change = changes("head_on_the_same_label")
    refused = change.migrate()
    assert rules(refused) == [("migration-unproven", "error")]
    was, now = advice(refused, "rename")[1].split("=")
    assert_carried_over(change, call_paddle, rename={was: now})


def test_two_outputs_of_a_layer_on_one_label_need_the_users_word(changes, call_paddle):
    change = changes("output_on_the_same_label")
    refused = change.migrate()
    assert rules(refused) == [("migration-unproven", "error")]
    assert "`--same-order`" in refused.findings[0].fix
    assert rules(assert_carried_over(change, call_paddle, same_order=True)) == [
        ("migration-unproven", "warning")
    ]


def test_a_tower_goes_to_another_label_only_if_told(changes, call_paddle):
    change = changes("other_label")
    assert advice(change.migrate(), "rename") == ["label=bought"]
    assert_carried_over(change, call_paddle, rename={"label": "bought"})
    masked = changes("label_masked")
    assert "`--same-order`" in masked.migrate().findings[0].fix
    assert_carried_over(masked, call_paddle, same_order=True)


@pytest.mark.parametrize("name", ["two_pools_changed", "unknown_op_added"])
def test_giving_up_predictions_vouches_for_no_order(name, changes):
    change = changes(name)
    refused = change.migrate(reset="predictions")
    assert not refused.passed
    assert "`--same-order`" in refused.findings[0].fix
    assert ("migration-unproven", "warning") in rules(change.migrate(reset="predictions", same_order=True))
    old, new = pulled(change.old, change.checkpoint), pulled(change.new, change.out)
    assert np.array_equal(new["linear_0.w_0"], old["linear_0.w_0"])


def test_a_slice_must_be_a_part_of_its_parameter(changes):
    change = changes("embedding_narrowed")
    for text in ("item[:,1:]", "item[3:]", "linear_0.w_0[:,8:]", "linear_0.b_0[:,1:]", "linear_0.w_0[:]"):
        with pytest.raises(psdesc.CannotRunError, match="`--reset"):
            change.migrate(reset=text, dry_run=True)


def test_without_programs_only_the_manifests_can_show_the_order(changes, tmp_path):
    def folders(change):
        for side, job in zip(("old", "new"), change.specs, strict=True):
            generate(job, change.folder / side, out=tmp_path / change.folder.name / side)
            (tmp_path / change.folder.name / side / "model.jsonl").unlink()
        return change.checkpoint, tmp_path / change.folder.name / "old", tmp_path / change.folder.name / "new"

    def keep_wiring(lines):
        for file in (folder / "manifest.json" for folder in paths[1:]):
            manifest = json.loads(file.read_text())
            file.write_text(json.dumps({**manifest, "wiring": manifest["wiring"][lines]}))
        return rules(psdesc.migrate(*paths, dry_run=True))

    swapped = changes("made_up_names_swapped")
    assert not psdesc.migrate(*folders(swapped), reset="dense", dry_run=True).passed
    first, second = swapped.migrate(dry_run=True).details["plan"][:2]
    assert (first["old_name"], second["old_name"]) == (second["name"], first["name"])
    paths = folders(changes("activation"))
    assert rules(psdesc.migrate(*paths, dry_run=True)) == [("migration-unproven", "error")]
    assert rules(psdesc.migrate(*paths, dry_run=True, same_order=True)) == [("migration-unproven", "warning")]
    # The last release wrote no digest of the whole dataflow, and Paddle writes no manifest.
    assert keep_wiring(slice(-1)) == [("migration-unsure", "warning")]
    assert keep_wiring(slice(0)) == [("migration-unproven", "error")]
    assert rules(psdesc.migrate(paths[0], paths[1], paths[1], dry_run=True)) == []
