"""Whole jobs, drawn by seed: a PaddleRec config, a cluster, and data whose labels can be learnt."""

import json
import math
import random

import yaml

BATCH, LINES, VOCABULARY = 32, 6400, 40
RULES = {
    "SparseAdaGradSGDRule": "adagrad",
    "StdAdaGradSGDRule": "adagrad",
    "SparseAdaGradV2SGDRule": "adagrad",
    "SparseAdamSGDRule": "adam",
    "SparseSharedAdamSGDRule": "adam",
    "SparseNaiveSGDRule": "naive",
}
# From a rate that is almost too slow for 800 steps to one that seldom trains.
RATE_RANGES = {
    "Adam": (5e-4, 0.5),
    "SGD": (0.01, 2.0),
    "Adagrad": (0.01, 1.0),
    "Momentum": (3e-3, 0.5),
    "AdamW": (5e-4, 0.5),
    "RMSProp": (5e-4, 0.1),
}
SCHEDULERS = [
    {"class": "ExponentialDecay", "gamma": 0.9},
    {"class": "StepDecay", "step_size": 100},
    {"class": "CosineAnnealingDecay", "T_max": 500},
    {"class": "NoamDecay", "d_model": 1, "warmup_steps": 10},
    {"class": "LinearWarmup", "warmup_steps": 10, "start_lr": 0.01, "end_lr": 0.02},
]


class Dice(random.Random):
    def pick(self, **weights):
        choice = self.choices(list(weights), list(weights.values()))[0]
        return None if choice == "none" else choice

    def chance(self, share):
        return self.random() < share

    def log_uniform(self, low, high):
        return float(f"{math.exp(self.uniform(math.log(low), math.log(high))):.3g}")


def draw(seed):
    """A job's config and its launch. Most choices are the usual ones; each unusual one is rare."""
    dice = Dice(f"hunt/{seed}")
    mode = dice.pick(geo=14, sync=1, **{"async": 35})
    warm = mode == "async" and dice.chance(0.08)
    names = dice.sample(["user", "item", "emb", "wide", "context"], dice.choice([1, 1, 2, 3]))
    tables = [draw_table(dice, name, mode, first=name == names[0]) for name in names]
    net = {
        "vocabulary": VOCABULARY,
        "tables": tables,
        "layers": [draw_layer(dice) for _ in range(dice.randint(1, 3))],
        "data_norm": dice.chance(0.12),
        "loss": dice.pick(log=4, mean=3, softmax=2, sum=1),
        "heads": None if warm else dice.pick(none=22, summed=2, losses=1, programs=1.5),
        "auc": dice.chance(0.4),
        "clip": dice.pick(none=22, global_norm=2, norm=1, value=1),
        "decay": dice.pick(none=18, L2Decay=1.5, L1Decay=0.5),
        "amp": dice.pick(none=40, float16=1, bfloat16=1),
    }
    rare = 1 if mode == "geo" else 0.15  # only geo trainers run the optimizer themselves
    kind = dice.pick(Adam=12, SGD=5, Adagrad=rare, Momentum=rare, AdamW=rare, RMSProp=rare)
    optimizer = {"class": kind, "learning_rate": dice.log_uniform(*RATE_RANGES[kind])}
    if dice.chance(0.12):
        optimizer["lr_scheduler"] = dict(dice.choice(SCHEDULERS))
    config = {
        "runner": {"sync_mode": mode, "thread_num": dice.choice([1, 1, 2, 4, 8])},
        "hyper_parameters": {"optimizer": optimizer, "net": json.dumps(net)},
    }
    if mode == "geo":
        config["runner"]["geo_step"] = dice.choice([4, 100])
        for table in tables if dice.chance(0.12) else ():
            if table["api"] != "dense_layer":
                side = dice.pick(local_sparse=1, remote_sparse=1)
                config["runner"].setdefault(side, []).append(table["name"])
    if dice.chance(0.3):
        config["hyper_parameters"]["adam_d2sum"] = False
    # A save starts a shell for each shard, so a job that saves must not keep the default of 1000.
    options = {
        table["name"]: draw_options(dice, table)
        for table in tables
        if table["api"] != "dense_layer" and (warm or dice.chance(0.9 if table["cvm"] else 0.5))
    }
    if options:
        config["table_parameters"] = options
    launch = {
        "seed": seed,
        "servers": dice.choice([1, 2, 2, 3]),
        # With several geo trainers, Paddle's barrier table loses one at random, whatever the job.
        "trainers": 1 if mode == "geo" else dice.choice([1, 2]),
        "dataset": dice.pick(QueueDataset=2, InMemoryDataset=1),
    }
    if warm:
        launch["warm_start"] = {"servers": dice.choice([1, 2]), "more_shards": dice.chance(0.25)}
    return config, launch


