"""The guard of `attach`, as a call: one day's job saves on a real server, and other jobs try to load that."""

import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import paddle
from isal import isal_zlib  # Python's own zlib crashes beside Paddle
from paddle.distributed import fleet

import psdesc
from tests.live.checks.cluster import is_listening
from tests.live.checks.jobs import raises, rules
from tests.raised import RAISED
from tools.record_one_ps import cluster_env

RECORD = "psdesc-record.json"
GZIP = 31
PASSWORD = "made0up0word"
CLIENT = {"uri": "afs://store", "user": "me", "passwd": PASSWORD, "hadoop_bin": "$CLIENT_HOME/hadoop"}
HADOOP = f"""#!/bin/sh
[ "$2 $3" = "-Dfs.default.name=afs://store -Dhadoop.job.ugi=me,{PASSWORD}" ] || exit 1
shift; while [ "${{1#-D}}" != "$1" ]; do shift; done
[ "$1" != -text ] || exec zcat -f "$STORE/${{2#*:/}}"
if [ "$1 $2" = "-put -" ]; then mkdir -p "$(dirname "$STORE/${{3#*:/}}")"; exec cat > "$STORE/${{3#*:/}}"; fi
store() {{ sh {Path(__file__).parents[2] / "migrate/hadoop.sh"} fs "$@"; }}
[ "$1" = -ls ] || {{ store "$@"; exit; }}
listed=$(store "$@") && echo "$listed" | sed 's/ a group / group /; s/ afs:/ /'
"""
"""The stand-in of the migration tests, with a login, and with the commands and listings that Paddle needs."""


class Role:
    """A job with the embeddings `item` (table 0) and `user` (table 1), and a dense table."""

    def __init__(
        self, role="TRAINER", *, order=("user", "item"), shards=2, hidden=4, rate=0.01, servers=1, **options
    ):
        os.environ.update(cluster_env({"servers": servers, "trainers": 1, "rank": 0}, role))
        paddle.enable_static()
        fleet.init()
        click = paddle.static.data("click", [-1, 1], "float32")
        ids = {name: paddle.static.data(f"{name}_id", [-1, 1], "int64") for name in ("user", "item")}
        rows = [paddle.static.nn.sparse_embedding(ids[n], [100, 4], param_attr=n) for n in order]
        self.logit = paddle.static.nn.fc(
            paddle.static.nn.fc(paddle.concat(rows, 1), hidden, activation="relu"), 1
        )
        loss = paddle.nn.functional.binary_cross_entropy_with_logits(self.logit, click)
        strategy = fleet.DistributedStrategy()
        strategy.a_sync = True
        strategy.a_sync_configs = {"launch_barrier": False}
        strategy.fs_client_param = CLIENT
        strategy.sparse_table_configs = {
            name: {
                f"table_parameters.{name}.shard_num": shards if name == "item" else 2,
                f"table_parameters.{name}.accessor.embedx_threshold": 0,
            }
            for name in order
        }
        fleet.distributed_optimizer(paddle.optimizer.Adam(rate), strategy).minimize(loss)
        self.feeds, self.said = [click, *ids.values()], []
        self.executor = paddle.static.Executor(paddle.CPUPlace())
        psdesc.attach(on_report=lambda report: self.said.extend(report.findings), **options)

    def train(self):
        Path("data").write_text("".join(f"1 {n % 2} 1 {n % 20 + 1} 1 {n % 30 + 1}\n" for n in range(120)))
        dataset = paddle.distributed.QueueDataset()
        dataset.init(batch_size=8, thread_num=1, use_var=self.feeds, pipe_command="cat")
        dataset.set_filelist(["data"])
        self.executor.train_from_dataset(paddle.static.default_main_program(), dataset)

    def save(self, path, mode=0):
        fleet.save_persistables(self.executor, path, mode=mode)

    def save_for_serving(self, path, mode=0):
        fleet.save_inference_model(self.executor, path, ["user_id", "item_id"], [self.logit], mode=mode)

    def heard(self):
        """The warnings since the last call."""
        said, self.said = self.said, []
        return [f"{each.rule}: {each.message}" for each in said if each.severity == "warning"]


