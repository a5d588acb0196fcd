"""The tables against what Paddle's own servers were recorded doing."""

import functools
import gzip
import json
from types import SimpleNamespace

import pytest
import torch

from psdesc._core.arguments import Cluster
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._job.descriptors.reader import parse_document, read_descriptors
from psdesc._job.descriptors.tables import tables_of
from psdesc._job.job import Job
from psdesc._job.sparse import SparseUse
from psdesc._model.reader import read_model
from psdesc._run.networks.start_values import signed
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.keys import keys_of
from psdesc._run.torch_engine.links import LocalLink
from psdesc._run.torch_engine.server import Server
from psdesc._run.torch_engine.tables.base import ServerRanks, at_file_precision
from psdesc._run.torch_engine.tables.dense import ADAM_THREADS, DENSE_UPDATES, adam
from psdesc._run.torch_engine.trainer.checkpoint import Checkpoint
from psdesc._run.torch_engine.trainer.checkpoint_files import CheckpointFiles, write_checkpoint
from psdesc._run.torch_engine.trainer.dense import Dense, GeoDense
from psdesc._run.torch_engine.trainer.optimizers import TrainerOptimizer
from psdesc._run.torch_engine.trainer.sparse import GeoRows
from tests.support import CORPUS

TRACES = {file.stem: json.loads(file.read_text()) for file in sorted((CORPUS / "traces").glob("*.json"))}
SERVICE = 'server_class: "BrpcPsServer" client_class: "BrpcPsClient" service_class: "BrpcPsService"'


def traces(kind):
    return [pytest.param(trace, id=name) for name, trace in TRACES.items() if trace["kind"] == kind]


def cluster(document, servers=1, trainers=1):
    server = Server(document, ServerRanks(servers, range(servers)))
    return server, Client(document, Cluster(servers=servers, trainers=trainers), LocalLink(server))


def document_of(table):
    text = f"downpour_table_param {{ {table} }} service_param {{ {SERVICE} }}"
    return parse_document(
        f"server_param {{ downpour_server_param {{ {text} }} }}".encode(), "server.prototxt"
    )


def assert_close(found, recorded):
    torch.testing.assert_close(found, torch.tensor(recorded, dtype=torch.float32), rtol=0, atol=1e-5)


def job_of(client):
    descriptors = SimpleNamespace(server_tables=tables_of(client.document))
    return SimpleNamespace(descriptors=descriptors, cluster=Cluster(servers=client.servers), save=None)


def saved_lines(client, folder):
    """Each with the name of its part."""
    ((table_id, saved, _),) = client.tell_servers("save", False)[0]
    write_checkpoint(job_of(client), Checkpoint([(table_id, saved)], {}, []), [], folder)
    parts = ((part.name, part.read_bytes()) for part in sorted(folder.glob("*/part-*")))
    texts = ((name, gzip.decompress(data) if name.endswith(".gz") else data) for name, data in parts)
    return [(name, line) for name, text in texts for line in text.decode().splitlines()]


def keys_in(table_id, ids):
    return keys_of({table_id: torch.tensor([signed(int(each)) for each in ids])})


def numbers(line):
    return [float(word) for word in line.split()]


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("trace", traces("sparse"))
def test_sparse_traces_replay(trace, servers, tmp_path):
    server, client = cluster(document_of(trace["table"]), servers)
    (table,) = server.tables.values()
    table_id, keys, queued = table.table.id, keys_in(table.table.id, trace["keys"]), {}
    assert_close(client.pull_sparse(table_id, keys).get(), trace["initial"]["values"])
    for step in trace["steps"]:
        for key, show, click, gradient in zip(
            *(step[k] for k in ("ids", "show", "click", "grad")), strict=True
        ):
            weights = [x * step["batch_size"] for x in gradient[table.accessor.counters :]]
            queued[key] = queued.get(key, 0) + torch.tensor([0.0, show, click, *weights])
        if step["flush"]:
            client.push_sparse(table_id, keys_in(table_id, queued), torch.stack(list(queued.values())))
            client.flush()
            queued.clear()
        for key, values in step.get("created", {}).items():
            # Paddle's random draws.
            table.store.rows[table.store.find(keys_in(table_id, [key])), table.columns["embedx_w"]] = (
                torch.tensor(values)
            )
        assert_close(client.pull_sparse(table_id, keys).get(), step["after"])
    lines = dict(line.split(" ", 1) for _, line in saved_lines(client, tmp_path))
    assert lines.keys() == trace["saved"].keys()
    unused = (5, 7) if trace["name"] == "double_naive" else ()
    for key, line in trace["saved"].items():
        found, recorded = (
            [x for i, x in enumerate(numbers(s)) if i not in unused] for s in (lines[key], line)
        )
        assert found == pytest.approx(recorded, rel=5e-5, abs=1e-5)


