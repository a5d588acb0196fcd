"""What `diff` says about two folders or files."""

import json
import re

import pytest

import psdesc
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._job.descriptors.manifest import Manifest
from tests.diff.helpers import (
    BEHAVIOUR,
    BREAKS,
    NO_EFFECT,
    ONE_PS,
    PSLIB,
    changes,
    copy_of,
    edit,
    only_change,
    read,
    server_tables,
    substitute,
)
from tests.support import CORPUS, run, run_json

PAIRS = CORPUS / "checkpoint_pairs"


@pytest.fixture
def one_ps(tmp_path):
    return copy_of(ONE_PS, tmp_path / "new")


@pytest.fixture
def pslib(tmp_path):
    return copy_of(PSLIB, tmp_path / "new")


def edit_tables(folder, change):
    """Change every copy of the tables."""

    def in_both_lists(message):
        change(server_tables(message))
        if copy := message.worker_param.downpour_worker_param.downpour_table_param:
            change(copy)

    for name in ("server", "worker"):
        edit(folder / f"{name}.prototxt", in_both_lists)


def line_of(finding):
    with open(finding.file, encoding="utf-8") as file:  # noqa: PTH123
        return file.readlines()[finding.line - 1].strip()


def test_equal_folders_pass(one_ps):
    done = run("diff", ONE_PS, one_ps)
    assert (done.code, done.stdout) == (0, "No changes.\n")


def test_a_packed_learning_rate_is_read_and_reported_once_for_both_files(one_ps):
    def faster(tables):
        tables[2].common.initializers[-1] = "fill_constant&0.10000000149011612"

    edit_tables(one_ps, faster)
    change = only_change(ONE_PS, one_ps)
    assert (change.rule, change.table) == (BEHAVIOUR, "MergedDense")
    assert "dense learning rate 0.01 -> 0.1." in change.message
    assert change.file == str(one_ps / "server.prototxt")
    assert line_of(change) == 'initializers: "fill_constant&0.10000000149011612"'


def test_packed_numbers_are_compared_as_numbers(one_ps):
    substitute(one_ps, "fill_constant&0.009999999776482582", "fill_constant&1e-2")
    substitute(one_ps, "beta1&0.8999999761581421#", "beta1&0.9#")
    substitute(one_ps, '"fill_constant&0.0"', '"fill_constant&-0.0"')
    assert changes(ONE_PS, one_ps) == []


def test_a_rules_double_equals_the_float32_that_paddle_makes_of_it(one_ps):
    substitute(one_ps, "learning_rate: 0.05\n", "learning_rate: 0.05000000074505806\n")
    assert changes(ONE_PS, one_ps) == []


def test_what_a_sparse_table_does_not_read_is_one_change():
    folder = PAIRS / "own_dense_sgd_to_adam"
    assert [rule for rule, _ in changes(folder / "before", folder / "after")] == [BREAKS, NO_EFFECT]


def test_sync_mode_is_one_change_without_a_manifest_too():
    folder = PAIRS / "async_to_sync"
    assert only_change(folder / "before", folder / "after").message.startswith("`mode` async -> sync")


def test_a_changed_value_that_must_be_hidden_is_still_a_change(one_ps):
    substitute(
        one_ps, "server_param {\n  down", 'fs_client_param { token: "hunter1" }\nserver_param {\n  down'
    )
    other = copy_of(one_ps, one_ps.with_name("other"))
    substitute(other, "hunter1", "hunter2")
    assert "`fs_client_param.token` changes (values not shown)" in only_change(one_ps, other).message


def test_nan_equals_itself(one_ps):
    substitute(one_ps, "click_coeff: 1.0", "click_coeff: nan")
    other = copy_of(one_ps, one_ps.with_name("other"))
    substitute(other, "shard_num: 256", "shard_num: 8", count=1)
    assert "shard_num" in only_change(one_ps, other).message


@pytest.mark.parametrize(
    ("pair", "severities"),
    [
        ("shard_num_up", ["error", "error", "error"]),
        ("weight_bounds", ["error", "error", "warning"]),
        ("dense_shard_num", ["error", "note", "note"]),
    ],
)
def test_severity_follows_fail_on(pair, severities):
    for level, severity in zip(("any", "behaviour", "checkpoint"), severities, strict=True):
        done = run_json("diff", PAIRS / pair / "before", PAIRS / pair / "after", "--fail-on", level)
        assert [finding["severity"] for finding in done.findings] == [severity]
        assert done.code == int(severity == "error")


def test_a_rename_that_renumbers_names_both_tables():
    folder = PAIRS / "table_renamed_reorders"
    item, renamed = psdesc.diff(folder / "before", folder / "after").findings
    assert (
        "`item` (id 0): moves from id 1 to id 0. Your checkpoint will load into the wrong table"
        in item.message
    )
    assert "is renamed from `emb` and moves from id 0 to id 1" in renamed.message
    assert "`001` to `000`" in item.fix


