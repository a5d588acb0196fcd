"""With validation off, a run fails exactly where real Paddle was recorded failing."""

import pytest

import psdesc
from tests.smoke.engine.jobs import base, edit, errors, generated
from tests.support import CORPUS, cases, read_case

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launcher")]

DOWNPOUR = "pslib/ctr_no_use_cvm"
PROGRAM = CORPUS / DOWNPOUR / "program"


@pytest.mark.parametrize("folder", cases("faults"))
def test_recorded_faults(folder, tmp_path):
    case = read_case(folder)
    options = base(case["base"], tmp_path)
    for file in folder.glob("*.prototxt"):
        (tmp_path / file.name).write_text(file.read_text())
    report = psdesc.smoke(tmp_path, validate=False, steps=20, **options)
    assert report.passed == (case["paddle"] == "ok"), errors(report)
    assert report.details["smoke"]["device"] != "auto"
    if not report.passed:
        assert any(finding.file and finding.line for finding in errors(report))


@pytest.mark.parametrize(
    ("pattern", "replacement", "rule", "field"),
    [
        ("DownpourLiteWorker", "HogwildWorker", "smoke-stale-copy", "pull_dense_param"),
        ("DownpourLiteWorker", "DownpourWorkerOpt", "smoke-frozen", "device_worker_name"),
        ("DistMultiTrainer", "MultiTrainer", "smoke-crash", "class_name"),
        ("device_num: 1", "device_num: 4", "smoke-stale-copy", "pull_dense_param"),
        ("device_num: 1", "device_num: 0", "smoke-crash", "device_num"),
        ("push_dense_table_id: 2", "", "smoke-stale-copy", "pull_dense_param"),
        ("pull_dense_table_id: 2", "", "smoke-crash", "push_dense_table_id[0]"),
        ("program_config {.*?}", "", "smoke-crash", "program_config"),
        ("program_config {", 'skip_ops: "lookup" program_config {', "smoke-crash", "skip_ops[0]"),
    ],
)
def test_the_loop_follows_a_one_ps_trainer_desc(pattern, replacement, rule, field, tmp_path):
    options = base("async", tmp_path, ("trainer", pattern, replacement))
    found = errors(psdesc.smoke(tmp_path, validate=False, steps=8, **options))
    assert (rule, field) in [(finding.rule, (finding.field or "").rpartition(".")[2]) for finding in found]


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (" learning_rate: 0.1\n", " learning_rate: 1000\n"),
        (r"weight_bounds: -10.0\s+weight_bounds: 10.0", "weight_bounds: [-0.0001, 0.0001]"),
    ],
)
def test_weights_that_end_up_on_their_bounds_are_found(pattern, replacement, tmp_path):
    options = base("ctr", tmp_path, ("server", pattern, replacement))
    found = errors(psdesc.smoke(tmp_path, validate=False, steps=8, **options))
    assert any("got stuck" in f.message and f.field.endswith("weight_bounds[0]") for f in found), found


@pytest.mark.parametrize(
    ("files", "pattern", "replacement", "rule", "words"),
    [
        ("trainer", "^use_cvm: false", "use_cvm: true", "smoke-crash", "`use_cvm` and `no_cvm` leave"),
        ("trainer", "^dump_slot: true", "dump_slot: false", "smoke-crash", "gradients of other columns"),
        (
            "trainer",
            'label_var_name: "click"',
            'label_var_name: "y"',
            "smoke-crash",
            "`y` is not in the program",
        ),
        ("trainer", "push_sparse_table_id: 0", "", "smoke-frozen", "`push_sparse_table_id` does not list"),
        ("trainer", "pull_sparse_table_id: 0", "", "smoke-crash", "nothing pulls sparse table 0"),
        (
            "trainer",
            "^downpour_param {",
            "downpour_param { push_dense: false",
            "smoke-frozen",
            "`push_dense`",
        ),
        (
            "trainer",
            '"DownpourWorker"',
            '"DownpourWorkerOpt"',
            "smoke-frozen",
            "`loss_names`, which is empty",
        ),
        ("trainer", '^  skip_ops: "lookup_table_grad"', 'skip_ops: "pool"', None, "`sequence_pool`"),
        (
            "trainer",
            r"(^ +dense_grad_name: [^\n]*\n)( +dense_grad_name: [^\n]*\n)",
            r"\2\1",
            "smoke-uphill",
            "`dense_grad_name` does not pair up",
        ),
        (
            "trainer",
            r"(^ +sparse_grad_name: [^\n]*\n)( +sparse_grad_name: [^\n]*\n)",
            r"\2\1",
            "smoke-crash",
            "get another gradient",
        ),
        ("fleet", "learning_rate: 0.05", "learning_rate: -0.05", "smoke-uphill", "the embedx of"),
        ("fleet", 'name: "adam"', 'name: "summary"', "smoke-uphill", "on server 0"),
    ],
)
def test_the_loop_follows_a_downpour_trainer_desc(files, pattern, replacement, rule, words, tmp_path):
    generated(DOWNPOUR, servers=1, trainers=1, out=tmp_path)
    edit(tmp_path, (files, pattern, replacement))
    try:
        found = errors(psdesc.smoke(tmp_path, program=PROGRAM, validate=False, steps=8))
    except psdesc.InputError as error:
        found = error.findings
    assert any(words in finding.message and rule in (None, finding.rule) for finding in found), found


def test_a_pull_that_overwrites_a_frozen_parameter_is_found(tmp_path):
    generated("one_ps/frozen", servers=1, trainers=1, out=tmp_path)
    edit(tmp_path, ("trainer", r"(    dense_value_name: [^\n]*\n)+", 'dense_value_name: "a_frozen_w"'))
    edit(tmp_path, *[("worker", "fea_dim: 13", "fea_dim: 72")] * 2)
    report = psdesc.smoke(tmp_path, program=CORPUS / "one_ps/frozen/program", validate=False, steps=4)
    assert any(f.rule == "smoke-frozen-moved" and "a_frozen_w" in f.message for f in report.findings)


def test_validation_comes_first_and_stops_the_run(tmp_path):
    options = base("async", tmp_path, ("server worker", "shard_num: 10", "shard_num: 0"))
    report = psdesc.smoke(tmp_path, **options)
    assert errors(report)
    assert "smoke" not in report.details
    assert not any(finding.rule.startswith("smoke") for finding in report.findings)
