"""Whatever Paddle drops or overrides without a word is a finding, at the line that the user wrote."""

from pathlib import Path

import pytest

import psdesc
from tests.generate.helpers import generate_case, read_opt_info
from tests.support import CORPUS

# Case, severity and rule, text on the finding's line, text in what it says.
QUIRKS = """
one_ps/one_slot_async_sgd | warning rule-replaced | class: SGD | SparseAdamSGDRule
one_ps/rule_adam_overwritten | warning betas-lost | beta1_decay_rate: 0.5 | with 0.9
one_ps/adam_d2sum_betas | warning betas-lost | beta2 | 0.9999
one_ps/gpubox_ssd | warning betas-lost | beta1 | 0.9
one_ps/lr_exponential_decay | warning scheduler-frozen | ExponentialDecay | never changes
one_ps/lr_noam_decay | error scheduler-frozen | NoamDecay | nothing learns
one_ps/ncf_fl | error seed-as-rate | local_sparse | 0.0, not 0.001
one_ps/param_options | warning parameter-option-lost | | regularizer
one_ps/param_options | warning parameter-option-lost | | learning-rate factor
one_ps/initializers | warning initializer-lost | sparse_embedding | at the constant
one_ps/wide_deep_per_table | note initializer-lost | AdaGrad | 0.0001
one_ps/data_norm_async | warning parameter-option-lost | data_norm | 0.999999
one_ps/table_names_nothing | warning table-section-dropped | embedding: | `emb`
one_ps/table_name_with_dot | warning table-section-dropped | embedding_0.w_0 | first dot
one_ps/word2vec_geo | warning table-section-dropped | emb | geo table
one_ps/table_ignored_keys | warning key-dropped | table_id | numbers the tables
one_ps/table_ignored_keys | warning key-dropped | compress_in_save | --as-written
one_ps/table_ignored_keys | warning unknown-key | embedx_treshold | Did you mean `embedx_threshold`
one_ps/unknown_class_names | error unknown-class | table_class | MemorySparseTable
one_ps/rule_adagrad_kinds | warning rule-unfilled | SparseAdaGradV2SGDRule | bounds
one_ps/rule_without_name | warning rule-replaced | learning_rate | Without a `name`
one_ps/wide_deep_per_table | warning key-dropped | zero_init | false
one_ps/mixed_embeddings | warning parameter-option-lost | sparse_embedding | table_class
one_ps/mixed_embeddings | error embedding-is-dense | embedding | init_worker
one_ps/slot_dnn_defaults | error cvm-layout | sparse_embedding | CtrCommonAccessor
one_ps/fs_client_without_uri | warning key-dropped | fs_client | uri
one_ps/dump_fields_as_string | warning text-as-list | dump_fields | [label]
one_ps/dump_and_stats | warning unknown-variable | dump_ |
one_ps/geo_step_zero | warning mode-changed | geo_step | async
one_ps/heter_without_heter_trainers | warning mode-changed | heter | async
one_ps/rank_beyond_servers | note rank-past-servers | | are 0
pslib/swapped_tables | error row-width | |
pslib/use_cvm_absent | error width-unchecked | pslib | `embedx_dim` 8
pslib/accessor_ctr_double | error width-unchecked | DownpourCtrDoubleAccessor | sparse_embedx_dim
pslib/ctr_no_cvm | error width-unchecked | no_cvm | would fit
pslib/accessors_mixed | error row-width | |
pslib/accessor_feature_value | warning key-dropped | dump_slot | first table
pslib/dump_options | warning key-dropped | worker_skipped_ops | never reads
pslib/dump_options | warning unknown-variable | check_nan_var_names | no_such_var
pslib/minimal | error slot-variables | | number
pslib/minimal | error slot-variables | | click
pslib/opt_local_async | warning trainer-option-dropped | worker_class | DownpourSGDOPT
pslib/opt_local_async | warning trainer-option-dropped | local_tables | last
pslib/opt_local_async | error worker-unfit | | loss_names
pslib/multi_task_no_dense_table | error table-reference | | dense_table
pslib/two_losses | error slot-never-pushed | sparse_embedding | later loss
pslib/two_losses_shared_layer | error dense-variables | |
pslib/lookup_v2 | warning embedding-is-dense | embedding | lookup_table_v2
pslib/frozen | note parameter-option-lost | | frozen
pslib/ctr_every_key | warning key-dropped | embed | does not read
pslib/accessor_unit | warning key-dropped | embed_sparse_initial_range | with 0
pslib/unchecked_names | error unknown-class | optimizer |
pslib/unchecked_names | error weight-bounds | weight_bounds |
pslib/dense_naive | warning key-dropped | dense_learning_rate | dense_naive_lr
pslib/dense_moving_average | warning rule-unfilled | moving_average | defaults
pslib/copy_table | error table-reference | |
pslib/fleet_desc_file | warning table-section-dropped | | wins
pslib/fleet_desc_file_trainer | note key-dropped | fleet_desc_file | service_param
pslib/pull_sparse | warning key-dropped | device_worker | Hogwild
pslib/pull_sparse | warning key-dropped | accessor_class | push ops
"""


def source_line(finding):
    # A recorded program names its source relative to the corpus.
    return (CORPUS / Path(finding.file)).read_text().splitlines()[finding.line - 1]