def test_a_move_is_not_repeated_for_the_trainer_desc(one_ps):
    substitute(one_ps, "table_id: 2", "table_id: 7")
    change = only_change(ONE_PS, one_ps)
    assert (change.rule, line_of(change)) == (BREAKS, "table_id: 7")


def test_a_trainer_desc_alone_shows_a_moved_dense_table(one_ps):
    substitute(one_ps, "table_id: 2", "table_id: 7")
    found = changes(ONE_PS / "trainer.prototxt", one_ps / "trainer.prototxt")
    assert found[0][0] == BREAKS
    assert "moves from id 2 to id 7" in found[0][1]


def test_dense_tables_of_one_name_are_told_apart(tmp_path):
    old = CORPUS / "one_ps/data_norm_async/expected"
    new = copy_of(old, tmp_path / "new")
    for table_id in (3, 2, 1):
        substitute(new, f"table_id: {table_id}\n", f"table_id: {table_id + 1}\n")
    moves = [re.search(r"from id (\d) to id (\d)", message).groups() for _, message in changes(old, new)]
    assert moves == [("1", "2"), ("2", "3"), ("3", "4")]


@pytest.mark.parametrize(
    ("names", "wording"),
    [
        (["hidden.w_0", "hidden.b_0", "out.b_0", "out.w_0"], "wrong variables"),
        (["out.b_0", "out.w_0", "tanh.b_0", "tanh.w_0"], "wrong variables"),
        (["first.b_0", "first.w_0", "out.b_0", "out.w_0"], "inferred"),
    ],
)
def test_other_dense_variables_break_the_checkpoint(one_ps, names, wording):
    def change(trainer):
        trainer.pull_dense_param.dense_table[0].dense_value_name[:] = names

    edit(one_ps / "trainer.prototxt", change)
    finding = only_change(ONE_PS, one_ps)
    assert finding.rule == BREAKS
    assert wording in finding.message


def test_a_long_list_shows_only_what_differs_and_once_for_all_its_copies(pslib):
    substitute(pslib, "fc_10.b_0", "swap")
    substitute(pslib, "fc_11.b_0", "fc_10.b_0")
    substitute(pslib, "swap", "fc_11.b_0")
    change = only_change(PSLIB, pslib)
    assert change.rule == BREAKS
    assert "reordered, `fc_11.b_0` before `fc_10.b_0`" in change.message
    assert "fc_5" not in change.message


def test_slots_are_ordered(pslib):
    for old, new in (('"30"', '"swap"'), ('"21"', '"30"'), ('"swap"', '"21"')):
        substitute(pslib, old, new)
    assert "Table 0: slots [`30`, `21`] -> [`21`, `30`]" in only_change(PSLIB, pslib).message


def test_pslib_grades_say_that_they_are_inferred(pslib):
    substitute(pslib, "shard_num: 1000", "shard_num: 500", count=1)
    change = only_change(PSLIB, pslib)
    assert (change.rule, change.table) == (BREAKS, "0")
    assert change.message.endswith("This grade is inferred: the PSLib server is closed.")


def test_pslib_tables_are_known_by_their_slots(pslib):
    for old, new in ((0, 9), (2, 0), (9, 2)):
        substitute(pslib, f"table_id: {old}", f"table_id: {new}")
    assert [re.search("moves from id . to id .", message)[0] for _, message in changes(PSLIB, pslib)] == [
        "moves from id 2 to id 0",
        "moves from id 0 to id 2",
    ]


def test_the_manifest_names_pslib_tables(pslib):
    old = copy_of(PSLIB, pslib.with_name("old"))
    for folder, names in ((old, ("a", "b", "c")), (pslib, ("a", "b", "d"))):
        (folder / "manifest.json").write_text(Manifest(dialect="pslib", table_names=names).to_text())
    change = only_change(old, pslib)
    assert (change.rule, change.table) == (NO_EFFECT, "d")
    assert "renamed from `c`" in change.message
    assert changes(PSLIB, pslib) == []