def in_a_process(function):
    """Fleet holds one job in a process. Returns its id."""
    raised = Path("raised").resolve()
    if pid := os.fork():
        return pid
    try:
        function()
        raised.write_text(" ".join(RAISED))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def run(*functions):
    for function in functions:
        assert os.waitpid(in_a_process(function), 0)[1] == 0, function.__name__
        RAISED.update(Path("raised").read_text().split())


def record_in(folder):
    return json.loads(Path(folder, RECORD).read_text())


def copy_of(folder, name, *, record=True):
    shutil.copytree(folder, name)
    if not record:
        Path(name, RECORD).unlink()
    return name


def refused(call, *words):
    """The findings."""
    with raises(psdesc.InputError, *words) as caught:
        call()
    assert PASSWORD not in repr(caught.findings)
    return caught


def migrate_as_printed(caught):
    """Returns the output."""
    program, *words = shlex.split(re.search(r"`(psdesc migrate .*?)`", caught.findings[0].fix)[1])
    done = subprocess.run([sys.executable, "-m", program, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return words[-1]


def serve():
    """In a folder of its own, so that a relative path means another place to it than to the trainer."""
    os.chdir("server")
    Role("PSERVER")
    fleet.init_server()
    fleet.run_server()


def day_one():
    role = Role()
    role.executor.run(paddle.static.default_startup_program())
    while not is_listening():
        time.sleep(0.05)
    fleet.init_worker()
    role.train()
    here = str(Path.cwd())
    for name, mode in (("day1", 0), ("delta", 1), ("base", 2)):
        role.save(f"{here}/{name}", mode)
        assert record_in(name)["save_mode"] == mode
    role.save_for_serving(f"{here}/serving")
    for table in range(3):
        fleet.save_one_table(table, f"{here}/by_table", 0)
    assert record_in("by_table")["parts"].keys() == record_in("day1")["parts"].keys()
    role.save("relative")
    role.save("afs:/day1")
    assert record_in("store/day1")["parts"] and record_in("server/relative")["parts"]
    assert role.heard() == []

    for path in ("relative", "afs:/day1", f"{here}/by_table", f"{here}/day1"):
        fleet.load_model(path, 0)
    fleet.load_model(f"{here}/delta", 1)
    fleet.load_inference_model(f"{here}/serving", 0)
    assert role.heard() == []
    refused(lambda: fleet.load_model("day1", 0), "no such folder")
    refused(lambda: role.save("relative"), "no such folder")
    refused(role.train, "no such folder")
    fleet.load_model("relative", 0)

    # Over a folder with a record, the save of a single table keeps one only where the rest is this job's.
    fleet.save_one_table(0, f"{here}/by_table", 0)
    assert role.heard() == [] and record_in("by_table")
    fleet.save_one_table(0, f"{here}/{copy_of('day1', 'foreign', record=False)}", 0)
    assert "another job may have saved" in role.heard()[0] and not Path("foreign", RECORD).exists()
    shutil.copy("day1/002/part-000.gz", Path(copy_of("day1", "leftover"), "002/part-001.gz"))
    role.save(f"{here}/leftover")
    assert "save-unrecorded" in role.heard()[0] and not Path("leftover", RECORD).exists()


def without_servers(**job):
    """The role's guard, before a load that does nothing."""
    for method in ("load_model", "load_one_table"):
        setattr(paddle.framework.core.DistFleetWrapper, method, lambda *_: None)
    return Role(**job)


def damage():
    role = without_servers()
    refused(lambda: fleet.load_model("delta", 1), "This is a delta")
    refused(lambda: fleet.load_model("base", 0), "This is a base")
    missing = refused(lambda: fleet.load_model("day_1", 0), "day_1", "no such folder")
    assert [finding.rule for finding in missing.findings] == ["load-path"]
    refused(lambda: fleet.load_model("afs:/day_1", 0), "no such folder")
    refused(lambda: fleet.load_model(copy_of("day1", "day 1"), 0), "a space")
    refused(lambda: fleet.load_model("serving", 0), "--layout persistables")
    refused(lambda: fleet.load_inference_model("day1", 0), "--layout inference")
    refused(lambda: fleet.load_one_table(7, "day1", 0), "no table")
    for record in (True, False):
        part = Path(copy_of("day1", f"cut{record}", record=record), "001/part-000-00001.gz")
        part.write_bytes(part.read_bytes()[:-20])
        refused(lambda: fleet.load_model(str(part.parents[1]), 0), part.name)  # noqa: B023
        fleet.load_one_table(0, str(part.parents[1]), 0)
        part.unlink()
        refused(lambda: fleet.load_model(str(part.parents[1]), 0), "table")  # noqa: B023

    # Without a record, and far beyond the rows that are read.
    part = Path(copy_of("day1", "large", record=False), "000/part-000-00000.gz")
    row = isal_zlib.decompress(part.read_bytes(), GZIP).split(b"\n")[0].split(b" ", 1)[1]
    keys = random.Random(0).sample(range(0, 2**62, 2), 400_000)
    whole = isal_zlib.compress(b"".join(b"%d %s\n" % (key, row) for key in keys), 0, GZIP)
    part.write_bytes(whole)
    fleet.load_model("large", 0)
    assert role.said[-1].rule == "checkpoint-sampled"
    part.write_bytes(whole[:-1000])
    refused(lambda: fleet.load_model("large", 0), "cut short")

    role.heard()
    fleet.load_model("/on/the/servers", 0)
    os.environ["DOWN"] = "1"
    fleet.load_model("afs:/day1", 0)
    assert [each.partition(":")[0] for each in role.heard()] == ["load-unchecked"] * 2


def other_rate_and_servers():
    role = without_servers(rate=0.5, servers=3)
    for path in ("day1", "afs:/day1", "foreign"):
        fleet.load_model(path, 0)
    assert role.heard() == []


def swapped_inputs():
    without_servers(order=("item", "user"))
    refused(lambda: fleet.load_inference_model("serving", 0), "order")
    refused(lambda: fleet.load_model("afs:/day1", 0), "order", "migrate afs:/day1 ")
    fleet.load_one_table(1, "day1", 0)
    caught = refused(lambda: fleet.load_model("day1", 0), "order")
    assert rules(caught) == {"breaks-checkpoint"} and caught.findings[0].file.endswith("guard.py")
    fleet.load_model(migrate_as_printed(caught), 0)


def wider_layer():
    without_servers(hidden=5)
    refused(lambda: fleet.load_inference_model("serving", 0), "psdesc migrate")
    refused(lambda: fleet.load_model("foreign", 0), "--from OLD_JOB")


def other_shards():
    without_servers(shards=3)
    fleet.load_one_table(1, "day1", 0)
    refused(lambda: fleet.load_one_table(0, "day1", 0), "shard_num")
    fleet.load_model(migrate_as_printed(refused(lambda: fleet.load_model("foreign", 0), "shard_num")), 0)


def other_shards_on_a_server():
    Role("PSERVER", shards=3)
    refused(lambda: fleet.init_server("day1"), "shard_num")
    fleet.init_server("day1", ["user"])


def loads_and_saves():
    for folder in ("server", "store"):
        Path(folder).mkdir()
    Path("hadoop").write_text(HADOOP)
    Path("hadoop").chmod(0o755)
    os.environ.update(CLIENT_HOME=str(Path.cwd()), STORE=str(Path("store").resolve()))
    server = in_a_process(serve)
    run(day_one)
    os.kill(server, signal.SIGKILL)
    os.waitpid(server, 0)
    run(damage, other_rate_and_servers, swapped_inputs, wider_layer, other_shards, other_shards_on_a_server)
