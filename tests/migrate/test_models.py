"""Changes to a model. Paddle itself runs both sides, on the old checkpoint and on the migrated one."""

import json
import shlex

import numpy as np
import pytest

import psdesc
from tests.migrate.jobs import (
    Change,
    assert_carried_over,
    generate,
    lines_in,
    pulled,
    spec,
    table,
    table_options,
    write_checkpoint,
)

pytestmark = pytest.mark.paddle
ITEM, USER = table("item"), table("user")
KEEP, DROP = {"cvm": "keep", "width": 7}, {"cvm": "drop", "width": 7}
PAIR = table("a", slots=1, role="left"), table("b", slots=1, role="right")
WIDER_PAIR = [{**each, "width": 8} for each in PAIR]

CARRIED = {
    "unchanged": (spec(), spec()),
    "table_added": (spec(), spec(ITEM, table("context"), USER)),
    "dense_table_added": (spec(), spec(table("context", kind="dense"), ITEM, USER)),
    "inputs_swapped": (spec(), spec(USER, ITEM)),
    "slot_added": (spec(), spec(table("item", slots=3), USER)),
    "embedding_widened": (spec(), spec(table("item", 9, rule="SparseAdamSGDRule"), USER)),
    "from_width_one": (spec(table("item", 1), USER), spec()),
    "layers_widened": (spec(sizes=[8, 6]), spec(sizes=[12, 9])),
    "layer_added": (spec(), spec(sizes=[8, 8])),
    "layers_added_and_widened": (spec(sizes=[8, 6]), spec(sizes=[10, 12, 7, 6], dropout=True)),
    "prelu_widened": (spec(activation="prelu"), spec(sizes=[12], activation="prelu")),
    "batch_norm_widened": (spec(norm="batch"), spec(USER, ITEM, sizes=[12], norm="batch")),
    "before_layer_norm": (spec(norm="layer"), spec(table("item", 7, 3), USER, norm="layer")),
    "through_data_norm": (
        spec(data_norm=True),
        spec(USER, table("new"), table("item", 7, 3), data_norm=True),
    ),
    "data_norm_added": (spec(), spec(data_norm=True)),
    "pooling_added": (spec(), spec(table("item", pool="average"), USER)),
    "pooled_and_widened": (spec(table("item", pool="sum"), USER), spec(USER, table("item", 8, pool="sum"))),
    "counters_added": (
        spec(),
        spec(table("item", **KEEP), table("user", **DROP, accessor="CtrDoubleAccessor")),
    ),
    "through_cvm": (spec(table("item", **KEEP)), spec(table("new", **KEEP), table("item", 9, cvm="keep"))),
    "dense_to_sparse": (spec(table("item", kind="dense"), USER), spec(table("item", 7), USER)),
    "sparse_to_dense": (spec(), spec(table("item", 7, kind="dense", rows=30), USER)),
    "dense_embedding_grown": (
        spec(table("item", kind="dense")),
        spec(table("item", 7, kind="dense", rows=30)),
    ),
    "branch_put_first": (spec(branches=[[8], [8]]), spec(branches=[[4], [8], [8]])),
    "branches_swapped": (spec(branches=[[8], [6, 4]]), spec(branches=[[6, 4], [8]])),
    "branch_added_to_logit": (spec(add_branches=True), spec(branches=[[4], [8]], add_branches=True)),
    "cross_network": (spec(cross=True), spec(table("item", slots=3), USER, cross=True)),
    "fm_widened": (spec(fm=True), spec(table("item", 8), table("user", 8), fm=True)),
    "wide_part_added": (spec(), spec(ITEM, USER, table("wide", 1, role="wide", kind="dense"))),
    "dot_product_widened": (spec(ITEM, *PAIR), spec(ITEM, *WIDER_PAIR)),
    "another_loss": (spec(), spec(loss="logits", servers=3, d2sum=False)),
}
REFUSED = {
    "embedding_narrowed": (spec(), spec(table("item", 3), USER), "`item` narrows", ["item"]),
    "table_removed": (spec(data_norm=True), spec(ITEM, data_norm=True), "no embedding `user`", ["user"]),
    "table_renamed": (spec(), spec(table("video", feed="item"), USER), "--rename item=video", ["item"]),
    "table_frozen": (spec(), spec(ITEM, table("user", kind="frozen")), "not trained", ["user"]),
    "slot_removed": (spec(), spec(table("item", slots=1), USER), "`item_1`", ["item_1"]),
    "rows_removed": (
        spec(table("item", kind="dense", rows=30)),
        spec(table("item", kind="dense")),
        "30",
        ["item"],
    ),
    "data_norm_removed": (spec(data_norm=True), spec(), "`norm.batch_sum`", ["norm"]),
    "layer_narrowed": (spec(), spec(sizes=[6]), "`linear_0.w_0` (24 x 8)", ["linear_*"]),
    "layer_norm_widened": (spec(norm="layer"), spec(norm="layer", sizes=[9]), "layer_norm", ["predictions"]),
    "padding_added": (
        spec(),
        spec(table("item", padding=3), USER),
        "`padding_idx` of `item`",
        ["predictions"],
    ),
    "counters_dropped": (
        spec(table("item", **KEEP)),
        spec(table("item", **DROP)),
        "`cvm` on `item`",
        ["linear_*"],
    ),
    "second_task": (spec(second_task="relu"), spec(second_task="tanh"), "`relu`", ["predictions"]),
    "activation": (spec(sizes=[8, 8]), spec(sizes=[8, 8], activation="tanh"), "`relu`", ["predictions"]),
    "pooling": (spec(table("item", pool="sum")), spec(table("item", pool="max")), "pool", ["predictions"]),
    "slot_added_to_fm": (spec(fm=True), spec(table("item", slots=3), USER, fm=True), "sum", ["predictions"]),
}
SAME_SIZES = {
    "swapped": (spec(), spec(USER, ITEM)),
    "renamed": (spec(), spec(table("film", feed="item"), USER)),
    "other_slot": (spec(), spec(table("item", feed="film"), USER)),
    "no_weights_move": (spec(), spec(activation="tanh", dropout=True)),
    "shards_renamed": (spec(), spec(table("video", feed="item", shards=3), USER)),
}


