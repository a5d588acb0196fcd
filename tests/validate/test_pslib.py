"""Mistakes in PSLib descriptors. Its server is not public, so these follow the open worker's source."""

import pytest
import yaml

import psdesc
from tests.support import CORPUS
from tests.validate.edits import write_edited
from tests.validate.helpers import brief, job_arguments, validate_edited

CVM, PLAIN, MULTI_TASK = (CORPUS / "pslib" / name for name in ("ctr_use_cvm", "ctr_no_use_cvm", "multi_task"))
SPARSE, DENSE = "downpour_param.sparse_table.0", "downpour_param.dense_table.0"
CONFIG = "downpour_param.program_config.0"
ADAM = "table1.accessor.dense_sgd_param.adam"
COPY = {"need_copy": True, "src_var_list": ["fc_0.w_0"], "dest_var_list": ["old.w_0"]}


@pytest.mark.parametrize(
    ("edits", "found"),
    [
        ({"table0.table_class": "MemorySparseTable"}, "error unknown-class table_class"),
        ({"table0.table_class": "DownpourSparseTabel"}, "error unknown-class table_class"),
        ({"table1.table_class": "DownpourDenseDoubleTable"}, None),
        ({"table1.table_class": "DownpourShardedDenseTable"}, "warning unknown-class table_class"),
        ({"table1.accessor.dense_sgd_param.name": "rmsprop"}, "warning unknown-class name"),
        ({"table1.accessor.dense_sgd_param.name": "adamm"}, "error unknown-class name"),
        ({"table1.accessor.dense_sgd_param.name": "summarydouble"}, "error table-kind name"),
        ({"table0.accessor.accessor_class": "CtrCommonAccessor"}, "error unknown-class accessor_class"),
        ({"table0.accessor.accessor_class": "DownpourFeatureValueAccessor"}, "error row-width dump_slot"),
        ({"table0.accessor.embedx_dim": 8}, "error row-width embedx_dim"),
        ({"table0.accessor": {"embedx_dim": 8, "fea_dim": 11}}, "error row-width embedx_dim"),
        ({"table0.accessor.sparse_sgd_param.learning_rate": 0}, "error learning-rate learning_rate"),
        ({"table0.accessor.sparse_sgd_param.weight_bounds": [3, -3]}, "error weight-bounds weight_bounds"),
        ({"table0.accessor.embedx_threshold": 10**6}, "error embedx-threshold embedx_threshold"),
        ({"table0.sparse_table_mem_cache_rate": 5}, "warning storage-setting sparse_table_mem_cache_rate"),
        ({"table0.shard_num": 0}, "error shard-count shard_num"),
        ({"table1.type": 0}, "error table-kind type"),
        ({"table1.table_id": 5}, "error table-reference table_id"),
        ({"table1.accessor.fea_dim": 100}, "error dense-size fea_dim"),
        ({"table1.accessor.dense_sgd_param.name": "sgd"}, "error unknown-class name"),
        ({"table1.accessor.dense_sgd_param.name": "summary"}, "error table-kind name"),
        ({f"{ADAM}.learning_rate": -1}, "error learning-rate learning_rate"),
        ({f"{ADAM}.mom_decay_rate": 1}, "error optimizer-value mom_decay_rate"),
        ({"table1.accessor.dense_sgd_param.naive.learning_rate": 0}, None),
        ({"service.server_class": "BrpcPsServer"}, "error unknown-class server_class"),
    ],
)
def test_fleet_descriptor(edits, found, tmp_path):
    assert brief(validate_edited(CVM, tmp_path, {"fleet": edits})) == ([found] if found else [])


