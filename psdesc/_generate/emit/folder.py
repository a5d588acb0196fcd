"""A plan to the files of a descriptor folder."""

from dataclasses import replace
from typing import Any, NamedTuple

from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES, Mode
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import Location
from psdesc._core.rules import WRONG_VALUE
from psdesc._core.schema.messages import Message, new_message
from psdesc._core.schema.printer import shortest_float32, to_text
from psdesc._generate.emit.opt_info import OptInfo
from psdesc._generate.emit.rules import TRAINER_BROKEN
from psdesc._generate.emit.trainer_desc import build_trainer_desc
from psdesc._generate.plan.plan import DescriptorPlan, Fields, PlanRequest
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document, Role
from psdesc._job.descriptors.manifest import MANIFEST_FILE, Manifest
from psdesc._job.descriptors.reader import bundle
from psdesc._job.descriptors.tables import SERVER_TABLES, WORKER_TABLES
from psdesc._model.model import Program
from psdesc._model.multislot import SLOT_TYPES
from psdesc._model.reader import ordered_slots
from psdesc._model.stored import MODEL_FILE, stored
from psdesc._model.wiring import packed_wiring

Origins = dict[str, Location]
"""By field path within one document; the empty path stands for all the rest.

A value of a strategy that is no file has only its key, as the `field`.
"""
_OPTION_FIELDS = {
    "trainer": ("class_name",),
    "worker_class": ("device_worker_name",),
    "adjust_ins_weight": ("adjust_ins_weight_config",),
    "copy_table": ("copy_table_config",),
    "stat_var_names": ("downpour_param.stat_var_names", "hogwild_param.stat_var_names"),
    "worker_skipped_ops": ("downpour_param.skip_ops", "hogwild_param.skip_ops"),
}
"""Where an option goes, if not to the field of its own name."""


class Emitted(NamedTuple):
    files: dict[str, bytes]
    descriptors: Descriptors
    origins: dict[tuple[str, str], Location]


def emit(plan: DescriptorPlan, *, binary: bool = False, data_feed: bool = False) -> Emitted:
    """The trainer factory's findings are added to the plan's findings."""
    request = plan.request
    server, origins = _server_parameter(plan)
    parts: dict[str, tuple[Role, Message, Origins]] = {}
    if plan.dialect == "pslib":
        parts["fleet"] = ("fleet", server, origins)
    else:
        copies = {path.replace(SERVER_TABLES, WORKER_TABLES): at for path, at in origins.items()}
        parts["server"] = ("server", server, origins)
        parts["worker"] = ("worker", _worker_parameter(server), origins | copies)
    suffixes = [f".{index}" for index in range(len(plan.trainers))] if len(plan.trainers) > 1 else [""]
    for index, suffix in enumerate(suffixes):
        parts[f"trainer{suffix}"] = ("trainer", *_trainer_desc(plan, index, server, origins))
    messages = {stem: message for stem, (_, message, _) in parts.items()}
    for program, suffix in zip(request.model.programs, suffixes, strict=True) if data_feed else ():
        messages[f"data_feed{suffix}"] = _data_feed_desc(request, program)

    texts = {
        f"{stem}.prototxt": to_text(message, target=request.target) for stem, message in messages.items()
    }
    files = {name: text.encode() for name, text in texts.items()}
    if binary:
        files |= {
            f"{stem}.pb": m.SerializePartialToString(deterministic=True) for stem, m in messages.items()
        }
    model = stored(request.model)
    files[MODEL_FILE] = model.text.encode()
    manifest = _manifest(plan, sorted(files))
    files[MANIFEST_FILE] = manifest.to_text().encode()
    documents = [
        Document(role=role, file=f"{stem}.prototxt", message=message, text=texts[f"{stem}.prototxt"])
        for stem, (role, message, _) in parts.items()
    ]
    located = {
        (f"{stem}.prototxt", path): at for stem, (_, _, lines) in parts.items() for path, at in lines.items()
    }
    located |= {(MANIFEST_FILE, path): at for path, at in _manifest_origins(plan).items()}
    return Emitted(files, replace(bundle(documents, manifest), stored_model=model), located)