@pytest.fixture(scope="module")
def changes(call_paddle, tmp_path_factory):
    """Returns a function, since a refusal's test goes on to migrate."""
    root, cases = tmp_path_factory.mktemp("changes"), CARRIED | REFUSED | SAME_SIZES
    programs = {
        k: v for name, case in cases.items() for k, v in Change.programs(root / name, *case[:2]).items()
    }
    call_paddle(root, "save_programs", programs)
    return lambda name: Change(root / name, *cases[name][:2])


@pytest.mark.parametrize("name", CARRIED)
def test_the_new_model_predicts_the_same_and_all_of_it_can_learn(name, changes, call_paddle):
    assert_carried_over(changes(name), call_paddle)


@pytest.mark.parametrize("name", REFUSED)
def test_a_loss_is_refused_by_name_until_it_is_reset(name, changes):
    change, (*_, words, resets) = changes(name), REFUSED[name]
    report = change.migrate()
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert errors[0].rule == ("migration-differs" if resets == ["predictions"] else "migration-loses")
    assert words in str(errors[0])
    assert errors[0].file.endswith("migration.py")
    assert sorted(path.name for path in change.folder.iterdir()) == ["checkpoint", "new", "old"]

    flags = [word for error in errors for word in shlex.split(error.fix.split("`")[-2])]
    assert change.migrate(reset=flags[1::2], dry_run=True).passed
    allowed = change.migrate(reset=resets)
    assert allowed.passed
    assert errors[0].rule in [finding.rule for finding in allowed.findings if finding.severity == "warning"]
    assert pulled(change.new, change.out)


def test_a_reset_table_costs_only_the_weights_that_read_it(changes, tmp_path):
    change = changes("embedding_narrowed")
    change.out = tmp_path / "out"
    plan = change.migrate(reset="item").details["plan"]
    assert [(step["name"], step["action"]) for step in plan if step["action"] != "kept"] == [
        ("item", "new"),
        ("linear_0.w_0", "converted"),
        ("item", "lost"),
    ]
    old, new = pulled(change.old, change.checkpoint), pulled(change.new, change.out)
    assert np.array_equal(new["linear_0.w_0"][-10:], old["linear_0.w_0"][-10:])
    assert not new["item"].any()


def test_optimizer_state_follows_its_weights_as_written(changes, tmp_path):
    change = changes("inputs_swapped")
    change.out = tmp_path / "out"
    change.migrate()
    old, new = lines_in(change.checkpoint / "002"), lines_in(change.out / "002")
    item, user = slice(8 + 4 * 8, 8 + 14 * 8), slice(8 + 14 * 8, 8 + 24 * 8)
    assert (new[item], new[user], new[-9:]) == (old[user], old[item], old[-9:])


def test_rows_beyond_a_dense_embedding_are_not_dropped(changes, tmp_path):
    change = changes("sparse_to_dense")
    change.out = tmp_path / "out"
    change.checkpoint = write_checkpoint(change.old, tmp_path / "checkpoint", keys=[1, 2**63])
    with pytest.raises(psdesc.InputError, match=f"30 rows, so none for the key {2**63}"):
        change.migrate()
    assert not change.out.exists()


def test_a_program_of_another_job_is_refused(changes):
    change = changes("slot_added")
    with pytest.raises(psdesc.CannotRunError, match="dense values"):
        change.migrate(program=change.folder / "old", dry_run=True)


@pytest.mark.slow
def test_real_servers_load_both_layouts_and_give_the_same_losses(call_paddle, tmp_path):
    before = spec(ITEM, table("user", kind="layer"), data_norm=True, servers=1)
    tables = table("user", 7, kind="layer", shards=3), table("new"), table("item", slots=3)
    after = spec(*tables, data_norm=True, sizes=[12, 12])

    def settings(job):
        def flat(tree, path):
            if not isinstance(tree, dict):
                return {path: tree}
            return {k: v for key, inner in tree.items() for k, v in flat(inner, f"{path}.{key}").items()}

        options = table_options(job)
        return (
            job,
            job["servers"],
            {name: flat(options[name], f"table_parameters.{name}") for name in options},
        )

    call_paddle(tmp_path, "save_programs", Change.programs(tmp_path, before, after))
    call_paddle(tmp_path, "train_and_save", *settings(before))
    old, new = generate(before, tmp_path / "old"), generate(after, tmp_path / "new")
    expected = json.loads((tmp_path / "saved.json").read_text())
    assert len(set(expected)) == 4
    for source, call in (("persistables", "load_inference_model"), ("inference", "load_model")):
        assert psdesc.migrate(tmp_path / source, old, new, tmp_path / call, layout="inference").passed
        call_paddle(tmp_path, "load", *settings(after), call, call)
        np.testing.assert_allclose(json.loads((tmp_path / "loaded.json").read_text()), expected, atol=1e-4)