@pytest.mark.parametrize("row", QUIRKS.strip().splitlines())
def test_a_quirk_is_a_finding(row):
    case, kind, written, said = (cell.strip() for cell in row.split("|"))
    findings = generate_case(case).findings
    alike = [(source_line(f), str(f)) for f in findings if f"{f.severity} {f.rule}" == kind]
    assert any(written in line and said in text for line, text in alike), alike or findings


@pytest.mark.parametrize(
    "case",
    [
        *(f"one_ps/{name}" for name in ("criteo_async", "deepfm_async", "mmoe_async", "wide_deep_async")),
        *(f"pslib/{name}" for name in ("ctr_use_cvm", "ctr_no_use_cvm", "join_update", "multi_task")),
    ],
)
def test_an_ordinary_job_has_at_most_two_notes(case):
    assert [finding.severity for finding in generate_case(case).findings] in ([], ["note"], ["note"] * 2)


def test_keys_of_the_users_own_are_left_alone():
    strategy = {
        "workspace": "models/rank/dnn",
        "runner": {"sync_mode": "async", "use_gpu": False, "infer_thread_num": 2, "epochs": 3},
        "hyper_parameters": {
            "fc_sizes": [400],
            "optimizer": {"class": "Adam", "learning_rate": 1e-3, "strategy": "async"},
        },
    }
    findings = generate_case("one_ps/criteo_async", strategy=strategy).findings
    assert {finding.severity for finding in findings} <= {"note"}


def test_optimizer_ops_win_over_the_strategy():
    folder = CORPUS / "one_ps/one_slot_async_adam"
    generated = psdesc.generate(folder / "program", CORPUS / "one_ps/one_slot_async_sgd/strategy.yaml")
    assert b'name: "adam_d2sum"' in generated.files["server.prototxt"]
    assert [f.line for f in generated.findings if f.rule == "optimizer-disagrees"] == [6, 7]


def test_adam_is_assumed_where_nothing_names_the_optimizer():
    strategy = {"runner.sync_mode": "async", "hyper_parameters.optimizer.learning_rate": 0.001}
    generated = generate_case("one_ps/one_slot_async_adam", strategy=strategy)
    assert (
        generated.files["server.prototxt"]
        == generate_case("one_ps/one_slot_async_adam").files["server.prototxt"]
    )
    assert "optimizer-assumed" in {finding.rule for finding in generated.findings}


@pytest.mark.parametrize(
    ("case", "rule", "said"),
    [
        ("no_cvm", "trainer-option-dropped", "worker_skipped_ops"),
        ("multi_trainer", "trainer-option-dropped", "fleet_desc"),
        ("downpour_opt", "trainer-cannot-learn", "loss_names"),
        ("no_program_config", "trainer-cannot-learn", "program_configs"),
        ("second_program", "trainer-cannot-learn", "position"),
    ],
)
def test_the_trainer_factory_tells_its_caller(case, rule, said):
    heard = []
    opt_info = read_opt_info(CORPUS / "trainer_factory" / case)
    psdesc.create_trainer_desc(opt_info, program_id="0", thread_num=2, on_finding=heard.append)
    assert any(finding.rule == rule and said in str(finding) for finding in heard), heard


def test_one_line_that_breaks_every_table_is_one_finding(tmp_path):
    strategy = tmp_path / "strategy.yaml"
    strategy.write_text(
        "runner.sync_mode: async\nhyper_parameters.optimizer: {class: Adam, learning_rate: 0.0}"
    )
    findings = generate_case("one_ps/wide_deep_async", strategy=strategy).findings
    (error,) = (finding for finding in findings if finding.severity == "error")
    assert (error.rule, error.line) == ("learning-rate", 2)
    assert "`MergedDense`" in error.message.partition("The same goes for")[2]


@pytest.mark.parametrize(("name", "errors"), [("AdamW", 1), ("Adamax", 1), ("Adadelta", 1), ("RMSProp", 0)])
def test_geo_trainers_need_an_optimizer_that_takes_sparse_gradients(tmp_path, name, errors):
    strategy = tmp_path / "strategy.yaml"
    optimizer = f"hyper_parameters.optimizer: {{class: {name}, learning_rate: 0.01}}"
    strategy.write_text(f"runner: {{sync_mode: geo, geo_step: 4}}\n{optimizer}")
    findings = generate_case("one_ps/word2vec_geo", strategy=strategy).findings
    assert [(f.rule, f.line) for f in findings if f.severity == "error"] == [("model-unfit", 2)] * errors


@pytest.mark.parametrize("form", ["program", "forward"])
def test_a_scheduler_crashes_a_job_of_several_programs(tmp_path, form):
    case, strategy = CORPUS / "one_ps/two_programs_sgd", tmp_path / "strategy.yaml"
    plain = (case / "strategy.yaml").read_text()

    def errors(text):
        strategy.write_text(text)
        report = psdesc.generate(case / form, strategy, loss=["0:mean_0.tmp_0", "1:mean_1.tmp_0"])
        return [(finding.rule, finding.line) for finding in report.findings if finding.severity == "error"]

    assert errors(plain + "    lr_scheduler: {class: StepDecay, step_size: 100}\n") == [
        ("generator-crash", 8)
    ]
    assert errors(plain) == []
