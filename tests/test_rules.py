"""Rule ids are part of the interface, since project files and CI filters name them."""

import re
import shutil

import pytest

import psdesc
from psdesc._core.registry import all_rules
from psdesc._core.schema.messages import message_class
from tests.generate.helpers import generate_case
from tests.smoke.engine.jobs import BASES, base
from tests.support import CORPUS, ROOT


def found(report, rule):
    return [finding for finding in report.findings if finding.rule == rule]


def test_some_test_names_each_rule():
    """`every_rule` holds that each is raised, too."""
    sources = "".join(
        path.read_text() for path in [*(ROOT / "tests").rglob("*.py"), *ROOT.glob("tests/*/*.yaml")]
    )
    assert all_rules().keys() - set(re.findall(r"[\w-]+", sources)) == set()


@pytest.mark.parametrize(
    ("case", "rule", "words"),
    [
        ("one_ps/refused_adagrad", "optimizer-refused", "only SGD and Adam"),
        ("one_ps/refused_embedx_dim", "dims-refused", "embedx_dim"),
        ("one_ps/refused_nested_ids", "model-refused", "rank 2"),
        ("pslib/own_file_two_for_three", "fleet-file-refused", "2 `trainer_param` blocks for 3 programs"),
        ("pslib/crash_own_nested_branches", "multi-task-refused", "branch"),
        ("pslib/error_copy_table", "trainer-option-refused", "length"),
    ],
)
def test_a_refusal_of_paddles_has_its_rule(case, rule, words):
    with pytest.raises(psdesc.InputError) as refused:
        generate_case(case)
    assert words in found(refused.value, rule)[0].message


def test_a_crash_of_the_generator_still_gives_descriptors():
    generated = generate_case("one_ps/crash_own_cond_async")
    assert "AssertionError" in found(generated, "generator-crash")[0].message
    assert not generated.passed and "server.prototxt" in generated.files


@pytest.mark.parametrize(
    ("lines", "rule", "line"),
    [
        ("  thread_num: 2\n  thread_num: 3\n", "duplicate-key", 4),
        ("pslib:\n  use_cvm: true\n", "other-dialect-key", 3),
    ],
)
def test_a_key_that_would_be_dropped(lines, rule, line, tmp_path):
    optimizer = "hyper_parameters: {optimizer: {class: Adam, learning_rate: 0.001}}"
    (tmp_path / "job.yaml").write_text(f"runner:\n  sync_mode: async\n{lines}{optimizer}\n")
    assert [finding.line for finding in found(psdesc.validate(tmp_path / "job.yaml"), rule)] == [line]


def test_a_value_that_nothing_reads(tmp_path):
    options = base("async", tmp_path, ("server worker", r"server_thread_num: \d+", "server_thread_num: 0"))
    report = psdesc.validate(tmp_path, **options)
    assert report.passed and found(report, "unread-value")[0].field.endswith("server_thread_num")


def test_a_table_that_the_program_does_not_use(tmp_path):
    first = r"(    downpour_table_param \{\n +table_id: )0(.*?\n    \}\n)"
    options = base("async", tmp_path, ("server", first, r"\g<0>\g<1>9\2"))
    assert (
        "(id 9)" in found(psdesc.validate(tmp_path / "server.prototxt", **options), "table-unused")[0].message
    )


def test_a_saved_table_that_no_table_loads(tmp_path):
    saved = shutil.copytree(CORPUS / "checkpoints/own_last_table_removed/model", tmp_path / "model")
    shutil.copytree(saved / "000", saved / "007")
    report = psdesc.validate(BASES / "async", checkpoint=saved)
    assert [finding.file for finding in found(report, "checkpoint-unused")] == [str(saved / "007")]


def with_fused_cvm(program, target):
    shutil.copytree(program, target)
    desc = message_class("program").FromString((target / "main.pb").read_bytes())
    for op in (op for op in desc.blocks[0].ops if op.type == "cvm"):
        op.type, op.outputs[0].parameter = "fused_seqpool_cvm", "Out"
    (target / "main.pb").write_bytes(desc.SerializeToString())
    return target


def test_an_operator_for_gpus_in_a_job_on_cpus(tmp_path):
    report = psdesc.validate(
        BASES / "ctr", program=with_fused_cvm(BASES / "ctr/program", tmp_path / "program")
    )
    assert [(f.severity, "only on a GPU" in f.message) for f in found(report, "model-unfit")] == [
        ("error", True)
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("launcher")
class TestSmoke:
    def test_what_it_assumed_and_what_paddle_would_not_save(self):
        report = psdesc.smoke(BASES / "async", steps=10)
        assert "stand-in" in found(report, "smoke-assumption")[0].message
        assert "beta powers" in found(report, "smoke-unsaved-state")[0].message

    def test_a_skipped_operator_that_the_loss_needs(self, tmp_path):
        options = base(
            "async", tmp_path, ("trainer", r"^downpour_param \{", r'\g<0> skip_ops: "elementwise_add"')
        )
        with pytest.raises(psdesc.InputError) as refused:
            psdesc.smoke(tmp_path, validate=False, **options)
        assert "`elementwise_add`" in found(refused.value, "smoke-needed-op-skipped")[0].message

    def test_the_fused_cvm_trains_as_the_plain_one_does(self, tmp_path):
        plain = CORPUS / "one_ps/slot_dnn_defaults/forward"
        strategy = CORPUS / "one_ps/gpubox_defaults/strategy.yaml"
        reports = [
            psdesc.smoke(psdesc.generate(program, strategy), steps=10)
            for program in (plain, with_fused_cvm(plain, tmp_path / "program"))
        ]
        assert b"cvm" in (plain / "main.pb").read_bytes() and reports[1].passed
        assert reports[1].details["smoke"]["losses"] == pytest.approx(reports[0].details["smoke"]["losses"])
