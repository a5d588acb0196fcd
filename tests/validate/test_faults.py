"""Single mistakes, against what a real cluster did with each."""

import json
from pathlib import Path

import pytest
import yaml

import psdesc
from tests.support import CORPUS, cases, read_case
from tests.validate.helpers import BASES, MODE_CAVEATS, brief, fault_folder, job_arguments, validate_edited

OWN_CASES = yaml.safe_load((CORPUS / "faults/own_cases.yaml").read_text())
OWN_VERDICTS = json.loads((CORPUS / "faults/own_recordings.json").read_text())


@pytest.mark.parametrize("base", sorted(BASES.iterdir()), ids=lambda base: base.name)
def test_paddles_own_files_pass_however_little_is_given(base):
    assert brief(psdesc.validate(base, **job_arguments(base))) == []
    assert brief(psdesc.validate(base)) == []
    for file in base.glob("*.prototxt"):
        assert brief(psdesc.validate(file)) == []
        assert brief(psdesc.validate(file, **job_arguments(base))) == []


@pytest.mark.parametrize("folder", cases("faults"))
def test_one_mistake_gives_one_finding_at_its_line(folder, tmp_path):
    case = read_case(folder)
    arguments = job_arguments(BASES / case["base"]) | {role: case[role] for role in ("servers", "trainers")}
    report = psdesc.validate(fault_folder(folder, tmp_path), **arguments)
    findings = [finding for finding in report.findings if finding.rule not in MODE_CAVEATS]
    if case["paddle"] == "ok" and not case.get("tolerated"):
        assert findings == []
        return
    (finding,) = findings
    contradicts_program = folder.name == "dense_fea_dim_too_large"
    assert finding.severity == ("warning" if case["paddle"] == "ok" and not contradicts_program else "error")
    assert case["field"].rpartition(".")[2] in f"{finding.field} {finding.message}"
    assert Path(finding.file).name in case["file"] or case["file"][0] in finding.message
    assert finding.fix
    written = finding.field.rpartition(".")[2].partition("[")[0]
    line = Path(finding.file).read_text().splitlines()[finding.line - 1]
    is_absent = finding.rule in ("table-missing", "missing-field") or written == "worker_param"
    assert written in line or is_absent


@pytest.mark.parametrize("folder", [c for c in cases("faults") if read_case(c.values[0])["paddle"] == "ok"])
def test_files_that_train_give_no_error_from_a_guessed_cluster(folder, tmp_path):
    report = psdesc.validate(fault_folder(folder, tmp_path))
    assert report.passed or folder.name == "dense_fea_dim_too_large", report.findings


@pytest.mark.parametrize("name", OWN_CASES)
def test_edited_jobs(name, tmp_path):
    case = OWN_CASES[name]
    report = validate_edited(BASES / case["base"], tmp_path, case)
    assert brief(report) == case["finds"]
    trains = list(OWN_VERDICTS[name]) == ["ok"]
    assert (report.passed != trains) == ("differs_because" in case)


