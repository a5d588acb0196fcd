"""A job and a changed job for each seed, with the data that both read."""

import copy
import random

SEEDS_PER_JOB = 5
"""Neighbouring seeds change the same job, which is trained once."""
VOCABULARY, BATCH, STEPS = 12, 24, 12
LABELS = ("click", "buy", "like", "share")
CHANGES = {}


def change(effect, weight=1):
    """`effect` is what `migrate` should make of it: `keeps` predictions, `drops` a task, or `may refuse`."""

    def register(function):
        CHANGES[function.__name__] = function, effect, weight
        return function

    return register


def fresh(job, stem):
    job["names"] += 1
    return f"{stem}{job['names']}"


def draw_layer(rng, job, size=None):
    return {"name": fresh(job, "fc"), "size": size or rng.choice([4, 6, 6, 8]), "act": "relu"}


def draw_tower(rng, job, least=0):
    layers = [draw_layer(rng, job) for _ in range(rng.randint(least, 2))]
    for layer in layers:
        layer["act"] = rng.choice(["relu"] * 5 + ["tanh", "sigmoid"])
        layer["norm"] = rng.choice([None] * 8 + ["batch", "layer"])
    return {"name": fresh(job, "out"), "layers": layers}


def draw_table(rng, job, slots=None):
    name, served = fresh(job, "table"), rng.random() < 0.7 or not job["tables"]
    ragged = "_ids" if rng.random() < 0.3 else "_id"
    return {
        "name": name if served or rng.random() < 0.3 else None,
        "served": served,
        "width": rng.choice([3, 4, 4]),
        "slots": slots or [fresh(job, "slot") + ragged for _ in range(rng.randint(1, 3))],
        "pool": rng.choice(["sum", "average", "max"]),
        "joined": rng.choice([None, None, None, "max", "sum"]),
        "padding": None,
        "shards": rng.randint(1, 2),
    }


def draw_task(rng, job, label):
    # Towers of one shape are the ones that can be mistaken for each other.
    towers = [draw_tower(rng, job) for _ in range(rng.choice([1, 1, 2]))]
    if job["tasks"] and rng.random() < 0.6:
        towers = copy.deepcopy(rng.choice(job["tasks"])["towers"])
        for part in (*towers, *(layer for tower in towers for layer in tower["layers"])):
            part["name"] = fresh(job, "twin")
    loss = rng.choice(["log", "log", "logits", "square"])
    return {"name": fresh(job, "task"), "label": label, "towers": towers, "loss": loss}


def draw_job(rng):
    job = {"names": 0, "tables": [], "tasks": [], "dense": [0, 1, 2], "servers": 1, "options": {}}
    for _ in range(rng.randint(2, 3)):
        job["tables"].append(draw_table(rng, job))
    job["named"] = rng.random() < 0.25
    job["norm"] = rng.choice([None, None, None, "data", "batch"])
    job["bottom"] = [draw_layer(rng, job)] if rng.random() < 0.35 else []
    job["experts"] = [[draw_layer(rng, job, 6)] for _ in range(rng.choice([0, 0, 0, 2, 3]))]
    job["one_head"] = rng.random() < 0.1
    for label in rng.sample(LABELS, rng.choice([1, 2, 2, 3])):
        job["tasks"].append(draw_task(rng, job, label))
    return job


def stacks(job):
    """The lists of layers that the model has."""
    towers = [] if job["one_head"] else [tower["layers"] for task in job["tasks"] for tower in task["towers"]]
    return [job["bottom"], *job["experts"], *towers]


def insert(rng, items, item):
    items.insert(rng.randint(0, len(items)), item)


@change("keeps", 3)
def add_task(rng, job):
    if free := [label for label in LABELS if label not in job["used"]]:
        job["used"].append(free[0])
        insert(rng, job["tasks"], draw_task(rng, job, free[0]))
    return free


@change("keeps", 2)
def reorder_tasks(rng, job):
    job["tasks"].reverse()
    return len(job["tasks"]) > 1


@change("drops", 2)
def remove_task(rng, job):
    old = [task for task in job["tasks"] if task["name"] in job["old_tasks"]]
    if len(old) > 1:
        job["tasks"].remove(rng.choice(old))
    return len(old) > 1


@change("keeps")
def add_tower(rng, job):
    insert(rng, rng.choice(job["tasks"])["towers"], draw_tower(rng, job))
    return not job["one_head"]


@change("keeps")
def reorder_towers(rng, job):
    towers = max((task["towers"] for task in job["tasks"]), key=len)
    towers.reverse()
    return len(towers) > 1


@change("keeps", 2)
def widen_layer(rng, job):
    layers = [layer for stack in stacks(job) if stack not in job["experts"] for layer in stack]
    if layers := [layer for layer in layers if layer.get("norm") != "layer"]:
        rng.choice(layers)["size"] += rng.choice([2, 4])
    return layers


@change("keeps")
def widen_experts(rng, job):
    for layer in (layer for expert in job["experts"] for layer in expert):
        layer["size"] += 2
    return job["experts"]


def behind_a_relu(rng, job, **more):
    places = [(stack, n) for stack in stacks(job) for n, layer in enumerate(stack) if layer["act"] == "relu"]
    if places:
        stack, index = rng.choice(places)
        stack.insert(index + 1, {**draw_layer(rng, job, stack[index]["size"]), **more})
    return places


@change("keeps", 2)
def insert_layer(rng, job):
    return behind_a_relu(rng, job, at_least_its_input=True)


@change("keeps")
def add_residual(rng, job):
    return behind_a_relu(rng, job, residual=True)


