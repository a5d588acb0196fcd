"""What fleet makes of the optimizer's ops and of the two sparse lists. Each verdict is that of a real run."""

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
geo | a/b | tables: [layer, served], clip: GlobalNorm | optimizer-unfit `b`
geo | a/b | tables: [layer, served], clip: GlobalNorm, b: {need_clip: false} |
async | / | tables: [dense], amp: true | optimizer-unfit loss scale
geo | / | tables: [layer], amp: true | optimizer-unfit sparse table
async | / | tables: [layer], a: {decay: true, learning_rate: 2.0} |
geo | / | tables: [layer], a: {decay: true, learning_rate: 2.0} |
geo | a/b | tables: [layer, served], w: {decay: true} | sparse-lists regularizer
geo | a/b | tables: [layer, layer], a: {learning_rate: 2.0} | sparse-lists learning rate
geo | a/b | tables: [layer, layer], b: {learning_rate: 2.0} |
async | /a,b | tables: [served, served], w: {decay: true} | sparse-lists regularizer
async | /a,b | tables: [served, served], w: {learning_rate: 2.0} | sparse-lists learning rate
geo | / | tables: [layer, served] | model-unfit sparse_embedding
geo | a/b | tables: [layer, served] |
geo | b/a | tables: [layer, served] | model-unfit sparse_embedding
geo | /a | tables: [layer, layer] | sparse-lists never trained
geo | a/ | tables: [layer, layer] | sparse-lists Neither
geo | a,b/ | tables: [layer, layer] | sparse-lists no parameter has changed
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
"""
ROWS = [[cell.strip() for cell in row.split("|")] for row in JOBS.strip().splitlines()]
RULE = {"name": "SparseAdamSGDRule", "adam.learning_rate": 0.01}
TABLE = {"accessor": {"embed_sgd_param": RULE, "embedx_sgd_param": RULE}}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    root = tmp_path_factory.mktemp("programs")
    folders = {options: str(root / str(index)) for index, (_, _, options, _) in enumerate(ROWS)}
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
