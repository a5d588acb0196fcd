"""`--as-written` and `--target`: where the output leaves Paddle 2.6's on purpose."""

import pytest

from tests.generate.helpers import generate_case, message, tables


def as_written(name):
    generated = generate_case(name, as_written=True)
    assert generated.passed, generated.findings
    return generated


def rules(generated):
    return {finding.rule for finding in generated.findings}


def test_sgd_gives_the_naive_rule_at_its_rate():
    generated = as_written("one_ps/one_slot_async_sgd")
    accessor = tables(generated)[0].accessor
    for rule in (accessor.embed_sgd_param, accessor.embedx_sgd_param):
        assert (rule.name, rule.naive.learning_rate) == ("SparseNaiveSGDRule", pytest.approx(0.1))
    assert "rule-replaced" not in rules(generated)


def test_a_rules_betas_are_kept():
    adam = tables(as_written("one_ps/rule_adam_overwritten"))[0].accessor.embed_sgd_param.adam
    assert (adam.beta1_decay_rate, adam.beta2_decay_rate, adam.ada_epsilon) == (0.5, 0.6, 0.001)


def test_values_without_a_name_choose_their_rule():
    accessor = tables(as_written("one_ps/rule_without_name"))[0].accessor
    assert "SparseAdaGradSGDRule" in (accessor.embed_sgd_param.name, accessor.embedx_sgd_param.name)


def test_a_table_name_may_have_a_dot():
    generated = as_written("one_ps/table_name_with_dot")
    assert [table.shard_num for table in tables(generated)[:2]] == [12, 1000]
    assert "table-section-dropped" not in rules(generated)


def test_compress_in_save_is_honoured():
    assert tables(generate_case("one_ps/table_ignored_keys"))[0].compress_in_save
    assert not tables(as_written("one_ps/table_ignored_keys"))[0].compress_in_save


def test_a_federated_table_gets_the_learning_rate():
    rule = tables(as_written("one_ps/ncf_fl"))[1].accessor.embedx_sgd_param
    assert rule.adam.learning_rate == pytest.approx(0.001)


def test_one_name_is_a_list_of_one():
    assert message(as_written("one_ps/dump_fields_as_string"), "trainer").dump_fields == ["label"]


def test_a_cvm_op_chooses_an_accessor_that_returns_show_and_click():
    assert tables(as_written("one_ps/slot_dnn_defaults"))[0].accessor.accessor_class == "CtrCommonAccessor"


def test_ignored_pslib_options_reach_the_trainer():
    trainer = message(generate_case("pslib/dump_options", as_written=True), "trainer")
    assert "auc" in trainer.downpour_param.skip_ops
    assert (trainer.dump_converter, trainer.dump_interval, trainer.dump_fields_mode) == ("gzip", 5, "a")


def test_the_naive_dense_rule_takes_the_dense_learning_rate():
    assert tables(as_written("pslib/dense_naive"))[1].accessor.dense_sgd_param.naive.learning_rate == 0.05


def test_the_width_counts_without_use_cvm():
    fitted, checked = as_written("pslib/use_cvm_absent"), generate_case("pslib/ctr_no_use_cvm")
    assert tables(fitted)[0].accessor.embedx_dim == tables(checked)[0].accessor.embedx_dim == 4


@pytest.mark.parametrize("name", ["one_ps/criteo_async", "one_ps/data_norm_async", "pslib/ctr_use_cvm"])
def test_a_job_without_quirks_is_the_same(name):
    assert as_written(name).files == generate_case(name).files


def test_paddle_3_writes_zero_init_and_nothing_else_by_default():
    old, new = (generate_case("one_ps/criteo_async", target=target) for target in ("2.6", "3.3"))
    old_lines, new_lines = (each.files["server.prototxt"].decode().splitlines() for each in (old, new))
    assert [line for line in new_lines if line.strip() != "zero_init: true"] == old_lines
    assert len(new_lines) == len(old_lines) + 1
    assert old.files["trainer.prototxt"] == new.files["trainer.prototxt"]


@pytest.mark.parametrize(
    ("target", "spelling"), [("2.6", b"table_denpendency_map"), ("3.3", b"table_dependency_map")]
)
def test_each_target_gets_its_spelling(target, spelling):
    assert spelling in generate_case("pslib/copy_table", target=target).files["trainer.prototxt"]


def test_use_gpu_graph_exists_only_in_paddle_3():
    strategy = {
        "runner": {"sync_mode": "gpubox", "use_gpu_graph": True},
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.001}},
    }
    old, new = (generate_case("one_ps/gpubox_defaults", strategy=strategy, target=t) for t in ("2.6", "3.3"))
    assert b"use_gpu_graph" not in old.files["trainer.prototxt"]
    assert "key-dropped" in rules(old)
    assert message(new, "trainer").use_gpu_graph