@pytest.mark.parametrize(
    ("name", "arithmetic", "fix"),
    [
        ("embedx_dim_too_small", "1 + 5 = 6 floats, but its embedding is 8 wide", "`embedx_dim` to 7"),
        ("embedx_dim_smaller_on_server", "4 here, but 7 in worker.prototxt", "`embedx_dim` to 7"),
        ("dense_dims_unsharded_2x2", "153 // 2 + 1 = 77", "to 77"),
        ("dense_table_of_smaller_model", "121, but its parameters in the program have 153", "to 153"),
        ("sparse_accessor_under_cvm", "`cvm` op", "CtrCommonAccessor with `embedx_dim` 6 and `fea_dim` 9"),
        ("accessor_class_pslib", "other dialect", "`CtrCommonAccessor`"),
        ("table_class_pslib", "other dialect", "`MemorySparseTable`"),
        ("table_id_duplicate", "as another table does", "1 for `emb_user`"),
        ("trainer_dense_name_unknown", "`fc_0.w_0`", "`hidden.w_0`"),
        ("trainer_skips_push_sparse", "`distributed_push_sparse`", "Remove"),
    ],
)
def test_findings_give_the_arithmetic_and_the_right_value(name, arithmetic, fix, tmp_path):
    folder = CORPUS / "faults" / name
    base = BASES / read_case(folder)["base"]
    (finding,) = psdesc.validate(fault_folder(folder, tmp_path), **job_arguments(base)).findings
    assert arithmetic in finding.message
    assert fix in finding.fix


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("embedx_dim_too_small", "error row-width embedx_dim"),
        ("embedx_dim_larger_on_server", "error copies-differ embedx_dim"),
        ("dense_fea_dim_too_small", "error dense-size fea_dim"),
        ("dense_dims_too_small", "error dense-size dims"),
        ("table_id_duplicate", "error table-id table_id"),
        ("sparse_table_missing_on_server", "error table-missing downpour_table_param"),
        ("geo_barrier_table_missing", "error table-missing downpour_table_param"),
        ("geo_table_in_async", "error mode-mismatch table_class"),
        ("trainer_dense_table_id_wrong", "error table-reference table_id"),
        ("trainer_skips_send", "error op-skipped skip_ops"),
        ("trainer_skips_push_sparse", "error op-skipped skip_ops"),
        # These would be right on another cluster, or with a regularizer.
        ("geo_barrier_trainer_num_high", "warning trainer-count trainer_num"),
        ("shard_num_smaller_on_server_async_2x2", "warning copies-differ shard_num"),
        ("trainer_dense_names_reordered", "warning dense-variables dense_value_name"),
    ],
)
def test_what_the_files_alone_show(name, found, tmp_path):
    assert brief(psdesc.validate(fault_folder(CORPUS / "faults" / name, tmp_path))) == [found]


def test_all_findings_come_in_one_run(tmp_path):
    edits = {
        "both": {
            "table0.table_class": "MemoryTable",
            "table0.accessor.embedx_dim": 9,
            "table1.shard_num": 0,
            "table1.accessor.embed_sgd_param.adagrad.learning_rate": 0,
            "table1.accessor.embedx_sgd_param.adagrad.learning_rate": 0,
            "table2.common.sync": True,
        },
        "trainer": {"downpour_param.skip_ops": ["send"], "thread_num": 0},
    }
    report = validate_edited(BASES / "async", tmp_path, edits)
    assert [(finding.rule, finding.table) for finding in report.findings] == [
        ("unknown-class", "emb_item"),
        ("row-width", "emb_item"),
        ("shard-count", "emb_user"),
        ("learning-rate", "emb_user"),
        ("mode-mismatch", "MergedDense"),
        ("thread-count", None),
        ("op-skipped", None),
    ]
    assert "embedx_sgd_param" in report.findings[3].message
    assert all("worker.prototxt:" in finding.message for finding in report.findings[:5])


def test_a_table_removed_with_the_later_ids_moved_up_is_one_finding(tmp_path):
    edits = {"both": {"table1": None, "table1.table_id": 1, "table2.table_id": 2}}
    assert brief(validate_edited(BASES / "async", tmp_path, edits)) == [
        "error table-missing downpour_table_param"
    ]


def test_another_number_of_trainers_is_one_finding():
    assert brief(psdesc.validate(BASES / "geo", trainers=2)) == ["error trainer-count trainer_num"]
    assert brief(psdesc.validate(BASES / "async", trainers=2)) == ["warning trainer-count trainer_num"]


def test_a_server_file_alone_may_be_of_any_rank():
    second = CORPUS / "checkpoints/two_servers/server_rank1.prototxt"
    assert brief(psdesc.validate(second, servers=2)) == []
    assert brief(psdesc.validate(second, servers=1)) == ["error dense-size dims"]


@pytest.mark.parametrize(("shards", "fits"), [(2**31 - 1, True), (2**31, False)])
def test_shards_are_counted_in_32_bits(shards, fits, tmp_path):
    report = validate_edited(BASES / "async", tmp_path, {"both": {"table1.shard_num": shards}})
    assert ("error shard-count shard_num" not in brief(report)) == fits
