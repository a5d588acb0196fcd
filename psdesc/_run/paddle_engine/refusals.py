"""What the Paddle engine does not run. Each of these is "not run", never a verdict."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from psdesc._checkpoint.folder import table_folders
from psdesc._core.catalog.ops import SERVED_PULL
from psdesc._core.errors import cannot_run
from psdesc._core.extras import install_command
from psdesc._core.files import names_in
from psdesc._core.findings import NOWHERE, Location
from psdesc._processes.namespaces import OPEN_PORTS_VARIABLE, is_set, network_remedy
from psdesc._run.job import SmokeJob, check_size
from psdesc._run.paddle_engine.plan import is_minimized, kept_ops, names_in_use, trainer_processes

MOST_SERVERS, MOST_GEO_TRAINERS, MOST_THREADS = 128, 16, 256
MOST_FILES = 4096
_USE_TORCH = "Use `--engine torch`."
_MODES = {
    "sync": "Paddle 2.6.2's CPU wheel segfaults in sync mode, on its own descriptors too",
    "gpubox": "gpubox mode needs a Paddle that was built with GPU tables",
    "heter": "heter mode needs a Paddle that was built with heterogeneous workers",
}
_PLAIN_FLAG = re.compile(r"--?\w+(=(true|false|-?[\d.]+))?")
_PLAIN_FILE_NAME = re.compile(r"[\w.+=@-]+")


def check_job(job: SmokeJob) -> None:
    descriptors = job.descriptors
    if descriptors.dialect == "pslib":
        raise cannot_run("The job was not run: no wheel of Paddle has the PSLib library.", fix=_USE_TORCH)
    if descriptors.mode in _MODES:
        raise cannot_run(f"The job was not run: {_MODES[descriptors.mode]}.", fix=_USE_TORCH)
    if job.device == "cuda":
        raise cannot_run("The Paddle engine runs on the CPU only.", fix=_USE_TORCH)
    _check_scale(job)
    for program in job.model.programs:
        if program.module is not None:
            raise cannot_run("Paddle cannot train a PyTorch model.", Location(program.file), fix=_USE_TORCH)
        served = {g.name for g in job.groups if g.kind == "sparse" and job.mode != "geo"}
        held = [program.variables.get(name) for name in sorted(names_in_use(program) - served)]
        check_size(program, [var for var in held if var and var.persistable])
    for document in filter(None, (descriptors.server, descriptors.worker)):
        for flag in document.message.init_gflags.split():
            if not _PLAIN_FLAG.fullmatch(flag):
                raise cannot_run(
                    f"`init_gflags` has `{flag}`. A flag can name files for Paddle to read or delete, so "
                    "a smoke run takes only numbers and booleans.",
                    document.locate("init_gflags"),
                    fix="Smoke-train a copy without it.",
                )
    if (job.save or job.load) and (obstacle := _checkpoint_obstacle(job)):
        reason, at = obstacle
        raise cannot_run(f"The Paddle engine cannot save or load this job: {reason}.", at, fix=_USE_TORCH)
    if job.load:
        check_file_names(job.load)


def _check_scale(job: SmokeJob) -> None:
    """Each is a real process or thread here."""
    counts = [("servers", job.cluster.servers, MOST_SERVERS, NOWHERE)]
    counts += [("geo trainers", trainer_processes(job), MOST_GEO_TRAINERS, NOWHERE)]
    for document in job.descriptors.trainer_descs:
        counts += [("threads", document.message.thread_num, MOST_THREADS, document.locate("thread_num"))]
    for noun, count, most, at in counts:
        if count > most:
            message = f"The job has {count:,} {noun}, and the Paddle engine starts at most {most}."
            raise cannot_run(message, at, fix=f"{_USE_TORCH[:-1]}, or descriptors for a smaller job.")


def _checkpoint_obstacle(job: SmokeJob) -> tuple[str, Location] | None:
    if job.descriptors.mode == "geo":
        return "Paddle saves nothing of a geo table", NOWHERE
    for table in job.descriptors.server_tables:
        if table.on_disk:
            return "Paddle's CPU wheel never finishes saving an SSD table", table.node.at("table_class")
        for entry in table.accessor_node.children("table_accessor_save_param"):
            if entry.message.param == 0 and (entry.message.converter or entry.message.deconverter):
                return (
                    f"{table.label} has a converter, which is a command that psdesc does not run",
                    entry.at(),
                )
    return None


def reason_not_to_save(job: SmokeJob, fewer: Mapping[int, int]) -> str | None:
    """Why the run leaves out its check of saving and loading. `fewer` is from `fewer_shards`."""
    if obstacle := _checkpoint_obstacle(job):
        return obstacle[0]
    counts = (table.shard_num for table in job.descriptors.server_tables if table.kind == "sparse")
    files = sum(fewer.get(count, count) for count in counts)
    if files > MOST_FILES and not job.save:
        return f"a checkpoint would have {files:,} files, each written by a shell; `--save` writes it"
    return None


def check_file_names(checkpoint: Path) -> None:
    for file in (folder / name for folder in table_folders(checkpoint) for name in names_in(folder)):
        if not _PLAIN_FILE_NAME.fullmatch(file.name):
            message = "Paddle would paste this file's name into a shell command."
            raise cannot_run(message, Location(str(file)), fix="Remove it from the checkpoint.")


def check_survey(job: SmokeJob, survey: dict[str, Any], python: str) -> None:
    """`survey` is what Paddle's interpreter found out about itself."""
    if survey["exposed"] and not (job.allow_open_ports or is_set(OPEN_PORTS_VARIABLE)):
        raise cannot_run(
            f"Anyone may use Paddle's ports, and they cannot be kept private here: {survey['exposed']}.",
            fix=network_remedy(f"set {OPEN_PORTS_VARIABLE}=1 or give `--allow-open-ports`"),
        )
    supported = f"Use paddlepaddle 3.0.0, or 2.6.2 from {install_command('paddle')}."
    if "import_error" in survey:
        raise cannot_run(f"Paddle does not import in {python}: {survey['import_error']}.", fix=supported)
    known = set(survey["operators"])
    if not survey["has_servers"] or SERVED_PULL not in known:
        raise cannot_run(
            f"This wheel of Paddle {survey['version']} has no parameter server that can train, so it cannot "
            "run this job, in psdesc or without. 3.0.0 is the last release whose CPU wheel can.",
            fix=supported,
        )
    for program in job.model.programs:
        for op in kept_ops(program, minimized=is_minimized(job)):
            if op.type == "py_func":
                message = "A `py_func` operator calls Python code that a saved program does not hold."
                raise cannot_run(message, program.source(op))
            if op.type not in known:
                raise cannot_run(
                    f"Paddle {survey['version']} has no operator `{op.type}`.", program.source(op)
                )
