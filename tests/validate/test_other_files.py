"""Descriptors of other releases, files of other kinds, and encodings that protobuf refuses."""

import json
import shutil

import pytest

import psdesc
from tests.generate.helpers import generate_case
from tests.support import CORPUS, ROOT, run, run_json
from tests.validate.edits import write_edited
from tests.validate.helpers import BASES, brief, job_arguments

ASYNC = BASES / "async"


def test_a_descriptor_that_protobuf_refuses_is_still_checked(tmp_path):
    file = write_edited(ASYNC, tmp_path, {"server": {"table0.shard_num": 0}}, "server.*") / "server.prototxt"
    file.write_text(file.read_text(), "utf-8-sig")
    report = psdesc.validate(file)
    assert brief(report) == ["error loader-refuses", "error shard-count shard_num"]
    assert "byte-order mark" in report.findings[0].message


def test_a_fleet_file_with_a_byte_order_mark_is_an_error(tmp_path):
    job = shutil.copytree(CORPUS / "pslib/fleet_desc_file_trainer", tmp_path / "job")
    (template,) = job.glob("*.prototxt")
    template.write_text(template.read_text(), "utf-8-sig")
    findings = psdesc.validate(job / "strategy.yaml", **job_arguments(job)).findings
    assert [f.file for f in findings if f.rule == "loader-refuses"] == [str(template)]


def test_a_descriptor_of_an_early_release_is_one_finding(tmp_path):
    sparse = {"table_class": "CommonSparseTable", "accessor.accessor_class": "CommMergeAccessor"}
    edits = {"table0": sparse, "table1": sparse, "table2.table_class": "CommonDenseTable"}
    assert brief(psdesc.validate(write_edited(ASYNC, tmp_path, {"both": edits}))) == [
        "error older-release table_class"
    ]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a_sync: true\na_sync_configs { k_steps: 0 }", "DistributedStrategy"),
        ('node {\n name: "x" }', "another tool"),
    ],
)
def test_another_kind_of_protobuf_text_is_named(tmp_path, text, named):
    (tmp_path / "file.prototxt").write_text(text)
    assert [
        named in error["message"] for error in run_json("validate", tmp_path / "file.prototxt").errors
    ] == [True]


@pytest.fixture
def data_feed(tmp_path):
    example = ROOT / "examples/criteo_dnn"
    psdesc.generate(example, example / "async.yaml", data_feed=True, out=tmp_path)
    return tmp_path / "data_feed.prototxt"


def test_a_generated_data_feed_passes_alone_and_among_its_descriptors(data_feed):
    for files in ([data_feed], data_feed.parent.glob("*.prototxt")):
        done = run_json("validate", *files, "--program", ROOT / "examples/criteo_dnn")
        assert (done.code, [f for f in done.findings if f["rule"] != "optimizer-unseen"]) == (0, [])
    assert "DataFeedDesc" in run("diff", data_feed, data_feed).stdout


@pytest.mark.parametrize(
    ("old", "new", "rule", "fix"),
    [
        ('"uint64"', '"float"', "data-feed", '"uint64"'),
        ('"dense_input"', '"dense_inputs"', "data-feed", "`dense_input`"),
        ("is_used: true", "is_used: false", "data-feed", "is_used: true"),
        ("batch_size: 1", "batch_size: 0", "data-feed", "32"),
        ("is_dense", "is_dens", "unknown-field", "`is_dense`"),
    ],
)
def test_a_mistake_in_a_data_feed(data_feed, old, new, rule, fix):
    data_feed.write_text(data_feed.read_text().replace(old, new, 1))
    (error,) = run_json("validate", data_feed, "--program", ROOT / "examples/criteo_dnn").errors
    assert (error["rule"], fix in error["fix"], bool(error["line"])) == (rule, True, True)


@pytest.mark.parametrize("case", ["one_ps/criteo_async", "one_ps/word2vec_geo", "pslib/copy_table"])
def test_3_0_has_the_descriptors_of_3_3_and_only_3_3_lacks_servers(case):
    last, later = (generate_case(case, target=target) for target in ("3.0", "3.3"))
    assert json.loads(last.files["manifest.json"])["target"] == "3.0"
    assert {**last.files, "manifest.json": 0} == {**later.files, "manifest.json": 0}
    assert last.findings == generate_case(case).findings
    assert [(f.severity, f.rule) for f in later.findings if f not in last.findings] == [
        ("note", "target-release")
    ]


@pytest.mark.parametrize(
    ("case", "target", "severities"),
    [
        ("two_programs_sgd", "3.0", ["error"]),
        ("own_two_losses_sgd", "3.0", ["error"]),
        ("own_two_losses_geo", "3.0", []),
        ("data_norm_async", "3.0", []),
        ("data_norm_async", "3.3", ["warning"]),
    ],
)
def test_models_that_paddle_3_cannot_run(case, target, severities):
    findings = generate_case(f"one_ps/{case}", target=target).findings
    assert [finding.severity for finding in findings if finding.rule == "release-unfit"] == severities


@pytest.mark.parametrize(("target", "severity"), [(None, "warning"), ("2.6", "warning"), ("3.0", "error")])
def test_only_2_6_does_without_worker_param(tmp_path, target, severity):
    folder = write_edited(ASYNC, tmp_path, {"worker": {"worker_param": None}})
    assert brief(psdesc.validate(folder, target=target)) == [f"{severity} copies-differ worker_param"]


def test_a_project_keeps_its_target_in_the_baseline(tmp_path):
    example = ROOT / "examples/criteo_dnn"
    job = f"program: {example}, strategy: {example}/async.yaml, target: 3.0"
    (tmp_path / "psdesc.yaml").write_text(f"jobs:\n  main: {{{job}}}\n")
    assert psdesc.accept(tmp_path).passed
    assert [f.rule for f in psdesc.check(tmp_path, smoke=False).findings] == ["optimizer-unseen"]
    assert "zero_init: true" in (tmp_path / "baselines/main/server.prototxt").read_text()
    assert [f.rule for f in psdesc.validate(tmp_path / "baselines/main").findings] == ["optimizer-unseen"]


@pytest.mark.parametrize(("version", "target"), [("2.6.2", "2.6"), ("3.0.0", "3.0"), ("3.1.0", "3.3")])
def test_a_live_job_is_judged_for_its_own_release(version, target):
    from psdesc._core.catalog.releases import target_of

    assert target_of(version) == target


@pytest.mark.parametrize("comment", ["// why", "/* why */", "-- why"])
def test_a_comment_of_another_language_in_a_descriptor(tmp_path, comment):
    text = (ROOT / "baselines/criteo_async/server.prototxt").read_text()
    (tmp_path / "server.prototxt").write_text(text.replace("\n", f"\n{comment}\n", 1))
    error = psdesc.validate(tmp_path / "server.prototxt").findings[0]
    assert (error.rule, error.line, "`#`" in error.fix) == ("syntax", 2, True)