def _trainer_desc(
    plan: DescriptorPlan, index: int, server: Message, server_origins: Origins
) -> tuple[Message, Origins]:
    request, trainer, program_id = plan.request, plan.trainers[index], str(index)
    values: dict[str, Any] = {key: setting.value for key, setting in trainer.options.items()}
    if trainer.tables is not None:
        values["program_configs"] = {program_id: trainer.tables}
    if trainer.worker is not None:
        values |= {"fleet_desc": server, "program_id_to_worker": {program_id: trainer.worker}}
    values["dense_table_config"] = trainer.dense_names
    lines = {key: setting.at for key, setting in trainer.options.items() if setting.at.file}
    keys = {key: setting.at for key, setting in trainer.options.items() if any(setting.at)}
    info = OptInfo(values, as_written=request.as_written, lines={"device_worker": plan.at, **lines})
    threads = request.strategy.thread_num
    desc = build_trainer_desc(
        info, program_id=program_id, thread_num=threads.value, infer=False, target=request.target
    )
    for finding in info.findings:
        # Validation sees a broken worker in the descriptor itself.
        if finding.rule != TRAINER_BROKEN.id:
            request.add(finding)
    # What the executor adds before it starts the trainer.
    desc.debug = desc.thread_barrier = False
    desc.fetch_config.print_period = 100

    origins = {field: at for key, at in keys.items() for field in _OPTION_FIELDS.get(key, (key,))}
    origins[""] = plan.at
    threads_at = threads.at if threads.at.file else Location(field="runner.thread_num")
    origins["thread_num"] = origins["pull_dense_param.device_num"] = threads_at
    if trainer.worker is not None:
        origins |= {f"fleet_desc.{path}": at for path, at in server_origins.items()}
        tables = {table.id: table for table in plan.tables}
        program = request.model.programs[index]
        for position, entry in enumerate(desc.downpour_param.sparse_table):
            if table := tables.get(entry.table_id):
                path = f"downpour_param.sparse_table[{position}]"
                dims = table.fields.get("accessor.embedx_dim")
                origins[path] = dims.at if dims and dims.at.file else table.at
                origins[f"{path}.sparse_key_name"] = program.source(table.parameters[0].name)
    return desc, origins


def manifest_optimizer(optimizer: Optimizer | None, mode: Mode) -> Optimizer | None:
    """The one that trainers apply themselves, which no descriptor holds."""
    if optimizer is None or mode not in TRAINER_SIDE_MODES:
        return None
    numbers = {key: shortest_float32(value) for key, value in optimizer._asdict().items() if key != "kind"}
    return Optimizer(kind=optimizer.kind, **numbers)


def _manifest(plan: DescriptorPlan, files: list[str]) -> Manifest:
    request = plan.request
    names = tuple(table.parameters[0].name for table in plan.tables if table.kind in ("sparse", "geo"))
    return Manifest(
        dialect=plan.dialect,
        target=request.target,
        cluster=request.cluster,
        rank=request.rank,
        mode=plan.mode,
        geo_step=plan.geo_step,
        losses=request.model.loss_arguments,
        slots=request.model.slots,
        optimizer=manifest_optimizer(plan.optimizer, plan.mode),
        table_names=names,
        wiring=packed_wiring(request.model, names),
        files=tuple(files),
    )


def _manifest_origins(plan: DescriptorPlan) -> Origins:
    values, optimizer = plan.request.strategy.values, "hyper_parameters.optimizer"
    origins = {
        "mode": plan.at,
        "target": Location(plan.at.file),
        "geo_step": values.where("runner.geo_step"),
        "dialect": values.where("runner.dialect"),
    }
    origins |= {"optimizer": values.where(optimizer), "optimizer.kind": values.where(f"{optimizer}.class")}
    numbers = ("learning_rate", "beta1", "beta2", "epsilon")
    return origins | {f"optimizer.{key}": values.where(f"{optimizer}.{key}") for key in numbers}


