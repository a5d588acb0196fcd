"""Kept indexes and rows spare sorts and round trips, and change no number."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from psdesc._model.graph import Op
from psdesc._model.model import Lookup
from psdesc._run.networks.ops import sequences
from psdesc._run.networks.ops.tables import RowRequest
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine import wire
from psdesc._run.torch_engine.links import ClusterLink, LocalLink
from psdesc._run.torch_engine.trainer import id_index
from psdesc._run.torch_engine.trainer.program import PreparedProgram
from tests.smoke.engine.jobs import generated, run_in_this_process


@pytest.mark.parametrize("case", ["one_ps/data_norm_async", "pslib/ctr_use_cvm"])
def test_a_run_equals_one_that_keeps_nothing(case, monkeypatch):
    job, exchange, trips = prepare_job(generated(case), steps=40, batch_size=16), LocalLink.exchange, []

    def counted(link, by_server, *, alone):
        if alone and any(by_server):
            trips[-1] += 1
        return exchange(link, by_server, alone=alone)

    monkeypatch.setattr(LocalLink, "exchange", counted)
    runs = []
    for _ in range(2):
        trips.append(0)
        runs.append(replace(run_in_this_process(job), examples_per_s=0))
        monkeypatch.setattr(PreparedProgram, "is_straight", False)
        monkeypatch.setattr(id_index, "_MOST_IDS", 0)
    assert runs[0] == runs[1]
    assert trips[0] < trips[1] / 2


def test_a_server_takes_reads_in_the_order_of_their_turns(monkeypatch):
    """Trainer 0 has skipped turns, so its push must wait for the earlier reads of trainer 1."""
    unsent = {0: [(3, "push"), (math.inf, "stop")], 1: [(1, "a"), (2, "b"), (3, "c"), (math.inf, "stop")]}
    served = []

    def transport(outgoing, sources):
        return [wire.encode(["training", *unsent[trainer].pop(0)]) for trainer in sources]

    def serve_round(by_trainer):
        served.append(by_trainer)
        server.running = "stop" not in by_trainer
        return by_trainer

    monkeypatch.setattr(dist, "get_rank", lambda: 2)
    monkeypatch.setattr(dist, "new_group", lambda ranks, backend: None)
    monkeypatch.setattr(ClusterLink, "_gather", lambda self, value, processes: [value] * processes)
    server = SimpleNamespace(running=True, serve_round=serve_round)
    ClusterLink(1, 2, SimpleNamespace(waiting=bool, phase=str), transport, None).serve(server)
    assert served == [["a"], ["b"], ["push"], ["c"], ["stop", "stop"]]


def request(output, ids, padding=-1):
    op = Op("lookup_table", {}, {}, {"padding_idx": padding})
    return RowRequest([Lookup(op, "table", "ids", output)], torch.tensor(ids, dtype=torch.int64), [len(ids)])


def index_of(indexes, *requests):
    return indexes.get("first pull", requests, torch.cat([each.ids for each in requests]))


USES = {"table": SimpleNamespace(table_id=0, skips_id_zero=False, pushed_slots={"a": 1.0, "b": 2.0})}


def test_padding_and_lookups_without_a_gradient_push_nothing():
    requests = request("a", [7, 5, 7]), request("b", [9, 7, 5], padding=9), request("frozen", [7, 8])
    index = index_of(id_index.IdIndexes(USES), *requests)
    pushed = index.pushed((True, True, True))
    assert (pushed.keys[:, 0].tolist(), pushed.slots.tolist()) == ([5, 7], [[2], [2]])
    assert (pushed.members.tolist(), pushed.starts.tolist()) == ([1, 5, 0, 2, 4], [0, 2])
    assert index.pushed((True, False, True)).shows.tolist() == [[1, 0], [2, 0]]
    assert index.pushed((False, False, True)) is None
    assert not len(index_of(id_index.IdIndexes(USES), request("a", [])).pushed((True,)).keys)


def test_ids_that_differ_from_the_kept_ones_are_sorted_again():
    indexes = id_index.IdIndexes(USES)
    first = index_of(indexes, kept := request("a", [2, 1]))
    assert index_of(indexes, kept._replace(ids=torch.tensor([3, 3]))).keys.tolist() == [[3, 0]]
    assert index_of(indexes, kept) is first


def test_many_rows_are_pooled_as_few_are(monkeypatch):
    generator, results = torch.Generator().manual_seed(0), []
    lengths = torch.randint(4, [3000], generator=generator)
    rows = torch.randn(int(lengths.sum()), 9, generator=generator, requires_grad=True)
    for limit in (1, math.inf):
        monkeypatch.setattr(sequences._SequenceSums, "FROM_VALUES", limit)
        pooled = sequences.pool(rows, lengths, "AVERAGE", pad=0.5)
        results.append((pooled, *torch.autograd.grad(pooled.square().sum(), rows)))
    torch.testing.assert_close(*results)
