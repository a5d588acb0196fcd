"""What Paddle itself generated gives errors only where the job is broken."""

import re
import shutil

import pytest

import psdesc
from tests.support import cases
from tests.validate.helpers import job_arguments

RATE_OF_ZERO = {"learning-rate"}
LABEL_OR_SLOT_NAMES = {"slot-variables"}
UNPAIRED_GRADIENTS = {"dense-variables"}
WIDTH = {"row-width"}
BROKEN = {
    # A Ctr accessor without a `cvm` op, or the other way round.
    "one_ps/accessor_ctr_double": {"cvm-layout", "accessor-unfit"},
    "one_ps/accessor_ctr_dymf": {"cvm-layout", "accessor-unfit"},
    "one_ps/slot_dnn_defaults": {"cvm-layout"},
    "one_ps/wide_deep_per_table": {"cvm-layout"},
    # The dense table's initializer is empty.
    "one_ps/assigned_table_adagrad": {"dense-params"},
    "one_ps/lr_noam_decay": RATE_OF_ZERO,
    "one_ps/ncf_fl": RATE_OF_ZERO,
    "one_ps/own_local_sparse_momentum": RATE_OF_ZERO,
    "one_ps/own_local_sparse_only": RATE_OF_ZERO,
    "one_ps/own_local_sparse_sgd": RATE_OF_ZERO,
    "one_ps/wide_deep_fl_configured": RATE_OF_ZERO,
    # A geo job with no geo table, whose served tables have the rate 0 too.
    "one_ps/own_local_sparse_unknown": {"mode-mismatch"},
    # An empty table.
    "one_ps/own_only_data_norm_async": {"missing-field"},
    "one_ps/own_only_data_norm_geo": {"missing-field"},
    "one_ps/dense_only_geo": {"model-unfit"},
    "one_ps/mixed_embeddings": {"model-unfit"},
    "one_ps/own_adamw_geo": {"model-unfit"},
    "one_ps/own_dense_only_geo_momentum": {"model-unfit"},
    "one_ps/own_tied_output_async": {"model-unfit"},
    "one_ps/own_two_losses_adam": {"table-not-exchanged"},
    "one_ps/own_two_losses_sgd": {"table-not-exchanged"},
    "one_ps/own_zero_values": {"unknown-class"},
    "one_ps/unknown_class_names": {"unknown-class"},
    "pslib/accessor_ctr_double": WIDTH,
    "pslib/accessors_mixed": WIDTH | LABEL_OR_SLOT_NAMES,
    "pslib/copy_table": {"table-reference"} | LABEL_OR_SLOT_NAMES,
    "pslib/ctr_no_cvm": WIDTH,
    # `summary` on weights.
    "pslib/dense_moving_average": {"table-kind"},
    "pslib/fleet_desc_file": WIDTH,
    # These workers skip the lookups and pull nothing in their place.
    "pslib/downpour_lite": {"op-skipped"},
    "pslib/hogwild": {"op-skipped"},
    "pslib/lookup_v2": {"op-skipped"},
    "pslib/minimal": LABEL_OR_SLOT_NAMES,
    "pslib/multi_task_no_dense_table": {"table-reference"},
    "pslib/opt_local_async": {"worker-unfit"},
    "pslib/own_bare_branches_no_dense_table": {"table-reference"},
    "pslib/own_file_extra_table": WIDTH | {"unknown-class"},
    "pslib/own_file_one_for_three": WIDTH | UNPAIRED_GRADIENTS,
    # A tag map in a program without `cond_tag`.
    "pslib/own_plain_then_branched": LABEL_OR_SLOT_NAMES,
    "pslib/own_three_losses": UNPAIRED_GRADIENTS,
    "pslib/own_three_programs": WIDTH | UNPAIRED_GRADIENTS,
    "pslib/swapped_tables": WIDTH,
    "pslib/two_losses_shared_layer": UNPAIRED_GRADIENTS,
    "pslib/unchecked_names": WIDTH | LABEL_OR_SLOT_NAMES | {"unknown-class", "weight-bounds"},
    "pslib/use_cvm_absent": WIDTH,
}
SYNC = "criteo_sync_3_servers deepfm_sync_sgd dense_only_empty_shard one_slot_sync_adam"
GEO_WITHOUT_ROWS = (
    "criteo_geo_7_servers data_norm_geo one_slot_geo_sgd own_both_lookups_geo own_idle_table_geo "
    "own_local_sparse_only own_local_sparse_sgd own_lr_geo own_only_data_norm_geo own_remote_sparse_only "
    "own_two_losses_geo wide_deep_fl_configured"
)
"""A geo table is a `sparse_embedding`."""
CLIPPED = "own_clipped_async own_regularized_async"
for rule, names in {"sync-mode": SYNC, "model-unfit": GEO_WITHOUT_ROWS, "optimizer-unfit": CLIPPED}.items():
    BROKEN |= {f"one_ps/{name}": {rule, *BROKEN.get(f"one_ps/{name}", ())} for name in names.split()}