@pytest.mark.parametrize(
    ("job", "edits", "found"),
    [
        (CVM, {"use_cvm": False}, "error row-width embedx_dim"),
        (CVM, {"dump_slot": False}, "error row-width dump_slot"),
        (CVM, {f"{SPARSE}.emb_dim": 5}, "error row-width emb_dim"),
        (CVM, {f"{SPARSE}.fea_dim": 11}, "error row-width fea_dim"),
        (CVM, {f"{SPARSE}.table_id": 1}, "error table-reference table_id"),
        (CVM, {f"{SPARSE}.label_var_name": "label"}, "error slot-variables label_var_name"),
        (CVM, {f"{SPARSE}.label_var_name": "fc_0.w_0"}, "error slot-variables label_var_name"),
        (CVM, {f"{SPARSE}.sparse_key_name": ["102", "101", "103"]}, "error slot-variables sparse_key_name"),
        (CVM, {f"{SPARSE}.sparse_key_name.2": None}, "error slot-variables sparse_key_name"),
        (CVM, {f"{SPARSE}.sparse_value_name.1": "emb.tmp_1"}, "error slot-variables sparse_value_name"),
        (CVM, {f"{SPARSE}.sparse_grad_name.0": None}, "error slot-variables sparse_grad_name"),
        (CVM, {f"{SPARSE}.sparse_grad_name.2": None}, "error slot-variables sparse_grad_name"),
        (CVM, {"downpour_param.sparse_table": None}, "error table-not-exchanged sparse_table"),
        (CVM, {f"{CONFIG}.push_sparse_table_id": None}, "error table-not-exchanged push_sparse_table_id"),
        (CVM, {f"{CONFIG}.pull_sparse_table_id": None}, "error table-not-exchanged pull_sparse_table_id"),
        (CVM, {f"{CONFIG}.push_dense_table_id": None}, "error table-not-exchanged push_dense_table_id"),
        (CVM, {f"{CONFIG}.program_id": None}, "error missing-field program_id"),
        (CVM, {f"{DENSE}.dense_grad_name.0": "fc_1.b_0@GRAD"}, "error dense-variables dense_grad_name"),
        (CVM, {"downpour_param.push_sparse": False}, "error table-not-exchanged push_sparse"),
        (
            CVM,
            {"downpour_param": {"push_sparse": False, "push_dense": False}},
            "error inference-only push_sparse",
        ),
        (CVM, {"downpour_param.skip_ops": None}, "error op-skipped skip_ops"),
        (CVM, {"downpour_param.skip_ops": ["lookup_table", "cvm"]}, "error op-skipped skip_ops"),
        (CVM, {"class_name": "PSGPUTrainer"}, "warning unknown-class class_name"),
        (
            CVM,
            {"device_worker_name": "DownpourWorkerOpt", "loss_names": ["cost"]},
            "error unknown-variable loss_names",
        ),
        (CVM, {"copy_table_config": COPY}, "error unknown-variable dest_var_list"),
        (
            CVM,
            {"adjust_ins_weight_config": {"need_adjust": True, "nid_slot": "101"}},
            "warning trainer-setting nid_slot",
        ),
        (CVM, {"fleet_desc": "server_param {"}, "error syntax fleet_desc"),
        (CVM, {"fleet_desc": "server_param {}"}, "warning copies-differ fleet_desc"),
        (PLAIN, {"use_cvm": True}, "error row-width embedx_dim"),
        (MULTI_TASK, {f"{CONFIG}.partial_pushdense_condtable_map.0.value": 9}, "error table-reference value"),
    ],
    ids=lambda value: next(iter(value)).rpartition(".")[2] if isinstance(value, dict) else "",
)
def test_trainer_desc(job, edits, found, tmp_path):
    assert brief(validate_edited(job, tmp_path, {"trainer": edits})) == [found]


def test_a_trainer_desc_alone_is_judged_against_its_own_fleet_desc(tmp_path):
    folder = write_edited(CVM / "expected", tmp_path, {"fleet": {"table0.shard_num": 0}})
    (finding,) = psdesc.validate(folder / "trainer.prototxt").findings
    assert (finding.rule, finding.field.partition(".")[0]) == ("shard-count", "fleet_desc")


@pytest.mark.parametrize(
    ("edits", "found"),
    [
        ({}, []),
        ({"table1": None}, ["error table-missing downpour_table_param"]),
        ({"table1.accessor.fea_dim": 100}, ["error dense-size fea_dim"]),
        ({"table0.accessor": {"embedx_dim": 8, "fea_dim": 11}}, ["error row-width embedx_dim"]),
        ({"trainer_param.0.sparse_table.0.table_id": 1}, ["error table-reference table_id"]),
    ],
)
def test_a_fleet_descriptor_alone(edits, found, tmp_path):
    folder = write_edited(CVM / "expected", tmp_path, {"fleet": edits})
    assert brief(psdesc.validate(folder / "fleet.prototxt", **job_arguments(CVM))) == found


def test_data_norm_may_be_kept_in_doubles(tmp_path):
    job = CORPUS / "pslib/data_norm"
    accessor = {"accessor_class": "DownpourDenseValueDoubleAccessor", "dense_sgd_param.name": "summarydouble"}
    edits = {"table2": {"table_class": "DownpourDenseDoubleTable", "accessor": accessor}}
    assert brief(validate_edited(job, tmp_path / "a", {"fleet": edits})) == []
    accessor["dense_sgd_param.summary.summary_decay_rate"] = 2
    assert brief(validate_edited(job, tmp_path / "b", {"fleet": edits})) == [
        "error optimizer-value summary_decay_rate"
    ]


def test_a_template_may_leave_the_dense_size_out(tmp_path):
    folder = write_edited(CVM / "expected", tmp_path, {"fleet": {"table1.accessor.fea_dim": None}}, "fleet.*")
    (finding,) = psdesc.validate(folder, **job_arguments(CVM)).findings
    assert (finding.severity, "is not set" in finding.message) == ("note", True)


@pytest.mark.parametrize(
    ("case", "section", "refused"),
    [
        ("ctr_use_cvm", "dense_table", True),
        ("ctr_use_cvm", "datanorm_table", False),
        ("data_norm", "datanorm_table", True),
    ],
)
def test_paddle_refuses_an_unknown_key_only_in_a_section_that_it_reads(case, section, refused, tmp_path):
    job, strategy = CORPUS / "pslib" / case, tmp_path / "strategy.yaml"
    settings = yaml.safe_load((job / "strategy.yaml").read_text())
    settings["pslib"].setdefault(section, {})["made_up"] = 1
    strategy.write_text(yaml.safe_dump(settings))
    findings = psdesc.validate(strategy, **job_arguments(job)).findings
    assert [f.severity for f in findings if f.rule == "unknown-key"] == ["error" if refused else "warning"]