@change("keeps", 2)
def add_table(rng, job):
    slots = list(rng.choice(job["tables"])["slots"]) if rng.random() < 0.3 else None
    insert(rng, job["tables"], draw_table(rng, job, slots))
    return True


@change("keeps", 2)
def widen_table(rng, job):
    rng.choice(job["tables"])["width"] += rng.randint(1, 3)
    return True


@change("keeps", 2)
def reorder_inputs(rng, job):
    rng.shuffle(job["tables"])
    rng.choice(job["tables"])["slots"].reverse()
    return True


@change("keeps")
def add_slot(rng, job):
    if tables := [table for table in job["tables"] if not table["joined"]]:
        insert(rng, rng.choice(tables)["slots"], fresh(job, "slot") + "_id")
    return tables


@change("keeps")
def split_table(rng, job):
    if tables := [table for table in job["tables"] if len(table["slots"]) > 1 and not table["joined"]]:
        table = rng.choice(tables)
        name = table["name"] and fresh(job, "table")
        insert(rng, job["tables"], {**table, "name": name, "slots": [table["slots"].pop()]})
    return tables


@change("keeps")
def add_feature(rng, job):
    insert(rng, job["dense"], len(job["dense"]))
    if job["dense"] != sorted(job["dense"]):
        job["options"]["features"] = {"dense": ",".join(str(n) if n < 3 else "new" for n in job["dense"])}
    return True


@change("keeps")
def other_cluster(rng, job):
    job["servers"] = 2
    rng.choice(job["tables"])["shards"] = 3
    return True


@change("keeps")
def other_loss(rng, job):
    task = rng.choice(job["tasks"])
    task["loss"] = "logits" if task["loss"] == "log" else "log"
    return True


@change("keeps")
def swap_labels(rng, job):
    """The towers stay where they are in the code, so their weights have to move."""
    twins = [(a, b) for a in job["tasks"] for b in job["tasks"] if a is not b and shape(a) == shape(b)]
    if twins:
        one, other = rng.choice(twins)
        for key in ("name", "label"):
            one[key], other[key] = other[key], one[key]
    return twins


def shape(task):
    return [[{**layer, "name": ""} for layer in tower["layers"]] for tower in task["towers"]]


@change("may refuse", 0.5)
def second_head_on_a_label(rng, job):
    insert(rng, job["tasks"], draw_task(rng, job, rng.choice(job["tasks"])["label"]))
    return True


@change("may refuse", 0.5)
def other_function(rng, job):
    if layers := [layer for stack in stacks(job) if stack not in job["experts"] for layer in stack]:
        rng.choice(layers).update(rng.choice([{"act": "tanh"}, {"norm": "layer"}, {"size": 3}]))
    return layers


@change("may refuse", 0.5)
def other_lookup(rng, job):
    rng.choice(job["tables"]).update(rng.choice([{"padding": 3}, {"pool": "sqrt"}, {"width": 2}]))
    return True


@change("may refuse", 0.3)
def swap_slots_of_tables(rng, job):
    one, other = (table["slots"] for table in rng.sample(job["tables"], 2))
    if one[0] in other or other[0] in one:
        return False
    one[0], other[0] = other[0], one[0]
    return True


@change("may refuse", 0.3)
def add_expert(rng, job):
    if job["experts"]:
        insert(rng, job["experts"], [draw_layer(rng, job, job["experts"][0][-1]["size"])])
    return job["experts"]


def draw_pair(seed):
    """The two jobs, the names of the changes, and whether `migrate` is given the programs."""
    old = draw_job(random.Random(f"job {seed // SEEDS_PER_JOB}"))
    rng, new, changes = random.Random(f"changes {seed}"), copy.deepcopy(old), []
    new["used"], new["old_tasks"] = ([task[key] for task in old["tasks"]] for key in ("label", "name"))
    with_programs = rng.random() < 0.92
    count = rng.randint(2, 4) if with_programs else 1
    while len(changes) < count:
        (name,) = rng.choices(list(CHANGES), [weight for *_, weight in CHANGES.values()])
        attempt = copy.deepcopy(new)
        if CHANGES[name][0](rng, attempt):
            new, changes = attempt, [*changes, name]
    return old, new, changes, with_programs


def strategy_of(job):
    rule = {
        "name": "SparseAdaGradSGDRule",
        "adagrad": {"learning_rate": 0.2, "initial_range": 0.5, "weight_bounds": [-10.0, 10.0]},
    }
    tables = {
        table["name"]: {
            "table_class": "MemorySparseTable",
            "shard_num": table["shards"],
            "accessor": {
                "accessor_class": "SparseAccessor",
                "embedx_dim": table["width"] - 1,
                "fea_dim": table["width"] + 2,
                "embedx_threshold": 0,
                "embed_sgd_param": rule,
                "embedx_sgd_param": rule,
            },
        }
        for table in job["tables"]
        if table["served"]
    }
    return {
        "runner": {"sync_mode": "async", "thread_num": 1},
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.003}, "adam_d2sum": True},
        "table_parameters": tables,
    }


def data_line(number, job, feeds):
    """A feed of one name holds the same in every job."""

    def values(feed):
        rng = random.Random(f"{number} {feed}")
        if feed == "dense":
            features = [round(rng.gauss(0, 1), 3) for _ in job["dense"]]
            return [features[n] for n in job["dense"]]
        if feed in LABELS:
            return [rng.randint(0, 1)]
        return [rng.randint(1, VOCABULARY) for _ in range(rng.randint(1, 3) if feed.endswith("_ids") else 1)]

    return " ".join(" ".join(map(str, [len(each), *each])) for each in map(values, feeds)) + "\n"