def _data_feed_desc(request: PlanRequest, program: Program) -> Message:
    """The `DataFeedDesc` that a dataset over the program's slots has."""
    values = request.strategy.values
    desc = new_message("data_feed")
    desc.name = "MultiSlotDataFeed"
    desc.batch_size = values.value("runner.train_batch_size", 1)
    desc.pipe_command = values.value("runner.pipe_command", "cat")
    desc.input_type = 0
    for name in ordered_slots(request.model, "The DataFeedDesc"):
        feed = program.blocks[0].variables.get(name)
        if feed is None:
            continue
        if feed.dtype not in SLOT_TYPES:
            message = f"The feed `{name}` is {feed.dtype}, and Paddle's datasets read only float32 and int64."
            raise cannot_run(
                message, program.source(name), fix="Feed one of those, and cast it in the model."
            )
        slot = desc.multi_slot_desc.slots.add(name=name, type=SLOT_TYPES[feed.dtype], is_used=True)
        if feed.lod_level == 0:
            slot.is_dense = True
            slot.shape.extend(feed.shape)
    return desc


def _apply_fields(message: Message, fields: Fields, at: Location) -> None:
    """A path that ends in an index only makes that entry exist."""
    blocks = {"": message}
    for path, setting in fields.items():
        parent, _, name = path.rpartition(".")
        if name.endswith("]"):
            _block(blocks, path)
            continue
        block = blocks[parent] if parent in blocks else _block(blocks, parent)
        try:
            if isinstance(setting.value, list | tuple):
                if setting.value:
                    getattr(block, name).extend(setting.value)
            else:
                setattr(block, name, setting.value)
        except ValueError:
            shown = f" {setting.value:,}" if isinstance(setting.value, int) else ""
            finding = WRONG_VALUE.finding(
                f"`{path}` cannot hold the value{shown}.", setting.at if setting.at.file else at
            )
            raise InputError(finding) from None


def _block(blocks: dict[str, Message], path: str) -> Message:
    if path not in blocks:
        parent, _, step = path.rpartition(".")
        name, indexed, _ = step.partition("[")
        field = getattr(_block(blocks, parent), name)
        blocks[path] = field.add() if indexed else field
    return blocks[path]


def _origins_of(fields: Fields, prefix: str = "") -> Origins:
    return {prefix + path: setting.at for path, setting in fields.items() if any(setting.at)}


def _server_parameter(plan: DescriptorPlan) -> tuple[Message, Origins]:
    """One-PS's server descriptor, or PSLib's fleet descriptor."""
    message = new_message(plan.dialect)
    if plan.base:
        message.CopyFrom(plan.base)
    elif plan.dialect == "pslib":
        message.trainer_param.extend(trainer.worker for trainer in plan.trainers)
    tables = message.server_param.downpour_server_param.downpour_table_param
    positions = {table.table_id: index for index, table in reversed(list(enumerate(tables)))}
    origins = {"": plan.at, **_origins_of(plan.shared)}
    if plan.base:
        origins["server_param"] = origins["trainer_param"] = plan.request.strategy.values.where(
            "pslib.fleet_desc_file"
        )
    for table in plan.tables:
        index = positions.get(table.id, len(tables))
        _apply_fields(tables[index] if table.id in positions else tables.add(), table.fields, table.at)
        origins[f"{SERVER_TABLES}[{index}]"] = table.at
        origins |= _origins_of(table.fields, f"{SERVER_TABLES}[{index}].")
    _apply_fields(message, plan.shared, plan.at)
    return message, origins


def _worker_parameter(server: Message) -> Message:
    """One-PS's worker descriptor: the server's of the same rank, with its tables once more."""
    message = new_message("one_ps")
    message.CopyFrom(server)
    tables = server.server_param.downpour_server_param.downpour_table_param
    message.worker_param.downpour_worker_param.downpour_table_param.extend(tables)
    return message
