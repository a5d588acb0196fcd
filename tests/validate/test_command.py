"""What `validate` takes: folders, files, strategies, generated descriptors and projects."""

import json
import shutil
from pathlib import Path

import pytest

import psdesc
from tests.support import CORPUS, run, run_json
from tests.validate.edits import write_edited
from tests.validate.helpers import BASES, brief, fault_folder

ASYNC = BASES / "async"
ZERO_RATE = """\
runner:
  sync_mode: async
hyper_parameters:
  optimizer: {class: Adam, learning_rate: 0.01}
table_parameters:
  emb_user:
    accessor:
      embedx_sgd_param:
        name: SparseAdaGradSGDRule
        adagrad:
          learning_rate: 0
"""
RATE_LINE = 11


def write(path, text):
    path.write_text(text)
    return path


def optimizer_strategy(tmp_path, mode, optimizer, rate):
    text = f"runner: {{sync_mode: {mode}, geo_step: 10}}\nhyper_parameters:\n  optimizer:\n"
    return write(tmp_path / "strategy.yaml", f"{text}    class: {optimizer}\n    learning_rate: {rate}\n")


def test_the_terminal_shows_the_source_line_and_the_fix(tmp_path):
    folder = fault_folder(CORPUS / "faults/embedx_dim_too_small", tmp_path)
    done = run("validate", folder, "--program", ASYNC / "program")
    assert done.code == 1
    for part in ("error[row-width]", "server.prototxt:90", "embedx_dim: 5", "Set `embedx_dim` to 7."):
        assert part in done.stdout


def test_a_pass_says_what_was_not_checked():
    done = run("validate", ASYNC / "server.prototxt", ASYNC / "worker.prototxt", "--servers", 1)
    assert done.code == 0
    assert "More can be checked with --program, --trainers." in done.stdout


def test_warnings_fail_only_with_strict():
    assert [run("validate", BASES / "geo", *flags).code for flags in ([], ["--strict"])] == [0, 1]


def test_a_descriptor_that_does_not_parse_is_an_error(tmp_path):
    file = write(tmp_path / "server.prototxt", "server_param {\n  downpour_server_param {\n    = 3")
    assert brief(psdesc.validate(file))[0].startswith("error syntax")
    done = run_json("validate", tmp_path)
    assert (done.code, done.errors[0]["line"]) == (1, 3)


def test_the_same_syntax_error_in_every_copy_is_one_finding(tmp_path):
    for name in ("server.prototxt", "worker.prototxt"):
        write(tmp_path / name, (ASYNC / name).read_text().replace("PS_DENSE_TABLE", "PS_DENSE"))
    (finding,) = psdesc.validate(tmp_path).findings
    assert (finding.rule, finding.line) == ("syntax", 196)
    assert "worker.prototxt:196 and worker.prototxt:413" in finding.message


def test_a_misspelt_field_is_not_reported_again_as_absent(tmp_path):
    for name in ("server.prototxt", "worker.prototxt"):
        write(tmp_path / name, (ASYNC / name).read_text().replace("embedx_dim: 7", "embedx_dims: 7"))
    assert brief(psdesc.validate(tmp_path, program=ASYNC / "program")) == ["error unknown-field embedx_dims"]


def test_a_field_of_paddle_3_is_an_error_only_for_a_target_of_2_6(tmp_path):
    psdesc.generate(ASYNC / "program", ASYNC / "strategy.yaml", out=tmp_path)
    write_edited(tmp_path, tmp_path, {"trainer": {"use_gpu_graph": False}})
    assert brief(psdesc.validate(tmp_path)) == ["error other-release-field use_gpu_graph"]
    (tmp_path / "manifest.json").unlink()
    assert brief(psdesc.validate(tmp_path)) == ["warning other-release-field use_gpu_graph"]


@pytest.mark.parametrize(
    "arguments",
    [
        [ASYNC / "absent"],
        [ASYNC / "absent.yaml"],
        [ASYNC, "--program", ASYNC / "absent"],
        [ASYNC, "--loss", "mean_0.tmp_0"],
        [ASYNC, "--job", "one"],
        [ASYNC / "strategy.yaml", "--checkpoint", ASYNC],
        ["--servers", 2],
    ],
)
def test_what_cannot_run_exits_2(arguments):
    assert run_json("validate", *arguments).code == 2


@pytest.mark.parametrize("arguments", [{"source": []}, {"source": 3}, {"source": ASYNC, "servers": 0}])
def test_a_malformed_call_raises(arguments):
    with pytest.raises(psdesc.CannotRunError):
        psdesc.validate(**arguments)


