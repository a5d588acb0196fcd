"""The end of a trainer's script, which tries faults.yaml and the moved names, and prints what each did."""

import inspect
import json
import os
import pkgutil
from pathlib import Path

import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet.utils.fs import HDFSClient

factory = paddle.base.DatasetFactory().create_dataset


def raised_by(code, names):
    """As a rehearsal describes the exception. This file is one of the user's."""
    from psdesc._guest.errors import paddle_frames, summary

    try:
        exec(code, names)
    except Exception as error:
        return summary(error), [function for _, _, function in paddle_frames(error)]
    return None


def resolved(name):
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return None


def try_all(script):
    cases, moved, arguments = json.loads(Path("cases.json").read_text())
    feeds, lines = [script["click"], *script["slots"]], 32
    Path("lines.txt").write_text("1 1 1 2 1 3\n" * lines)

    def loaded(dataset):
        dataset.set_filelist(["lines.txt"])
        dataset.load_into_memory()
        return dataset

    def new():
        dataset = paddle.distributed.InMemoryDataset()
        dataset.init(use_var=feeds, batch_size=32, thread_num=1, pipe_command="cat")
        return loaded(dataset)

    def old():
        dataset = factory("InMemoryDataset")
        dataset.set_use_var(feeds)
        dataset.set_batch_size(32)
        dataset.set_thread(1)
        dataset.set_pipe_command("cat")
        return loaded(dataset)

    client = HDFSClient(os.environ["HADOOP_HOME"], {})
    os.system("hadoop fs -put lines.txt hdfs:/day/lines.txt")
    names = {**script, **locals(), "factory": factory, "os": os, "fleet": fleet}
    names["main"] = paddle.static.default_main_program()
    results = {
        name: [[raised_by(code, names) for code in case["fails"]], raised_by(case["works"], names)]
        for name, case in cases.items()
    }
    wrong = [before for before, now in moved.items() if resolved(before) or not resolved(now)]
    for function, renamed in arguments.items():
        takes = inspect.signature(resolved(function)).parameters
        wrong += [
            f"{function}({before}=)" for before, now in renamed.items() if before in takes or now not in takes
        ]
    print("\nresults:", json.dumps([results, wrong]), flush=True)
