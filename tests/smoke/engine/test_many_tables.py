"""Bundles of tables and stacks of slots change the speed of a run, and nothing else."""

import gzip
from dataclasses import replace

import pytest

import psdesc
from psdesc._run.networks.compiler import Compiler
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.links import LocalLink
from psdesc._run.torch_engine.trainer import program
from psdesc._run.torch_engine.trainer.bundles import bundles_of
from tests.smoke.engine.jobs import assert_trains, edit, errors, generated, many_tables, run_in_this_process

JOBS = {
    "async": lambda: many_tables([4, 6, 4, 4, 6]),
    "geo": lambda: many_tables([4, 6, 4, 4, 6], "geo"),
    "pooled": lambda: generated("one_ps/slot_dnn_online"),
    "reshaped": lambda: generated("one_ps/criteo_async"),
    "cvm": lambda: generated("pslib/ctr_use_cvm"),
    "labelled": lambda: generated("pslib/ctr_no_use_cvm"),
    "local": lambda: generated("one_ps/mixed_embeddings"),
}


def saved_numbers(folder):
    lines = {part: gzip.decompress(part.read_bytes()).splitlines() for part in folder.glob("*/part-*")}
    return {
        (part.parent.name, part.name, line.split()[0] if part.name.count("-") == 2 else index, column): float(
            x
        )
        for part, own in lines.items()
        for index, line in enumerate(own)
        for column, x in enumerate(line.split())
    }


@pytest.mark.parametrize("name", JOBS)
def test_a_run_equals_one_with_every_table_and_slot_apart(name, tmp_path, monkeypatch):
    job = prepare_job(JOBS[name](), steps=3, batch_size=8)
    runs = []
    for folder in (tmp_path / "together", tmp_path / "apart"):
        folder.mkdir()
        runs.append((run_in_this_process(replace(job, save=folder)), saved_numbers(folder)))
        monkeypatch.setattr(program, "bundles_of", lambda _, uses: {n: {n: uses[n].table_id} for n in uses})
        monkeypatch.setattr(Compiler, "may_stack", lambda *_: False)
    (together, saved_together), (apart, saved_apart) = runs
    assert together.losses == pytest.approx(apart.losses, rel=1e-5)
    assert (together.loss_in_one_process or 0) == pytest.approx(apart.loss_in_one_process or 0, rel=1e-4)
    assert saved_together and saved_together == pytest.approx(saved_apart, rel=1e-3, abs=1e-4)
    assert (together.movements, together.untrained) == (apart.movements, apart.untrained)
    assert together.loaded == apart.loaded and not any(entry.different for entry in together.resumed)


def test_alike_tables_share_their_requests(monkeypatch):
    exchange, sent = LocalLink.exchange, []

    def counted(link, by_server, *, alone):
        sent[-1] += sum(map(len, by_server))
        return exchange(link, by_server, alone=alone)

    monkeypatch.setattr(LocalLink, "exchange", counted)
    for count in (2, 12):
        sent.append(0)
        run_in_this_process(prepare_job(many_tables([4] * count), steps=2, batch_size=8))
    assert sent[0] == sent[1]


def test_a_table_that_differs_in_either_file_stands_apart(tmp_path):
    many_tables([4] * 4, out=tmp_path)
    edit(
        tmp_path,
        ("server", r"(table_id: 1\n.*?)shard_num: 3", r"\1shard_num: 2"),
        ("worker", r"(^server_param.*?table_id: 2\n.*?)shard_num: 3", r"\1shard_num: 2"),
    )
    job = prepare_job(tmp_path)
    bundles = bundles_of(job, job.trainers[0].sparse)
    assert sorted(sorted(bundle.values()) for bundle in bundles.values()) == [[0, 3], [1], [2]]


@pytest.mark.slow
@pytest.mark.usefixtures("launcher")
def test_one_wrong_table_among_many_is_named(tmp_path):
    many_tables([4] * 4, out=tmp_path)
    edit(tmp_path, ("server", r"(table_id: 2\n.*?) learning_rate: [\d.]+", r"\1 learning_rate: 0"))
    found = errors(psdesc.smoke(tmp_path, validate=False, steps=8))
    assert [(finding.rule, finding.table) for finding in found] == [("smoke-frozen", "tables_2")]


@pytest.mark.slow
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("mode", ["async", "geo"])
def test_a_bundles_checkpoint_loads_again(mode, tmp_path):
    source = JOBS[mode]()
    first = psdesc.smoke(source, validate=False, steps=30, save=tmp_path / "model")
    assert_trains(first, "sparse-moves")
    second = psdesc.smoke(source, validate=False, steps=1, load=tmp_path / "model")
    before, after = second.details["smoke"]["loss"]["before"], first.details["smoke"]["loss"]["after"]
    assert before == pytest.approx(after, rel=0.15) and after < 0.8 * first.details["smoke"]["loss"]["before"]
