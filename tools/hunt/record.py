"""Draw jobs by seed, and train each as a plain fleet script. Run it with Paddle's interpreter.

    python tools/hunt/record.py FOLDER 1-200    # with tools/ on PYTHONPATH; `make hunt` does that

Nothing of psdesc takes part, and nothing in Paddle is replaced. Each job gets a folder with its config, the
programs after a plain `minimize`, and paddle.json. docs/internals/hunt.md explains the labels.
"""

import argparse
import contextlib
import copy
import gc
import json
import math
import os
import re
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

from run_on_paddle import telling_lines

from hunt.jobs import BATCH, data_lines, read_job, seeds, write_job

EPOCHS, DEADLINE_S, LAST_STEPS = 4, 90, 40
RUNS = 5
ROUNDING = 1e-4
SERVER_PORT, TRAINER_PORT = 21000, 22000


def build(config):
    """The job's programs, each with its model."""
    import paddle
    from record_one_ps import flatten

    from hunt.static_model import StaticModel

    paddle.enable_static()
    pairs = [(paddle.static.default_main_program(), paddle.static.default_startup_program())]
    if json.loads(config["hyper_parameters"]["net"]).get("heads") == "programs":
        pairs.append((paddle.static.Program(), paddle.static.Program()))
    parts = []
    for main, startup in pairs:
        with paddle.static.program_guard(main, startup):
            model = StaticModel(flatten(config))
            feeds = model.create_feeds()
            cost = model.net(feeds)["cost"]
        parts.append(SimpleNamespace(main=main, startup=startup, model=model, feeds=feeds, cost=cost))
    return parts


def save_programs(config, folder):
    """Forward programs first, which stay if a plain `minimize` raises."""
    import paddle

    def save():
        for index, part in enumerate(parts):
            own = folder / str(index) if len(parts) > 1 else folder
            own.mkdir(parents=True, exist_ok=True)
            (own / "main.pb").write_bytes(part.main.desc.serialize_to_string())
            (own / "startup.pb").write_bytes(part.startup.desc.serialize_to_string())

    parts = build(config)
    save()
    (folder / "slots.txt").write_text("".join(f"{feed.name}\n" for feed in parts[0].feeds))
    losses = [f"{index}:{loss.name}" for index, part in enumerate(parts) for loss in part.model.losses]
    (folder.parent / "losses.json").write_text(json.dumps(losses))
    optimizer = parts[0].model.optimizer()
    for part in parts:
        with paddle.static.program_guard(part.main, part.startup):
            for loss in part.model.losses:
                optimizer.minimize(loss, part.startup)
    save()


def train(config, launch, load=None, save=None):
    """What a user's script does, in every role."""
    import numpy as np
    import paddle
    from paddle.distributed import fleet
    from record_one_ps import flatten, make_strategy

    paddle.enable_static()
    fleet.init(fleet.PaddleCloudRoleMaker())
    parts, strategy = build(config), make_strategy(flatten(config))
    losses = [loss for part in parts for loss in part.model.losses]
    if len(losses) == 1:
        parts[0].model.create_optimizer(strategy)
        startups = [paddle.static.default_startup_program()]
    else:
        startups = [part.startup for part in parts for _ in part.model.losses]
        fleet.distributed_optimizer(parts[0].model.optimizer(), strategy).minimize(losses, startups)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        sys.exit("the server stopped")
    executor = paddle.static.Executor(paddle.CPUPlace())
    scopes = [paddle.static.global_scope(), paddle.static.Scope()][: len(parts)]
    for startup, scope in zip(startups, scopes, strict=False):
        executor.run(startup, scope=scope)
    fleet.init_worker([scope for part, scope in zip(parts, scopes, strict=True) for _ in part.model.losses])
    if load:
        fleet.load_model(load, 0)
    threads, lines = config["runner"]["thread_num"], Path("train.txt").read_text().splitlines(keepends=True)
    files = [Path(f"part-{fleet.worker_index()}-{thread}") for thread in range(threads)]
    for thread, file in enumerate(files):
        file.write_text("".join(lines[thread::threads]))
    for part, scope in zip(parts, scopes, strict=True):
        dataset = getattr(paddle.distributed, launch.get("dataset", "QueueDataset"))()
        dataset.init(batch_size=BATCH, thread_num=threads, use_var=part.feeds, pipe_command="cat")
        dataset.set_filelist([str(file) for file in files])
        if hasattr(dataset, "load_into_memory"):
            dataset.load_into_memory()
        bias = max(p.name for p in part.main.all_parameters() if re.fullmatch(r"linear_\d+\.b_0", p.name))
        start = np.array(scope.find_var(bias).get_tensor())
        fetched = {"cost": part.cost, "prediction": part.model.inference_target_var}
        watched = {"fetch_list": [*fetched.values()], "fetch_info": [*fetched], "print_period": 1}
        for _ in range(EPOCHS):
            executor.train_from_dataset(part.cost.block.program, dataset, scope=scope, **watched)
        if np.array_equal(start, np.array(scope.find_var(bias).get_tensor())):
            print("\nFROZEN")
    if config["runner"]["sync_mode"] == "geo" and never_rests(scopes[-1].find_var(bias)):
        print("\nJUMPING")
    if "remote_sparse" in config["runner"] and keeps_rows_to_itself(executor, parts[0]):
        print("\nFROZEN")
    if config["runner"]["sync_mode"] == "geo" and all(
        x["api"] == "dense_layer" for x in part.model.spec["tables"]
    ):
        # This save takes the servers' values, and hands them to the trainer.
        fleet.save_inference_model(executor, "model", ["dense"], [part.model.inference_target_var], part.main)
        if np.array_equal(start, np.array(scope.find_var(bias).get_tensor())):
            print("\nFROZEN")
    if save:
        fleet.save_persistables(executor, save, mode=0)


