"""Paddle's two launchers: what a launcher's line asks for, and the environment that each role then gets.

`fleetrun` and `python -m paddle.distributed.launch` are the current launcher, which hands a line with an
option that it does not know, such as `--worker_num`, to the old one.
"""

import argparse
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from psdesc._core.errors import CannotRunError, cannot_run
from psdesc._guest.script.journal import OLD_LAUNCHER, launcher_named

LOOPBACK = "127.0.0.1"
_CURRENT_OPTIONS = (
    "master legacy rank log_level log_overwrite sort_ip enable_gpu_log nnodes nproc_per_node log_dir "
    "run_mode job_id devices gpus npus xpus host ips start_port auto_parallel_config auto_cluster_config "
    "auto_tuner_json servers trainers trainer_num server_num gloo_port with_gloo max_restart elastic_level "
    "elastic_timeout"
)
_OLD_OPTIONS = (
    "log_dir backend nproc_per_node run_mode gpus selected_gpus xpus selected_xpus ips cluster_topo_path "
    "rank_mapping_path enable_auto_mapping servers workers coordinators heter_workers heter_devices "
    "worker_num coordinator_num server_num heter_worker_num http_port elastic_server elastic_pre_hook job_id "
    "np scale host force"
)
_OVERRIDES = {
    "PADDLE_MASTER": "master",
    "PADDLE_NNODES": "nnodes",
    "PADDLE_RUN_MODE": "run_mode",
    "PADDLE_LOG_DIR": "log_dir",
    "PADDLE_SERVER_NUM": "server_num",
    "PADDLE_TRAINER_NUM": "trainer_num",
    "PADDLE_SERVERS_ENDPOINTS": "servers",
    "PADDLE_TRAINERS_ENDPOINTS": "trainers",
    "PADDLE_WITH_GLOO": "with_gloo",
}
"""Variables that win over the current launcher's options."""
_TRUE = ("y", "yes", "t", "true", "on", "1")
_DEVICES = ("FLAGS_selected_gpus", "FLAGS_selected_xpus", "CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES")


class LauncherLine(NamedTuple):
    script: list[str]
    """With its arguments."""
    servers: int
    trainers: int
    is_old: bool
    with_gloo: str
    nodes: int | None
    """None where the line lists addresses, and for the old launcher."""
    log_dir: str = "log"

    def role_command(self, python: str) -> list[str]:
        """`python` is the launcher's own interpreter."""
        return [python, "-u", *self.script] if self.is_old or self.script[0].endswith(".py") else self.script

    def role_environment(
        self, base: Mapping[str, str], role: str, servers: int, ports: Sequence[int], folder: Path
    ) -> dict[str, str]:
        """`ports` are those of so many `servers`, of the trainers and of gloo. `base` has `PWD`."""
        kind, rank = role.split()
        endpoints = [f"{LOOPBACK}:{port}" for port in ports]
        own = {
            "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(endpoints[:servers]),
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints[servers:-1]),
            "PADDLE_TRAINERS_NUM": str(len(endpoints[servers:-1])),
            "PADDLE_PORT": str(ports[int(rank) if kind == "server" else servers + int(rank)]),
            "POD_IP": LOOPBACK,
            "TRAINING_ROLE": "PSERVER" if kind == "server" else "TRAINER",
            "PADDLE_WITH_GLOO": self.with_gloo,
            "PADDLE_GLOO_RENDEZVOUS": "3",
            "PADDLE_GLOO_FS_PATH": str(folder / "gloo"),
            "PADDLE_GLOO_HTTP_ENDPOINT": endpoints[-1],
        }
        if kind == "trainer":
            own["PADDLE_TRAINER_ID"] = rank
        if self.is_old:
            own["PADDLE_COORDINATOR_ENDPOINTS"] = ""
            if kind == "trainer":
                own |= dict.fromkeys(_DEVICES, "0")
        else:
            own["PADDLE_ROLE"] = own["TRAINING_ROLE"]
            own |= {"POD_NAME": "psdesc", "PADDLE_LOG_DIR": os.path.normpath(Path(base["PWD"], self.log_dir))}
            if self.nodes:
                own["PADDLE_NNODES"] = str(self.nodes)
        return {name: x for name, x in base.items() if name not in ("http_proxy", "https_proxy")} | own