@pytest.mark.parametrize(
    ("key", "value", "rule", "wording"),
    [
        ("geo_step", 50, BEHAVIOUR, "`geo_step` 0 -> 50"),
        ("target", "3.3", BEHAVIOUR, "`target` 2.6 -> 3.3"),
        ("slots", ["b", "a"], BEHAVIOUR, "`slots` [`a`, `b`] -> [`b`, `a`]"),
        ("losses", ["other"], BEHAVIOUR, "`losses` [] -> [`other`]"),
        ("optimizer", Optimizer(kind="sgd", learning_rate=1)._asdict(), BEHAVIOUR, "`optimizer` none -> sgd"),
        ("cluster", {"servers": 1, "trainers": 3, "heter_trainers": 0}, BEHAVIOUR, "`trainers` 1 -> 3"),
    ],
)
def test_the_manifest_is_compared(tmp_path, key, value, rule, wording):
    old, new = (copy_of(CORPUS / "faults/_bases/geo", tmp_path / name) for name in ("old", "new"))
    text = Manifest(dialect="one_ps", mode="geo", slots=("a", "b")).to_text()
    (old / "manifest.json").write_text(text)
    (new / "manifest.json").write_text(json.dumps(json.loads(text) | {key: value}, indent=2))
    report = psdesc.diff(old, new)
    (change,) = report.findings
    assert (change.rule, change.file) == (rule, str(new / "manifest.json"))
    assert wording in change.message
    assert "Geo tables are in no checkpoint" in report.details["summary"]


def test_a_bigger_cluster_is_two_changes_not_one_for_each_field():
    found = changes(ONE_PS, CORPUS / "faults/_bases/async_2x2")
    assert [message.partition(",")[0] for _, message in found] == ["`servers` 1 -> 2", "`trainers` 1 -> 2"]


@pytest.mark.parametrize("flag", ["--servers", "--old-servers", "--trainers", "--heter-trainers"])
def test_one_count_describes_both_sides_where_the_files_agree(flag):
    folder = CORPUS / "faults/_bases/async_2x2"
    assert run("diff", folder, folder, flag, 2).code == 0
    assert run("diff", PSLIB, PSLIB, flag, 5).code == 0


def test_the_server_counts_are_read_from_the_dense_slices():
    folder = PAIRS / "servers_2_to_1_tiny_dense"
    assert [rule for rule, _ in changes(folder / "before", folder / "after")] == [BREAKS, BEHAVIOUR]


def test_a_new_rule_is_compared_with_the_values_that_were_in_force(one_ps):
    def to_adam(tables):
        rule = tables[1].accessor.embedx_sgd_param
        rule.name = "SparseAdamSGDRule"
        rule.adam.initial_range = rule.adagrad.initial_range
        rule.adam.weight_bounds[:] = rule.adagrad.weight_bounds
        rule.ClearField("adagrad")

    edit_tables(one_ps, to_adam)
    (grade, rule), (_, rate) = changes(ONE_PS, one_ps)
    assert grade == BREAKS
    assert "`embedx_g2sum` is read as `embedx_moment1`" in rule
    assert "embedx learning rate 0.05 -> 0.001" in rate


def test_each_rule_gets_its_own_grade(one_ps):
    def to_std(tables):
        tables[1].accessor.embed_sgd_param.name = tables[1].accessor.embedx_sgd_param.name = (
            "StdAdaGradSGDRule"
        )

    edit_tables(one_ps, to_std)
    graded = {re.search(r"embedx? rule", message)[0]: rule for rule, message in changes(ONE_PS, one_ps)}
    assert graded == {"embed rule": BEHAVIOUR, "embedx rule": BREAKS}


@pytest.mark.parametrize(
    ("table", "statement", "rule"),
    [
        (1, "accessor.embed_sgd_param.naive.learning_rate = 1", NO_EFFECT),
        (1, "accessor.embed_sgd_param.name = 'MyRule'", BREAKS),
        (1, "accessor.accessor_class = 'MyAccessor'", BREAKS),
        (1, "table_class = 'MyTable'", BREAKS),
        (1, "accessor.table_accessor_save_param.add(param=0, deconverter='xz -d')", BREAKS),
        (1, "accessor.table_accessor_save_param.add(param=3, deconverter='xz -d')", BREAKS),
        (1, "accessor.table_accessor_save_param.add(param=1, deconverter='xz -d')", BEHAVIOUR),
        (2, "common.params[1:3] = ['G2Sum', 'D2Sum']", BREAKS),
        (2, "common.initializers[0] = 'uniform_random&0&-1&1'", NO_EFFECT),
        (2, "common.attr = ''", NO_EFFECT),
        (2, "type = 0", BREAKS),
        (3, "table_id = 9", BEHAVIOUR),
    ],
)
def test_grades(one_ps, table, statement, rule):
    edit_tables(one_ps, lambda tables: exec(f"table.{statement}", {"table": tables[table]}))
    assert {found for found, _ in changes(ONE_PS, one_ps)} == {rule}


def test_a_move_to_disk_is_known_to_abort_the_server(one_ps):
    edit_tables(one_ps, lambda tables: setattr(tables[1], "table_class", "SSDSparseTable"))
    (finding,) = psdesc.diff(ONE_PS, one_ps).findings
    assert finding.rule == BREAKS and "aborts the server" in finding.message


