"""The layout of `save_inference_model`, which is also the only one that holds a geo table."""

import struct

import numpy as np
import pytest

import psdesc
from psdesc._job.job import Job
from tests.migrate.jobs import lines_in, pulled, write_checkpoint
from tests.migrate.test_rows import PROGRAM, contents, job
from tests.support import CORPUS

GEO = CORPUS / "one_ps/one_slot_geo_sgd/forward"


def tensor_bytes(values):
    """As Paddle 2.6.2 writes float32."""
    description = b"\x08\x05"
    for size in values.shape:
        description += b"\x10"
        while size > 127:
            description, size = description + bytes([size % 128 + 128]), size // 128
        description += bytes([size])
    return bytes(16) + struct.pack("<i", len(description)) + description + values.astype("<f4").tobytes()


def save_for_inference(generated, folder, **more):
    """Returns the values by name."""
    groups = Job(generated._descriptors, generated._model).groups
    write_checkpoint(generated, folder)
    random = np.random.default_rng(1)
    values = {v.name: random.random(v.shape, "f") for g in groups if g.kind != "sparse" for v in g.parameters}
    (folder / "dnn_plugin").mkdir()
    for name, array in (values | more).items():
        (folder / "dnn_plugin" / name).write_bytes(tensor_bytes(array))
    (folder / "dnn_plugin/__model__").write_bytes(b"a program")
    for part in list((folder / "001").iterdir()):
        part.unlink()
    (folder / "001").rmdir()
    return values | more


@pytest.mark.parametrize("programs", [True, False])
def test_an_inference_model_stays_one_and_gains_its_dense_table(programs, tmp_path):
    old, new = job(tmp_path / "old"), job(tmp_path / "new", shards=3)
    values = save_for_inference(old, tmp_path / "saved")
    given = {"old_program": PROGRAM, "program": PROGRAM} if programs else {}
    assert psdesc.migrate(*(tmp_path / name for name in ("saved", "old", "new", "out")), **given).passed
    assert contents(tmp_path / "out/dnn_plugin") == contents(tmp_path / "saved/dnn_plugin")
    loaded = pulled(new, tmp_path / "out")
    assert all(np.array_equal(loaded[name], array) for name, array in values.items())
    shown = {each["name"]: each.get("shape") for each in psdesc.inspect(tmp_path / "out").details["tables"]}
    assert all(shown[name] == list(array.shape) for name, array in values.items())


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-4], lambda data: b""])
def test_a_tensor_that_is_cut_short_is_an_error(damage, tmp_path):
    name = next(iter(save_for_inference(job(), tmp_path / "saved")))
    file = tmp_path / "saved/dnn_plugin" / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(psdesc.InputError, match=f"{name}: This is no tensor"):
        psdesc.migrate(tmp_path / "saved", job(), job(), tmp_path / "out")


def in_mode(mode):
    optimizer = {"class": "Adam", "learning_rate": 0.001}
    runner = {"sync_mode": mode} | ({"geo_step": 4} if mode == "geo" else {})
    strategy = {"runner": runner, "hyper_parameters": {"optimizer": optimizer}}
    strategy |= {"table_parameters": {"emb": {"shard_num": 4}}} if mode == "async" else {}
    return psdesc.generate(GEO, strategy, servers=2, trainers=1)


def test_a_geo_table_is_carried_only_by_name(tmp_path):
    geo, served = in_mode("geo"), in_mode("async")
    refused = psdesc.migrate(write_checkpoint(geo, tmp_path / "persistables"), geo, served, tmp_path / "no")
    assert "was a geo table" in refused.findings[0].message
    rows = np.random.default_rng(2).random(geo._model.programs[0].variables["emb"].shape, "f")
    save_for_inference(geo, tmp_path / "saved", emb=rows)
    assert psdesc.migrate(tmp_path / "saved", geo, served, tmp_path / "served", layout="persistables").passed
    assert np.array_equal(pulled(served, tmp_path / "served")["emb"], rows)
    assert len(lines_in(tmp_path / "served/000")) == len(rows)

    assert not psdesc.migrate(tmp_path / "served", served, geo, tmp_path / "no").passed
    back = psdesc.migrate(
        tmp_path / "served", served, geo, tmp_path / "geo", layout="inference", validate=False
    )
    assert [finding.rule for finding in back.findings] == ["migration-unsure"]
    assert (tmp_path / "geo/dnn_plugin/emb").read_bytes() == tensor_bytes(rows)


def test_two_saves_in_one_folder_are_noticed(tmp_path):
    save_for_inference(job(), tmp_path / "saved")
    psdesc.migrate(tmp_path / "saved", job(), job(), tmp_path / "both")
    assert psdesc.migrate(tmp_path / "both", job(), job(), dry_run=True).findings == ()
    write_checkpoint(job(), tmp_path / "both")
    stale, finding = psdesc.migrate(tmp_path / "both", job(), job(), dry_run=True).findings
    assert (stale.rule, "different weights" in finding.message) == ("checkpoint-record", True)