def without_a_launcher(command: list[str], servers: int, trainers: int) -> LauncherLine:
    """As if the current launcher had been given these counts."""
    return LauncherLine(command, servers, trainers, False, os.environ.get("PADDLE_WITH_GLOO", "1"), 1)


def parse_launcher(
    command: Sequence[str], environment: Mapping[str, str] = os.environ
) -> LauncherLine | None:
    """None if the command does not start with a launcher.

    Raises `CannotRunError` for a line that the launcher refuses, or that starts no plain parameter server.
    """
    if launcher_named(command[0]):
        return parse_arguments(command[0], command[1:], environment)
    if not Path(command[0]).name.startswith("python"):
        return None
    words = [word for word in command[1:] if word not in ("-u", "-m")]
    if words and launcher_named(words[0]):
        return parse_arguments(words[0], command[command.index(words[0]) + 1 :], environment)
    return None


def parse_arguments(launcher: str, arguments: Sequence[str], environment: Mapping[str, str]) -> LauncherLine:
    """As `parse_launcher`, of the words after the launcher's name."""
    if launcher_named(launcher) != OLD_LAUNCHER:
        options, unknown = _Parser(_CURRENT_OPTIONS).parse_known_args(arguments)
        vars(options).update(
            {key: environment[name] for name, key in _OVERRIDES.items() if name in environment}
        )
        if (options.legacy or "").lower() not in _TRUE and (options.master or not unknown):
            return _current_line(options)
    return _old_line(_Parser(_OLD_OPTIONS).parse_known_args(arguments)[0], environment)


class _Parser(argparse.ArgumentParser):
    """Paddle uses argparse too, so abbreviations and stray words are read alike."""

    def __init__(self, options: str) -> None:
        super().__init__(add_help=False)
        for name in options.split():
            self.add_argument(f"--{name}")
        self.add_argument("script")
        self.add_argument("arguments", nargs=argparse.REMAINDER)

    def error(self, message: str) -> NoReturn:
        raise _refused(message.removesuffix(", arguments"))


def _refused(cause: str) -> CannotRunError:
    return cannot_run(
        f"The launcher's line cannot be rehearsed: {cause}.",
        fix="Write it as in `fleetrun --server_num 2 --trainer_num 2 train.py`.",
    )


def _count(option: str, text: str | None) -> int:
    """0 if it is not given."""
    if text and not text.strip().isdecimal():
        raise _refused(f"`--{option}` is a count, not `{text}`")
    return int(text or 0)


def _current_line(options: argparse.Namespace) -> LauncherLine:
    servers, trainers = _count("server_num", options.server_num), _count("trainer_num", options.trainer_num)
    if not (servers or trainers or options.servers or options.trainers or options.run_mode == "ps"):
        raise _refused("it names no servers and no trainers, and so starts a collective job")
    nodes: int | None = None
    if options.servers and options.trainers:
        servers, trainers = len(options.servers.split(",")), len(options.trainers.split(","))
    else:
        nodes = _count("nnodes", (options.nnodes or "").rpartition(":")[2]) or 1
        servers, trainers = (servers or 1) * nodes, (trainers or 1) * nodes
    script = [options.script, *options.arguments]
    return LauncherLine(
        script, servers, trainers, False, options.with_gloo or "1", nodes, options.log_dir or "log"
    )


def _old_line(options: argparse.Namespace, environment: Mapping[str, str]) -> LauncherLine:
    if options.heter_workers or options.heter_worker_num or options.coordinator_num or options.coordinators:
        raise cannot_run("A launch with heter trainers or coordinators cannot be rehearsed.")
    counts = []
    for kind in ("server", "worker"):
        count, addresses = _count(f"{kind}_num", vars(options)[f"{kind}_num"]), vars(options)[f"{kind}s"]
        listed = len(addresses.split(",")) if addresses else count
        if not listed:
            raise _refused(f"it goes to the old launcher, which needs `--{kind}_num` or `--{kind}s`")
        if count and count != listed:
            raise _refused(f"`--{kind}_num` is {count}, but `--{kind}s` lists {listed}")
        counts.append(listed)
    script, with_gloo = [options.script, *options.arguments], environment.get("PADDLE_WITH_GLOO", "0")
    return LauncherLine(script, counts[0], counts[1], True, with_gloo, None, options.log_dir or "log")