def test_a_change_to_the_clients_copy_alone_is_not_a_break(one_ps):
    def reshard(worker):
        server_tables(worker)[0].shard_num = 3
        worker.worker_param.downpour_worker_param.downpour_table_param[1].shard_num = 4

    edit(one_ps / "worker.prototxt", reshard)
    assert [rule for rule, _ in changes(ONE_PS, one_ps)] == [BEHAVIOUR, NO_EFFECT]
    assert changes(ONE_PS / "worker.prototxt", one_ps / "worker.prototxt")[0][0] == BREAKS


def test_one_change_to_many_tables_is_one_finding(one_ps):
    def multiply(tables):
        for index in range(20):
            tables.append(tables[0])
            tables[-1].table_id, tables[-1].common.table_name = 10 + index, f"extra_{index}"

    edit_tables(one_ps, multiply)
    other = copy_of(one_ps, one_ps.with_name("other"))
    substitute(other, "embedx_threshold: 0", "embedx_threshold: 5")
    assert re.match(
        r"Each of 22 tables, .* and 14 more: `embedx_threshold` 0 -> 5", only_change(one_ps, other).message
    )


def test_unknown_fields_are_shown(one_ps):
    substitute(one_ps, "shard_num: 10", "shard_num: 10 future_option: 3", count=1)
    change = only_change(ONE_PS, one_ps)
    assert "unknown field `future_option` (3) is added" in change.message
    assert "future_option" in line_of(change)
    other = copy_of(one_ps, one_ps.with_name("other"))
    substitute(other, "future_option: 3", "future_option: 3.0")
    assert changes(one_ps, other) == []
    substitute(other, "future_option: 3.0", "future_option { size: 4 }")
    assert "3 -> { size : 4 }" in only_change(one_ps, other).message


def test_unknown_fields_of_binary_files_are_shown(tmp_path):
    data = read(ONE_PS / "server.prototxt").SerializeToString()
    for name, text in (("old", b"one"), ("new", b"two")):
        (tmp_path / name).write_bytes(data + b"\xa2\x03\x03" + text)
    assert "field `52`" in only_change(tmp_path / "old", tmp_path / "new").message


def test_single_files_of_any_name_text_or_binary(tmp_path):
    message = read(ONE_PS / "worker.prototxt")
    old, new = tmp_path / "async_worker_ps_desc", tmp_path / "dump.bin"
    old.write_bytes((ONE_PS / "worker.prototxt").read_bytes())
    server_tables(message)[0].accessor.embedx_dim = 9
    new.write_bytes(message.SerializeToString())
    change = only_change(old, new)
    assert (change.rule, change.file, change.line) == (BREAKS, str(new), None)
    assert run("diff", old, new).code == 1


def test_a_file_is_compared_with_its_twin_in_a_folder():
    assert changes(ONE_PS, ONE_PS / "server.prototxt") == changes(PSLIB / "trainer.prototxt", PSLIB) == []
    two = next(CORPUS.glob("pslib/*/expected/trainer.1.prototxt"))
    assert changes(two.parent, two) == []


def test_a_missing_file_of_a_folder_is_a_change(one_ps):
    (one_ps / "trainer.prototxt").unlink()
    assert only_change(ONE_PS, one_ps).message.startswith("`trainer.prototxt` is removed")


def test_another_dialect_is_one_break():
    (message,) = (message for rule, message in changes(ONE_PS, PSLIB) if rule == BREAKS)
    assert "from one-PS to PSLib" in message


@pytest.mark.parametrize(
    ("arguments", "wording"),
    [
        ([ONE_PS / "server.prototxt", ONE_PS / "trainer.prototxt"], "cannot be compared"),
        ([ONE_PS, "absent"], "Cannot read"),
        ([ONE_PS], "Give both OLD and NEW"),
        ([ONE_PS, ONE_PS, "--against", "main"], "--against has no effect"),
        (["--servers", 2], "--servers has no effect"),
    ],
)
def test_what_cannot_be_compared_exits_2(arguments, wording):
    done = run_json("diff", *arguments)
    assert done.code == 2
    assert wording in done.errors[0]["message"]


def test_a_file_that_does_not_parse_exits_1(one_ps):
    substitute(one_ps, "shard_num: 10", "shard_num: ten", "server.prototxt", count=1)
    done = run_json("diff", ONE_PS, one_ps)
    assert (done.code, done.errors[0]["rule"]) == (1, "syntax")


def test_the_library_refuses_a_wrong_grade():
    with pytest.raises(psdesc.CannotRunError, match="Did you mean `behaviour`"):
        psdesc.diff(ONE_PS, ONE_PS, fail_on="behavior")
