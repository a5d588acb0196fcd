"""`validate` and the engines read one job, so what stops a trainer is found before it starts."""

import pytest

import psdesc
from tests.support import CORPUS, paddle_python
from tests.validate.edits import write_edited
from tests.validate.helpers import job_arguments

SHARED_TABLE = CORPUS / "two_programs_one_cvm"
ASYNC, PSLIB = "faults/_bases/async", "pslib/ctr_use_cvm"
CONFIG, ROWS = "downpour_param.program_config.0", "downpour_param.sparse_table.0"
PIPELINE = {"class_name": "HeterPipelineTrainer", "device_worker_name": "HeterSectionWorker"}
MISFITS = {
    "unknown class": (ASYNC, {"device_worker_name": "Hogwild"}, "unknown-class"),
    "accelerator class": (ASYNC, {"class_name": "PSGPUTrainer"}, "unknown-class"),
    "half a pipeline": (ASYNC, PIPELINE, "worker-unfit"),
    "no puller": (ASYNC, {"class_name": "MultiTrainer"}, "worker-unfit"),
    "no threads": (ASYNC, {"thread_num": 0}, "thread-count"),
    "print period": (
        ASYNC,
        {"fetch_config": {"fetch_var_names": ["y"], "fetch_var_str_format": ["y"], "print_period": 0}},
        "trainer-setting",
    ),
    "no config": (ASYNC, {"downpour_param.program_config": None}, "missing-field"),
    "unknown loss": (
        PSLIB,
        {"device_worker_name": "DownpourWorkerOpt", "loss_names": ["los"]},
        "unknown-variable",
    ),
    "skipped pull": (ASYNC, {"downpour_param.skip_ops": ["distributed_lookup"]}, "op-skipped"),
    "no pull threads": (ASYNC, {"pull_dense_param.device_num": 0}, "thread-count"),
    "push without pull": (ASYNC, {f"{CONFIG}.pull_dense_table_id": None}, "table-not-exchanged"),
    "unknown variable": (
        ASYNC,
        {"pull_dense_param.dense_table.0.dense_value_name.0": "x"},
        "dense-variables",
    ),
    "unknown upload": (
        PSLIB,
        {"downpour_param.dense_table.0.dense_grad_name.0": "z@GRAD"},
        "dense-variables",
    ),
    "rows not pulled": (PSLIB, {"device_worker_name": "HogwildWorker"}, "worker-unfit"),
    "table not listed": (PSLIB, {"downpour_param.sparse_table": None}, "table-not-exchanged"),
    "table not pulled": (PSLIB, {f"{CONFIG}.pull_sparse_table_id": None}, "table-not-exchanged"),
    "pulled width": (PSLIB, {f"{ROWS}.fea_dim": 3}, "row-width"),
    "handed width": (PSLIB, {f"{ROWS}.emb_dim": 3}, "row-width"),
    "slots": (PSLIB, {f"{ROWS}.sparse_key_name.0": "102"}, "slot-variables"),
    "label": (PSLIB, {f"{ROWS}.label_var_name": "clicks"}, "slot-variables"),
    "tag": (PSLIB, {f"{CONFIG}.partial_pushdense_condtable_map": [{"key": 1, "value": 1}]}, "slot-variables"),
}


def error_rules(report):
    return [finding.rule for finding in report.findings if finding.severity == "error"]


@pytest.mark.slow
@pytest.mark.parametrize("misfit", MISFITS)
def test_what_stops_the_trainer_is_an_error_of_validate(misfit, tmp_path, launcher):
    case, edits, rule = MISFITS[misfit]
    job = CORPUS / case
    folder = write_edited(job / "expected" if case != ASYNC else job, tmp_path, {"trainer": edits})
    assert error_rules(psdesc.validate(folder, **job_arguments(job))) == [rule]
    report = psdesc.smoke(folder, validate=False, steps=1, **job_arguments(job))
    assert error_rules(report) == ["smoke-crash"]
    assert "while preparing the program" in report.details["smoke"]["checks"][0]["detail"]


def test_the_fleets_own_list_of_dense_variables_must_be_the_programs(tmp_path):
    edits = {"fleet": {"trainer_param.0.dense_table.0.dense_variable_name.0": "gone"}}
    folder = write_edited(CORPUS / PSLIB / "expected", tmp_path, edits)
    (finding,) = psdesc.validate(folder, **job_arguments(CORPUS / PSLIB)).findings
    assert (finding.rule, finding.file) == ("dense-variables", str(folder / "fleet.prototxt"))


@pytest.fixture
def one_cvm():
    """Only program 0 has a `cvm` op on the table that both use."""
    return psdesc.generate(SHARED_TABLE / "program", SHARED_TABLE / "strategy.yaml")


def test_each_program_lays_out_its_own_pushes(one_cvm):
    (error,) = (finding for finding in one_cvm.findings if finding.severity == "error")
    assert error.rule == "cvm-layout"
    assert "no `cvm` op of program 1 reads them" in error.message
    assert "in all of them" in error.fix


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["torch", pytest.param("paddle", marks=pytest.mark.paddle)])
def test_both_engines_fail_the_program_without_the_cvm_op(one_cvm, engine):
    python = paddle_python() if engine == "paddle" else None
    report = psdesc.smoke(one_cvm, validate=False, engine=engine, paddle_python=python, steps=2)
    assert error_rules(report) == ["smoke-crash"]
    assert "SparseAccessor" in report.findings[0].fix