def never_rests(variable):
    """Whether a geo trainer's weights still jump about once training is over. Exchanges go on meanwhile."""
    import numpy as np

    seen = []
    for _ in range(50):
        seen.append(np.array(variable.get_tensor()))
        time.sleep(0.01)
    return np.ptp(seen, axis=0).max() > ROUNDING * max(1, np.abs(seen).max())


def keeps_rows_to_itself(executor, part):
    """Whether the saved model has a trained table of zeros. A geo trainer's loss falls all the same."""
    import paddle
    from paddle.distributed import fleet

    fleet.save_inference_model(executor, "model", ["dense"], [part.model.inference_target_var], part.main)
    files = (Path("model/dnn_plugin", x["name"]) for x in part.model.spec["tables"] if not x["frozen"])
    return any(not paddle.load(str(file), return_numpy=True).any() for file in files if file.exists())


def fork(work, name, script, environment=()):
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        signal.alarm(DEADLINE_S + 10)
        log = os.open(work / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir(work)
        os.environ.update(environment)
        script()
        print("\nFINISHED", flush=True)
    except BaseException:
        traceback.print_exc()
        print("\nRAISED", file=sys.stderr, flush=True)
    finally:
        time.sleep(DEADLINE_S if environment else 0)  # the watcher ends every role
        os._exit(0)


def role_environment(config, launch, work, role, rank):
    def addresses(first, count):
        return ",".join(f"127.0.0.1:{first + index}" for index in range(count))

    return {
        "TRAINING_ROLE": "PSERVER" if role == "server" else "TRAINER",
        "POD_IP": "127.0.0.1",
        "PADDLE_PORT": str((SERVER_PORT if role == "server" else TRAINER_PORT) + rank),
        "PADDLE_TRAINER_ID": str(0 if role == "server" else rank),
        "PADDLE_TRAINERS_NUM": str(launch["trainers"]),
        "PADDLE_PSERVERS_IP_PORT_LIST": addresses(SERVER_PORT, launch["servers"]),
        "PADDLE_TRAINER_ENDPOINTS": addresses(TRAINER_PORT, launch["trainers"]),
        "CPU_NUM": str(config["runner"]["thread_num"]),
        # Both of Paddle's ways to wait poll in whole seconds. Trainers start once the servers listen.
        "FLAGS_LAUNCH_BARRIER": "0",
        "PADDLE_WITH_GLOO": "1" if launch["trainers"] > 1 else "0",
        "PADDLE_GLOO_RENDEZVOUS": "2",
        "PADDLE_GLOO_FS_PATH": str(work / "gloo"),
    }


def listening_servers():
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    ports = (int(fields[1].rpartition(":")[2], 16) for fields in sockets if fields[3] == "0A")
    return sum(SERVER_PORT <= port < TRAINER_PORT for port in ports)


def run_cluster(script, config, launch, work):
    """Runs `script` in every role. Returns what went wrong, or else the trainers' logs."""
    roles = {}

    def start(role):
        for rank in range(launch[role + "s"]):
            environment = role_environment(config, launch, work, role, rank)
            name = f"{role}{rank}"
            (work / f"{name}.log").touch()
            roles[name] = fork(work, name, script, environment)

    deadline = time.monotonic() + DEADLINE_S
    try:
        start("server")
        while time.monotonic() < deadline:
            if "trainer0" not in roles and listening_servers() == launch["servers"]:
                start("trainer")
            logs = {name: (work / f"{name}.log").read_text(errors="replace") for name in roles}
            for name, pid in roles.items():
                raised = "\nRAISED" in logs[name]
                if raised or os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    lines = telling_lines(logs[name])[-2:]
                    return {"outcome": "raised" if raised else "crash", "process": name, "log": lines}
            trainers = [log for name, log in logs.items() if name.startswith("trainer")]
            if trainers and all("\nFINISHED" in log for log in trainers):
                return trainers
            time.sleep(0.1)
        return {"outcome": "hang"}
    finally:
        for pid in roles.values():
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def verdict_of(runs):
    kinds = {{"trains": "trains", "slow": "unclear"}.get(run["outcome"], "fails") for run in runs}
    if {"trains", "fails"} <= kinds:
        return "unsteady"
    return kinds.pop() if len(kinds) == 1 else "unclear"


def is_settled(runs, wanted):
    """Only a loss is a matter of luck. An exception needs one run, and other failures two."""
    outcomes = {run["outcome"] for run in runs}
    if outcomes == {"raised"} or verdict_of(runs) == "unsteady":
        return True
    if outcomes <= {"crash", "frozen", "jumping", "checkpoint_refused", "no_steps"} or outcomes == {"slow"}:
        return len(runs) >= 2
    return len(runs) >= wanted


def fetched(name, log):
    """The values that a trainer printed under `name`, for each step."""
    steps = re.findall(name + r"(?:\[[\d, ]*\])?:\[([^\]]+)\]", log)
    return [[float(value) for value in re.findall(r"-?(?:nan|inf|[\d.]+(?:e[-+]?\d+)?)", s)] for s in steps]


def predicts_a_constant(log):
    steps = fetched("prediction", log)[-LAST_STEPS:]
    return bool(steps) and all(max(step) - min(step) < ROUNDING for step in steps)


def judge(net, logs):
    guessing = math.log(2) * (BATCH if net["loss"] == "sum" else 1)
    curves = [[step[0] / guessing for step in fetched("cost", log)] for log in logs]
    if not curves or not all(curves):
        return {"outcome": "no_steps"}
    last = [statistics.fmean(curve[-LAST_STEPS:]) for curve in curves]
    if any(re.search(r"load model from path.*failed", log) for log in logs):
        return {"outcome": "checkpoint_refused"}
    if not all(map(math.isfinite, last)):
        return {"outcome": "not_finite"}
    if all(map(predicts_a_constant, logs)):
        outcome = "constant"
    else:
        outcome = "trains" if max(last) < 0.8 else "no_learning" if min(last) > 1.1 else "slow"
    size = max(1, len(curves[0]) // 8)
    eighths = [curves[0][start : start + size] for start in range(0, 8 * size, size)]
    damage = (kind for kind in ("frozen", "jumping") if any(f"\n{kind.upper()}" in log for log in logs))
    return {
        "outcome": next(damage, outcome),
        "loss_over_guessing": round(max(last), 3),
        "curve": [round(statistics.fmean(part), 3) for part in eighths if part],
    }


@contextlib.contextmanager
def working_folder(data):
    with tempfile.TemporaryDirectory() as name:
        Path(name, "train.txt").write_text(data)
        yield Path(name)


def run_once(folder, data):
    config, launch, net = read_job(folder)
    with working_folder(data) as work:
        load = (folder / "checkpoint").exists() and shutil.copytree(folder / "checkpoint", work / "warm").name
        result = run_cluster(lambda: train(config, launch, load=load), config, launch, work)
    return result if isinstance(result, dict) else judge(net, result)


def save_warm_start(folder, data):
    """From an earlier launch of the same model. If that fails, the job starts cold."""
    config, launch, _ = read_job(folder)
    earlier, warm = copy.deepcopy(config), launch["warm_start"]
    for table in earlier.get("table_parameters", {}).values():
        table["shard_num"] += warm["more_shards"]
    with working_folder(data) as work:
        shape = {**launch, "servers": warm["servers"], "trainers": 1}
        logs = run_cluster(lambda: train(earlier, shape, save="saved"), earlier, shape, work)
        if isinstance(logs, list):
            shutil.move(work / "saved", folder / "checkpoint")


def record(folder, wanted):
    """A folder keeps the runs that it has, and gets more if they are fewer than `wanted`."""
    config, launch, net = read_job(folder)
    with working_folder("") as work:
        os.waitpid(fork(work, "save", lambda: save_programs(config, folder / "program")), 0)
    label = folder / "paddle.json"
    runs = json.loads(label.read_text())["runs"] if label.exists() else []
    if runs and is_settled(runs, wanted):
        return
    data = "".join(data_lines(net, launch["seed"]))
    if "warm_start" in launch and not runs and not (folder / "checkpoint").exists():
        save_warm_start(folder, data)
    while not runs or not is_settled(runs, wanted):
        runs.append(run_once(folder, data))
    verdict = verdict_of(runs)
    result = {"verdict": verdict, "paddle": sys.modules["paddle"].__version__, "runs": runs}
    label.write_text(json.dumps(result) + "\n")
    print(folder.name, verdict, *(run.get("loss_over_guessing", run["outcome"]) for run in runs), flush=True)


def import_paddle():
    """Once, in a private network, for every role to inherit."""
    from run_on_paddle import isolate

    isolate()
    import record_one_ps  # noqa: F401

    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=seeds, help="such as 7, 1-200 or 3,10-12")
    parser.add_argument("--runs", type=int, default=RUNS, help="for a job that is judged by its loss")
    arguments = parser.parse_args()
    import_paddle()
    for seed in arguments.seeds:
        folder = arguments.folder.resolve() / f"seed_{seed}"
        if not (folder / "job.json").exists():
            write_job(folder, seed)
        record(folder, arguments.runs)


if __name__ == "__main__":
    main()