def test_each_folder_and_strategy_is_a_job_of_its_own(tmp_path):
    done = run_json(
        "validate", ASYNC, write(tmp_path / "zero.yaml", ZERO_RATE), CORPUS / "faults/shard_num_zero"
    )
    assert [(Path(f["file"]).name, f["rule"]) for f in done.errors] == [
        ("zero.yaml", "learning-rate"),
        ("server.prototxt", "shard-count"),
    ]


def test_the_manifest_gives_the_cluster_and_flags_override_it(tmp_path):
    psdesc.generate(ASYNC / "program", ASYNC / "strategy.yaml", servers=3, rank=2, out=tmp_path)
    assert brief(psdesc.validate(tmp_path, program=ASYNC / "program")) == []
    assert brief(psdesc.validate(tmp_path, servers=4)) == ["error dense-size dims"]


@pytest.mark.parametrize("program", [None, ASYNC / "program"])
def test_a_finding_on_a_strategy_points_at_its_line(program, tmp_path):
    strategy = write(tmp_path / "zero.yaml", ZERO_RATE)
    (error,) = (f for f in psdesc.validate(strategy, program=program).findings if f.severity == "error")
    assert (error.rule, error.file, error.line) == ("learning-rate", str(strategy), RATE_LINE)
    assert "prototxt" not in error.message


def test_generated_descriptors_keep_their_findings_and_can_be_tried_on_another_cluster(tmp_path):
    generated = psdesc.generate(ASYNC / "program", write(tmp_path / "zero.yaml", ZERO_RATE))
    assert psdesc.validate(generated).findings == generated.findings
    *same, new = psdesc.validate(generated, servers=2).findings
    assert (tuple(same), new.rule) == (generated.findings, "dense-size")


def test_only_a_program_confirms_that_a_rate_is_too_high_for_dense_weights(tmp_path):
    strategy = optimizer_strategy(tmp_path, "async", "Adam", 1.0)
    assert psdesc.validate(strategy).passed
    report = psdesc.validate(strategy, program=CORPUS / "one_ps/one_slot_async_adam/forward")
    assert "error learning-rate-high initializers" in brief(report)


def test_a_geo_jobs_rate_is_the_trainers(tmp_path):
    report = psdesc.validate(optimizer_strategy(tmp_path, "geo", "SGD", 0))
    assert [(f.rule, f.line) for f in report.findings if f.severity == "error"] == [("learning-rate", 5)]


def test_the_password_is_never_shown(tmp_path):
    job = CORPUS / "pslib/ctr_use_cvm/expected"
    write_edited(job, tmp_path, {"fleet": {"fs_client_param.passwd": "hunter2", "table0.shard_num": 0}})
    for form in ("text", "json", "markdown", "html", "sarif"):
        done = run("validate", tmp_path / "trainer.prototxt", "--format", form)
        assert "shard-count" in done.stdout
        assert "hunter2" not in done.stdout + done.stderr


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ASYNC / "program", tmp_path / "program")
    write(tmp_path / "zero.yaml", ZERO_RATE)
    write(tmp_path / "part-0", "1 3 1 7 4 1 2 3 4\n")
    ignoring = {"ignore": ["learning-rate:emb_user"]}
    jobs = {
        "plain": {},
        "ignored": ignoring,
        "other_table": {"ignore": ["learning-rate:emb_item"]},
        "with_data": {**ignoring, "data": "part-0", "slots": ["user", "item", "x", "y"]},
    }
    defaults = {"program": "program", "strategy": "zero.yaml"}
    return write(
        tmp_path / "psdesc.yaml", json.dumps({"format_version": 1, "defaults": defaults, "jobs": jobs})
    )


def test_without_paths_the_projects_jobs_are_validated(project):
    done = run_json("validate", "--project", project)
    assert [(finding["job"], finding["rule"]) for finding in done.errors] == [
        ("plain", "learning-rate"),
        ("other_table", "learning-rate"),
        ("with_data", "data-line"),
    ]
    assert run_json("validate", "--project", project, "--job", "ignored").code == 0


def test_a_checkpoint_belongs_to_one_job(project):
    flags = ["validate", "--project", project, "--checkpoint", CORPUS / "checkpoints/two_servers/model"]
    assert run_json(*flags).code == 2
    assert {finding["rule"] for finding in run_json(*flags, "--job", "ignored").errors} == {
        "checkpoint-files"
    }