@pytest.mark.parametrize("trace", traces("dense"))
def test_dense_traces_replay(trace, monkeypatch, tmp_path):
    server, client = cluster(document_of(trace["table"]), trace["servers"])
    (table_id,) = server.tables
    start, queued, pushes = torch.tensor(trace["initial"]["values"]), 0, 0
    client.set_dense(table_id, start)
    for step in trace["steps"]:
        queued = queued + torch.tensor(step["grad"])
        if "pow_count" in step:
            # The order in which Paddle's threads happened to run.
            turns = [count - ADAM_THREADS * pushes for count in step["pow_count"]]
            monkeypatch.setitem(DENSE_UPDATES, "adam", functools.partial(adam, turns=turns))
        if step["flush"]:
            client.push_dense(table_id, queued)
            queued, pushes = 0, pushes + 1
        assert_close(client.pull_dense(table_id, len(start)).get(), step["after"])
    for (_, found), recorded in zip(saved_lines(client, tmp_path), trace["saved"], strict=True):
        assert numbers(found) == pytest.approx(numbers(recorded), rel=5e-5, abs=1e-5)


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("trace", traces("geo"))
def test_geo_traces_replay(trace, servers):
    document, count = document_of(trace["table"]), trace["trainers"]
    server, _ = cluster(document, servers)
    keys, start = keys_in(0, trace["keys"]), torch.tensor(trace["initial"]["values"])
    use = SparseUse(table_id=0, local=True)
    optimizer = TrainerOptimizer(Optimizer(kind="sgd", learning_rate=trace["local_learning_rate"]), {})
    trainers = []
    for rank in range(count):
        link = LocalLink(server)
        link.rank, link.trainers = rank, count
        client = Client(document, Cluster(servers=servers, trainers=count), link)
        trainers.append(GeoRows(client, {"emb": 0}, start.shape[1], optimizer, lambda _, ids: start[ids]))
    for step in trace["steps"]:
        rows = trainers[step["trainer"]]
        ids, positions = torch.tensor(step["ids"]).unique(return_inverse=True)
        gradient = torch.zeros(len(ids), start.shape[1]).index_add_(0, positions, torch.tensor(step["grad"]))
        rows.push(use, keys_in(0, ids), torch.nn.functional.pad(gradient, (3, 0)))
        rows.request_changes()
        rows.take_changes()
        assert_close(rows.held(use, keys)(), step["after"])
        assert_close(rows.fetch(use, keys)(), step["local_after"])


@pytest.mark.parametrize("servers", [1, 2, 3])
def test_paddles_checkpoint_loads_to_its_recorded_values(servers):
    folder = CORPUS / "checkpoints/two_servers"
    document, pulled = (
        read_descriptors(folder / "server.prototxt").server,
        json.loads((folder / "pulled.json").read_text()),
    )
    server = Server(document, ServerRanks(servers, range(servers), file_rank=0 if servers == 2 else None))
    client = Client(document, Cluster(servers=servers), LocalLink(server))
    for piece in CheckpointFiles(job_of(client), folder / "model", []).checkpoint().tables:
        client.tell_servers("load", *piece)
    rows, dense = pulled["sparse"]["0"], pulled["dense"]["1"]
    assert client.pull_sparse(0, keys_in(0, rows)).get().equal(torch.tensor(list(rows.values())))
    assert client.pull_dense(1, len(dense)).get().equal(torch.tensor(dense))


def test_unsigned_64_bit_keys_go_to_paddles_shard_and_take_memory_by_count(tmp_path):
    server, client = cluster(
        document_of(TRACES["sparse_adagrad"]["table"].replace("shard_num: 4", "shard_num: 7")), 3
    )
    keys = [0, 2**63 - 1, 2**63, 2**64 - 1, 2**64 - 5]
    width = 4 + server.tables[0].table.embedx_dim
    client.push_sparse(0, keys_in(0, keys), torch.ones(len(keys), width))
    found = {int(line.split()[0]): name for name, line in saved_lines(client, tmp_path)}
    assert found == {key: f"part-{key % 7 // 3:03d}-{key % 7:05d}.gz" for key in keys}
    assert len(server.tables[0].store.rows) <= 2 * len(keys)


@pytest.mark.parametrize("number_format", ["%.6g", "%f"])
def test_rounding_equals_printing_and_reading(number_format):
    random = torch.Generator().manual_seed(0)
    values = torch.randn(5000, generator=random) * 10.0 ** torch.randint(-12, 12, [5000], generator=random)
    values = torch.cat([values, torch.tensor([0.0, 1.0, 0.1, 1e-3, 999999.7, torch.inf])])
    read = torch.tensor([float(number_format % value) for value in values.tolist()])
    assert at_file_precision(values, number_format).equal(read)


def test_a_sync_table_applies_the_mean_of_the_waiting_pushes():
    document = read_descriptors(CORPUS / "faults/_bases/async").server
    (dense,) = (t for t in tables_of(document) if t.kind == "dense")
    found = []
    for sync, pushes in ((True, (1.0, 3.0)), (False, (2.0,))):
        dense.node.message.common.sync = sync
        table = cluster(document)[0].tables[dense.id]
        for gradient in pushes:
            table.push_dense(torch.full((dense.fea_dim + 1,), gradient))
        table.pour()
        found.append({name: vector.tolist() for name, vector in table.slices[0].vectors.items()})
    assert found[0] == found[1]


def test_a_geo_trainer_sends_its_share_of_a_dense_step_and_keeps_all_of_it():
    descriptors = read_descriptors(CORPUS / "faults/_bases/geo_2x2")
    (trainer,) = Job(descriptors, read_model(CORPUS / "faults/_bases/geo_2x2/program")).trainers
    (use,), client = trainer.dense, cluster(descriptors.server, servers=2)[1]
    client.share = 0.5
    values = {name: torch.zeros(trainer.program.variables[name].shape) for name in use.names}
    geo = GeoDense(client, values, [trainer], TrainerOptimizer(Optimizer(kind="sgd", learning_rate=1), {}))
    Dense.start(geo)
    geo.update(trainer, {name: torch.ones_like(value) for name, value in values.items()}, 1, None)
    geo.exchange(trainer)
    assert (set(geo.flat(use).tolist()), set(geo.held([use])[0].tolist())) == ({-1}, {-0.5})
