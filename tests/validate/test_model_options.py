"""What Paddle makes of the options of a model and its optimizer. The verdicts of `JOBS` are real runs."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

import psdesc
from tests.support import paddle_python

pytestmark = pytest.mark.paddle

# Mode, local_sparse / remote_sparse, the model's options, and the error with words from it.
JOBS = """
async | / | tables: [served], clip: GlobalNorm | optimizer-unfit need_clip=False
async | / | tables: [layer], clip: Norm | optimizer-unfit need_clip=False
async | / | tables: [served], clip: Value | optimizer-unfit need_clip=False
async | / | tables: [served], clip: GlobalNorm, a: {need_clip: false} |
async | / | tables: [served], clip: Value, a: {need_clip: false} |
async | / | tables: [dense], clip: GlobalNorm |
geo | / | tables: [layer], clip: GlobalNorm |
geo | / | tables: [layer], clip: Value | optimizer-unfit ClipGradByGlobalNorm
geo | / | tables: [layer], clip: Norm, a: {need_clip: false} | optimizer-unfit ClipGradByGlobalNorm
geo | / | tables: [dense], clip: Value | model-unfit no sparse table
geo | a/b | tables: [layer, served], clip: GlobalNorm | optimizer-unfit `b`
geo | a/b | tables: [layer, served], clip: GlobalNorm, b: {need_clip: false} |
async | / | tables: [dense], amp: true | optimizer-unfit loss scale
geo | / | tables: [layer], amp: true | optimizer-unfit sparse table
async | / | tables: [layer], a: {decay: true, learning_rate: 2.0} |
geo | / | tables: [layer], a: {decay: true, learning_rate: 2.0} |
geo | / | tables: [layer], optimizer: AdamW | model-unfit sparse gradient
geo | / | tables: [layer], optimizer: AdamW, a: {decay: true} |
geo | a/b | tables: [layer, served], w: {decay: true} | sparse-lists regularizer
geo | a/b | tables: [layer, layer], a: {learning_rate: 2.0} | sparse-lists learning rate
geo | a/b | tables: [layer, layer], b: {learning_rate: 2.0} |
async | /a,b | tables: [served, served], w: {decay: true} | sparse-lists regularizer
async | /a,b | tables: [served, served], w: {learning_rate: 2.0} | sparse-lists learning rate
geo | / | tables: [layer, served] | model-unfit sparse_embedding
geo | / | tables: [layer, served], b: {trainable: false} | model-unfit sparse_embedding
geo | / | tables: [layer, layer], b: {trainable: false} |
geo | a/b | tables: [layer, served] |
geo | b/a | tables: [layer, served] | model-unfit sparse_embedding
geo | /a | tables: [layer, layer] | sparse-lists never trained
geo | a/ | tables: [layer, layer] | sparse-lists is not listed
geo | a,b/ | tables: [layer, layer] | sparse-lists No parameter changes
geo | a/other | tables: [layer, layer] | sparse-lists Neither
geo | a,b/other | tables: [layer, layer] |
geo | a,b/b | tables: [layer, layer] | sparse-lists both
geo | other/a,b | tables: [layer, layer] | sparse-lists dense values
async | a/ | tables: [layer, served] | sparse-lists never trained
async | a/a,b | tables: [layer, served] | sparse-lists never trained
async | a/b | tables: [layer, served] |
async | /a,b | tables: [served, served] |
async | /b | tables: [served, served] | sparse-lists lacks `a`
async | /b | tables: [served, served], optimizer: SGD |
async | /b | tables: [layer, layer] |
async | /b | tables: [layer, layer], optimizer: SGD | sparse-lists lacks `a`
async | / | tables: [layer], ragged_width: 4, sum: true | slot-width lod_level=0
async | / | tables: [layer], ragged_width: 4 |
async | / | tables: [layer], dense: [[-1, -1], float32] | slot-unfit fixed length
async | / | tables: [layer], dense: [[-1, 4], float64] | slot-unfit cast it
async | / | tables: [layer], dense: [[32, -1], float32] |
geo | / | tables: [layer], dense: [[-1, -1], float64] |
async | / | tables: [dense], rows: 2097151 | dense-too-large `a` (16,777,208 values) a sparse table
async | / | tables: [dense], rows: 2097140 |
"""
# The strategy, the model's options, and the findings: each with its severity and words from it.
OTHERS = [
    ("async", "tables: [layer], a: {pretrained: true}", ["warning initializer-lost --vectors a=FILE"]),
    ("geo", "tables: [layer], a: {pretrained: true}", ["warning geo-unsaved `a`"]),
    ("async", "tables: [served], a: {entry: [label, label]}", []),
    ("async", "tables: [served], a: {entry: [shows, label]}", ["warning parameter-option-lost `shows`"]),
    (
        "async",
        "tables: [served, served], a: {entry: [label, label]}",
        ["warning parameter-option-lost Give `b`"],
    ),
    ("async", "tables: [served, served], b: {entry: [label, label]}", []),
    ("async 2.6", "tables: [served], ragged_width: 1, reverse: true", []),
    (
        "async 3.0",
        "tables: [served], ragged_width: 1, reverse: true",
        ["error release-unfit `sequence_reverse`"],
    ),
    (
        "async 3.3",
        "tables: [served], ragged_width: 1, reverse: true",
        ["note target-release CPU wheel cannot", "warning release-unfit `sequence_reverse`"],
    ),
]
BOX, FOR_48_SAMPLES = "tables: [box]", "tables: [layer], margins: 48"
ROWS = [[cell.strip() for cell in row.split("|")] for row in JOBS.strip().splitlines()]
RULE = {"name": "SparseAdamSGDRule", "adam.learning_rate": 0.01, "adam.initial_range": 0.05}
TABLE = {"accessor": {"embed_sgd_param": RULE, "embedx_sgd_param": RULE}}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    root = tmp_path_factory.mktemp("programs")
    models = [*(row[2] for row in ROWS), *(row[1] for row in OTHERS), BOX, FOR_48_SAMPLES]
    folders = {options: str(root / str(index)) for index, options in enumerate(models)}
    jobs = json.dumps({folder: yaml.safe_load(f"{{{options}}}") for options, folder in folders.items()})
    script = Path(__file__).with_name("build_jobs.py")
    subprocess.run([paddle_python(), script], input=jobs, text=True, check=True, timeout=120)
    return folders


@pytest.mark.parametrize(("mode", "lists", "options", "expected"), ROWS)
def test_the_verdict_is_paddles(programs, mode, lists, options, expected):
    local, remote = (names.split(",") if names else [] for names in lists.split("/"))
    runner = {"sync_mode": mode, "geo_step": 4, "local_sparse": local, "remote_sparse": remote}
    strategy = {"runner": runner, "table_parameters": {"a": TABLE, "b": TABLE}}
    errors = [f for f in psdesc.generate(programs[options], strategy).findings if f.severity == "error"]
    rule, _, words = expected.partition(" ")
    assert [(error.rule, words in str(error)) for error in errors] == [(rule, True)] * bool(rule)


@pytest.mark.parametrize(("job", "options", "expected"), OTHERS)
def test_what_is_lost_or_lacking_is_said(programs, job, options, expected):
    mode, _, target = job.partition(" ")
    tables = {"a": TABLE} if mode == "async" else {}
    strategy = {"runner": {"sync_mode": mode, "geo_step": 4}, "table_parameters": tables}
    findings = psdesc.generate(programs[options], strategy, target=target or "2.6").findings
    wanted = [each.split(" ", 2) for each in expected]
    assert [[f.severity, f.rule] for f in findings] == [each[:2] for each in wanted]
    assert all(words in str(finding) for finding, (_, _, words) in zip(findings, wanted, strict=True))


def test_the_servers_that_a_large_dense_table_asks_for_are_enough(programs):
    job = programs["tables: [dense], rows: 2097151"], {"runner.sync_mode": "async"}
    (error,) = psdesc.generate(*job).findings
    assert error.fix.startswith("Use at least 2 servers.")
    assert psdesc.generate(*job, servers=2).findings == ()


@pytest.mark.slow
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize(("lines", "severity"), [(0, "warning"), (96, "warning"), (97, "error")])
def test_a_program_for_one_batch_size_fails_on_data_with_a_short_last_batch(
    programs, tmp_path, lines, severity
):
    job = psdesc.generate(programs[FOR_48_SAMPLES], {"runner.sync_mode": "async"})
    data = tmp_path / "part"
    data.write_text("".join(f"4 {n % 2} 0 0 0 1 {n % 40 + 1} 1 {n % 2}\n" for n in range(lines)))
    given = {"data": data, "slots": ["dense", "a_ids", "label"]} if lines else {}
    report = psdesc.smoke(job, steps=20, batch_size=48, **given)
    assert report.passed == (severity == "warning"), report.findings
    assert [f.severity for f in report.findings if f.rule == "smoke-batch-size"] == [severity]


def test_a_pull_from_the_gpu_is_blamed_on_the_model(programs):
    findings = psdesc.generate(programs[BOX], {"runner.dialect": "pslib", "pslib.use_cvm": False}).findings
    assert "op-skipped" not in [finding.rule for finding in findings]
    assert ["sparse_embedding" in f.fix for f in findings if f.rule == "model-unfit"] == [True]
