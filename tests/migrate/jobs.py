"""Jobs from short descriptions, and checkpoints that are written and read without psdesc's readers."""

import gzip
import json

import numpy as np

import psdesc
from psdesc._job.job import Job

BASE = {"sizes": [8], "servers": 2}


def table(name, width=5, slots=2, kind="served", **more):
    feed = more.pop("feed", name)
    return {
        "name": name,
        "width": width,
        "slots": [f"{feed}_{n}" for n in range(slots)],
        "kind": kind,
        **more,
    }


def spec(*tables, **more):
    return {**BASE, "tables": list(tables or (table("item"), table("user"))), **more}


def call_in(server, folder, function, *arguments):
    (folder / "passed").unlink(missing_ok=True)
    request = {"function": function, "arguments": arguments, "folder": str(folder)}
    print(json.dumps({"module": "tests.live.checks.migration", **request}), file=server.stdin, flush=True)
    server.stdout.readline()
    assert (folder / "passed").exists(), (folder / "paddle.log").read_text(errors="replace")[-4000:]


def table_options(job):
    options = {}
    for each in (each for each in job["tables"] if each["kind"] in ("served", "layer") and each["name"]):
        counters, rule = 2 * ("cvm" in each), {"name": each.get("rule", "SparseAdaGradSGDRule")}
        accessor = {
            "accessor_class": each.get("accessor", "CtrCommonAccessor" if counters else "SparseAccessor"),
            "embedx_dim": each["width"] - 1 - counters,
            "fea_dim": each["width"] + 2 - counters,
            "embedx_threshold": each.get("threshold", 0),
        }
        accessor |= {"embed_sgd_param": rule, "embedx_sgd_param": dict(rule)}
        options[each["name"]] = {
            "table_class": "MemorySparseTable",
            "shard_num": each.get("shards", 4),
            "accessor": accessor,
        }
    return options


def generate(job, program, out=None):
    strategy = {
        "runner": {"sync_mode": "async"},
        "hyper_parameters": {
            "optimizer": {"class": "Adam", "learning_rate": 0.003},
            "adam_d2sum": job.get("d2sum", True),
        },
        "table_parameters": table_options(job),
    }
    return psdesc.generate(program, strategy, servers=job["servers"], trainers=1, out=out, force=True)


def write_part(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode(), 1))


def lines_in(folder):
    """Of a table, part by part."""
    unpack = {".gz": gzip.decompress}
    parts = sorted(folder.iterdir())
    return [line for f in parts for line in unpack.get(f.suffix, bytes)(f.read_bytes()).decode().splitlines()]


def random_row(key, columns, random, *, whole=True):
    words = [str(key)]
    for column in (column for column in columns if whole or column.part != "embedx"):
        values = (
            random.uniform(-1, 1, column.width) if column.name.endswith("_w") else random.random(column.width)
        )
        fixed = {"slot": [0], "unseen_days": [1], "show": [key % 7 + 2], "click": [key % 2]}
        fixed |= {
            f"{part}_beta{n}_pow": [power]
            for part in ("embed", "embedx")
            for n, power in ((1, 0.2), (2, 0.9))
        }
        words += [f"{value:.6g}" for value in fixed.get(column.name, values)]
    return " ".join(words)


def write_checkpoint(generated, folder, keys=range(20)):
    """Random values. Every fifth row has no embedx."""
    random, job = np.random.default_rng(0), Job(generated._descriptors)
    servers = job.descriptors.cluster.servers
    for each in job.tables:
        home = folder / f"{each.id:03d}"
        if each.kind == "sparse":
            count = each.shard_num
            for shard in range(count):
                rows = [
                    random_row(k, each.row_layout, random, whole=k % 5 > 0)
                    for k in keys
                    if k % count == shard
                ]
                write_part(home / f"part-{shard // -(-count // servers):03d}-{shard:05d}.gz", rows)
        elif each.kind == "dense":
            kind, block = each.dense_rule.kind, each.fea_dim // servers + 1
            values = random.random((each.fea_dim, len(kind.saved_columns)))
            values[:, 0] = values[:, 0] + 0.5 if kind.sums_statistics else values[:, 0] - 0.45
            values[:, 1:2] *= "Average" not in kind.saved_columns
            lines = [" ".join(f"{value:.6g}" for value in row) for row in values]
            for rank in range(servers):
                write_part(home / f"part-{rank:03d}.gz", lines[rank * block : (rank + 1) * block])
    return folder


def pulled(generated, folder):
    """Each parameter, as the trainers would get it from the servers."""
    job, found = Job(generated._descriptors, generated._model), {}
    for group in job.groups:
        lines = [line.split() for line in lines_in(folder / f"{group.id:03d}")]
        if group.kind != "sparse":
            values = iter(float(words[0]) for words in lines)
            found |= {v.name: np.fromiter(values, "f", v.size).reshape(v.shape) for v in group.parameters}
            assert next(values, None) is None
            continue
        served, matrix = job.by_id[group.id], np.zeros(group.parameters[0].shape, "f")
        names = [column.name for column in served.row_layout for _ in range(column.width)]
        wanted = ["show", "click"] * bool(served.accessor.counters) + ["embed_w", "embedx_w"]
        for key, *words in lines:
            row = [float(word) for name, word in zip(names, words, strict=False) if name in wanted]
            matrix[int(key), : len(row)] = row
        found[group.name] = matrix
    return found


class Change:
    """An old job with a random checkpoint, and a new job. Their programs lie in `folder`."""

    def __init__(self, folder, before, after):
        self.folder, self.specs = folder, (before, after)
        self.old, self.new = generate(before, folder / "old"), generate(after, folder / "new")
        self.checkpoint, self.out = write_checkpoint(self.old, folder / "checkpoint"), folder / "migrated"

    @staticmethod
    def programs(folder, before, after):
        return {str(folder / "old"): before, str(folder / "new"): after}

    def migrate(self, **options):
        return psdesc.migrate(self.checkpoint, self.old, self.new, self.out, **options)

    def runs(self):
        """For `run_locally`."""
        np.savez(self.folder / "old.npz", **pulled(self.old, self.checkpoint))
        np.savez(self.folder / "new.npz", **pulled(self.new, self.out))
        return {
            str(self.folder / f"{side}.npz"): job
            for side, job in zip(("old", "new"), self.specs, strict=True)
        }

    def results(self, side):
        with np.load(self.folder / f"{side}.npz.out.npz") as arrays:
            return dict(arrays)


def assert_carried_over(change, call_paddle, **options):
    """On Paddle, the new model predicts the same, all of it can learn, and training does not throw it off."""
    report = change.migrate(**options)
    assert report.passed, report.findings
    assert report.details["verification"]["verified"], report.details["summary"]
    call_paddle(change.folder, "run_locally", change.runs())
    old, new = change.results("old"), change.results("new")
    assert old["logit"].std() > 0.01
    moved = [np.abs(side.pop("trained_logit") - old["logit"]).mean() for side in (old, new)]
    np.testing.assert_allclose(new.pop("logit"), old["logit"], atol=2e-5)
    assert moved[1] < 3 * moved[0] + 0.02
    weights = pulled(change.new, change.out)
    for parameter, gradient in ((n, g) for n, g in new.items() if g.ndim == 2):
        for axis in (0, 1):
            stuck = ~weights[parameter].any(axis) & ~gradient.any(axis)
            looked_up = parameter in {each["name"] for each in change.specs[1]["tables"]}
            looked_up |= parameter.startswith("embedding_")
            assert (looked_up and axis) or stuck.mean() <= 0.15, (parameter, axis, stuck)
    return report
