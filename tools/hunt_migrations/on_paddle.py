"""The two steps that real Paddle takes. Run them with its interpreter, and with tools/ on PYTHONPATH.

    python tools/hunt_migrations/on_paddle.py train FOLDER 1-100    # then migrate.py, and then:
    python tools/hunt_migrations/on_paddle.py judge FOLDER 1-100

Nothing of psdesc takes part. docs/internals/hunt-migrations.md explains the counts.
"""

import argparse
import collections
import json
import shutil
import sys
import tempfile
from itertools import chain
from pathlib import Path

from hunt.jobs import seeds
from hunt.record import fetched, import_paddle, run_cluster

from hunt_migrations.pairs import BATCH, SEEDS_PER_JOB, STEPS, data_line, draw_pair, strategy_of

TOLERANCE = 1e-3
"""For a logit. A checkpoint holds six digits, and some new weights start 0.0001 off zero."""


def save_program(job, folder):
    import paddle

    from hunt_migrations.model import build

    paddle.enable_static()
    programs = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(*programs), paddle.utils.unique_name.guard():
        build(job)
    folder.mkdir(parents=True, exist_ok=True)
    for name, program in (("main.pb", programs[0]), ("startup.pb", programs[1])):
        (folder / name).write_bytes(program.desc.serialize_to_string())


def script(job, checkpoint, *, train):
    """In every role. The trainer loads `checkpoint`, which it may save first, and prints the logits."""
    import paddle
    from paddle.distributed import fleet
    from record_one_ps import flatten, make_strategy

    from hunt_migrations.model import build

    paddle.enable_static()
    fleet.init(fleet.PaddleCloudRoleMaker())
    feeds, logits, loss = build(job)
    config = flatten(strategy_of(job))
    optimizer = paddle.optimizer.Adam(config["hyper_parameters.optimizer.learning_rate"])
    fleet.distributed_optimizer(optimizer, make_strategy(config)).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        sys.exit("the server stopped")
    executor, program = paddle.static.Executor(paddle.CPUPlace()), paddle.static.default_main_program()
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()

    def dataset(steps):
        file, names = Path(f"{steps}.txt"), [feed.name for feed in feeds]
        file.write_text("".join(data_line(number, job, names) for number in range(steps * BATCH)))
        data = paddle.distributed.QueueDataset()
        data.init(batch_size=BATCH, thread_num=1, use_var=feeds, pipe_command="cat")
        data.set_filelist([str(file)])
        return data

    if train:
        executor.train_from_dataset(program, dataset(STEPS))
        fleet.fleet._runtime_handle._worker.client_flush()
        fleet.save_persistables(executor, str(checkpoint), mode=0)
    fleet.load_model(str(checkpoint), 0)
    # The first pass only lets the dense values arrive.
    executor.infer_from_dataset(program, dataset(1))
    watched = {"fetch_list": [*logits.values()], "fetch_info": [f"<{name}>" for name in logits]}
    executor.infer_from_dataset(program, dataset(1), **watched, print_period=1)


def predictions(job, checkpoint, *, train=False):
    """Each task's logits on one batch, from a cluster of the job. Raises `RuntimeError` if that fails."""
    launch = {"servers": job["servers"], "trainers": 1}
    with tempfile.TemporaryDirectory() as work:
        logs = run_cluster(lambda: script(job, checkpoint, train=train), strategy_of(job), launch, Path(work))
    if isinstance(logs, dict):
        raise RuntimeError(logs)
    found = {task["name"]: [*chain(*fetched(f"<{task['name']}>", logs[0]))] for task in job["tasks"]}
    if any(len(logits) != BATCH for logits in found.values()):
        raise RuntimeError(f"it printed no whole batch: {logs[0][-300:]}")
    return found


def train(folder, chosen):
    for seed in chosen:
        old, new, *_ = draw_pair(seed)
        save_program(new, folder / f"seed_{seed}/program")
        home = folder / f"job_{seed // SEEDS_PER_JOB}"
        if not (home / "logits.json").exists():
            shutil.rmtree(home, ignore_errors=True)
            save_program(old, home / "program")
            (home / "logits.json").write_text(json.dumps(predictions(old, home / "checkpoint", train=True)))


def verdict(folder, seed):
    """Its kind, and a few words on it."""
    outcome = json.loads((folder / f"seed_{seed}/outcome.json").read_text())
    if not outcome["kind"].startswith("carried over"):
        return outcome["kind"], outcome["said"]
    before = json.loads((folder / f"job_{seed // SEEDS_PER_JOB}/logits.json").read_text())
    try:
        after = predictions(draw_pair(seed)[1], folder / f"seed_{seed}/migrated")
    except RuntimeError as error:
        return "WRONG", f"the new job failed: {error}"
    kept = before.keys() & after.keys()
    gaps = [abs(was - now) for name in kept for was, now in zip(before[name], after[name], strict=True)]
    if not all(gap < TOLERANCE for gap in gaps):
        return "WRONG", f"a logit differs by {max(gaps):.2g}"
    if all(max(before[name]) - min(before[name]) < 10 * TOLERANCE for name in kept):
        return "shows nothing", "the old job predicts a constant"
    return outcome["kind"], f"logits equal to {max(gaps):.0e}"


def judge(folder, chosen):
    counts = collections.Counter({"WRONG": 0})
    for seed in chosen:
        kind, words = verdict(folder, seed)
        counts[kind] += 1
        print(f"{seed} ({', '.join(draw_pair(seed)[2])}): {kind}; {words}", flush=True)
    print(f"{len(chosen)} pairs: {', '.join(f'{count} {kind}' for kind, count in counts.most_common())}")
    return any(count for kind, count in counts.items() if kind.isupper())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["train", "judge"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=seeds, help="such as 7, 1-100 or 3,10-12")
    arguments = parser.parse_args()
    import_paddle()
    return {"train": train, "judge": judge}[arguments.step](arguments.folder.resolve(), arguments.seeds)


if __name__ == "__main__":
    sys.exit(main())