RECORDED = {
    f"{suite}/{case.id}": case.values[0]
    for suite in ("one_ps", "pslib")
    for case in cases(suite)
    if not (case.values[0] / "expected/error.txt").exists()
}


def errors_of(report):
    return {finding.rule for finding in report.findings if finding.severity == "error"}


@pytest.mark.parametrize("name", RECORDED)
def test_errors_only_where_the_job_is_broken(name):
    folder = RECORDED[name]
    assert errors_of(psdesc.validate(folder / "expected", **job_arguments(folder))) == BROKEN.get(name, set())
    if name not in BROKEN:
        assert errors_of(psdesc.validate(folder / "expected")) == set()


@pytest.mark.parametrize(
    ("name", "rule", "severity"),
    [
        ("criteo_sync_3_servers", "sync-mode", "error"),
        ("own_heter_trainers_sync", "sync-mode", "warning"),
        ("word2vec_geo", "geo-unsaved", "warning"),
    ],
)
def test_a_modes_caveat_is_one_finding(name, rule, severity):
    findings = psdesc.validate(RECORDED[f"one_ps/{name}"] / "expected").findings
    assert [(finding.rule, finding.severity) for finding in findings] == [(rule, severity)]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("one_ps/criteo_geo_7_servers", "`sparse_embedding`"),
        ("one_ps/dense_only_geo", "no sparse table"),
        ("one_ps/mixed_embeddings", "`is_distributed`"),
        ("one_ps/own_tied_output_async", "`matmul_v2`"),
        ("pslib/own_bare_branches", "in a branch"),
    ],
)
def test_a_model_that_paddle_cannot_train_is_named_at_its_line(name, words):
    report = psdesc.validate(RECORDED[name] / "expected", **job_arguments(RECORDED[name]))
    (finding,) = (finding for finding in report.findings if finding.rule == "model-unfit")
    assert words in finding.message
    assert finding.file.endswith(".py")
    assert finding.line


@pytest.mark.parametrize(
    ("name", "warned"),
    [("SparseNaiveSGDRule", True), ("StdAdaGradSGDRule", True), ("SparseAdaGradSGDRule", False)],
)
def test_a_gpubox_table_that_saves_other_columns_than_it_loads(name, warned, tmp_path):
    folder = shutil.copytree(RECORDED["one_ps/gpubox_defaults"] / "expected", tmp_path / "job")
    for file in (folder / "server.prototxt", folder / "worker.prototxt"):
        file.write_text(re.sub(r'(embedx_sgd_param {\s+name: )"\w+"', rf'\1"{name}"', file.read_text()))
    found = [each.severity for each in psdesc.validate(folder).findings if each.rule == "accessor-unfit"]
    assert found == ["warning"] * warned