def draw_table(dice, name, mode, *, first):
    if mode == "geo":
        api = dice.pick(sparse_layer=7, static_layer=2, sparse_embedding=0.6, dense_layer=1)
    else:
        api = dice.pick(sparse_embedding=6, sparse_layer=2, static_layer=1, dense_layer=1)
    served, width = api == "sparse_embedding", dice.choice([1, 4, 8, 9, 11, 16])
    return {
        "name": name,
        "api": api,
        "width": width,
        "slots": dice.randint(1, 3),
        "ragged": dice.chance(0.3),
        "pool": dice.pick(sum=3, average=1),
        "padding": dice.choice([None, None, 0]),
        "frozen": not first and dice.chance(0.08),
        "entry": (served and dice.pick(none=7, show_click=2, count=1, probability=1)) or "none",
        "cvm": dice.pick(keep=1, drop=1) if served and width > 3 and dice.chance(0.15) else None,
        "rate": 0.5 if dice.chance(0.05) else 1.0,
        "decay": dice.chance(0.05),
    }


def draw_layer(dice):
    return {
        "size": dice.choice([8, 16, 32]),
        "act": dice.pick(relu=6, tanh=1, prelu=1),
        "dropout": dice.chance(0.1),
        "norm": dice.pick(none=8, batch=1, layer=1),
        "decay": dice.chance(0.15),
        "rate": dice.choice([0.0, 0.1, 2.0, 2.0]) if dice.chance(0.1) else 1.0,
        "frozen": dice.chance(0.05),
    }


def draw_options(dice, table):
    counts, width = dice.chance(0.9 if table["cvm"] else 0.06), table["width"]
    kind = dice.pick(CtrCommonAccessor=6, CtrDoubleAccessor=2, CtrDymfAccessor=1)
    accessor = {
        "accessor_class": kind if counts else "SparseAccessor",
        "embedx_dim": max(0, width - (3 if counts else 1) + dice.chance(0.03)),
        "fea_dim": width + (0 if counts else 2),
        "embedx_threshold": dice.choice([0, 0, 10]),
    }
    for part in ("embed_sgd_param", "embedx_sgd_param"):
        rule = dice.choice([*RULES, "SparseAdaGradSGDRule"])
        accessor[part] = {
            "name": rule,
            RULES[rule]: {
                "learning_rate": dice.choice([0.05, 0.2]) if RULES[rule] == "adagrad" else 0.01,
                "initial_range": dice.choice([1e-4, 0.02]),
                "weight_bounds": [-10.0, 10.0],
            },
        }
    return {"table_class": "MemorySparseTable", "shard_num": dice.choice([1, 3, 10]), "accessor": accessor}


def data_lines(net, seed):
    """MultiSlot text. The label depends on the ids of every trained table, and on the dense feed."""
    dice = random.Random(seed)
    effects = [
        [
            [dice.gauss(0, 1) * (not table["frozen"]) for _ in range(VOCABULARY + 1)]
            for _ in range(table["slots"])
        ]
        for table in net["tables"]
    ]
    for _ in range(LINES):
        dense = [dice.gauss(0, 1) for _ in range(4)]
        score, slots = 0.3 * (dense[0] - dense[1]), []
        for table, of_table in zip(net["tables"], effects, strict=True):
            shared = of_table[0]  # the slots of one table share its rows
            mean = sum(shared) / VOCABULARY
            for _ in of_table:
                ids = [
                    dice.randint(1, VOCABULARY) for _ in range(dice.randint(1, 3) if table["ragged"] else 1)
                ]
                score += sum(shared[i] - mean for i in ids)
                slots.append(ids)
        fields = [[int(score > 0)], [f"{value:.4f}" for value in dense], *slots]
        yield " ".join(f"{len(field)} " + " ".join(map(str, field)) for field in fields) + "\n"


def write_job(folder, seed):
    config, launch = draw(seed)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, width=2000))
    (folder / "job.json").write_text(json.dumps(launch) + "\n")


def read_job(folder):
    """The config, the launch and the model's shape."""
    config = yaml.safe_load((folder / "config.yaml").read_text())
    return (
        config,
        json.loads((folder / "job.json").read_text()),
        json.loads(config["hyper_parameters"]["net"]),
    )


def seeds(text):
    """From a list such as `3,10-12`."""
    spans = (span.partition("-") for span in text.split(","))
    return [seed for first, _, last in spans for seed in range(int(first), int(last or first) + 1)]
