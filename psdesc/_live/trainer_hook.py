"""The TrainerDesc, which Paddle builds anew in each `train_from_dataset`."""

import copy
import functools
import sys
from typing import Any

from google.protobuf import text_format

from psdesc._schema.messages import Message, is_repeated

_SET_FOR_EACH_RUN = ("thread_num", "debug", "fetch_config", "thread_barrier")
"""By the dataset and the arguments of the call."""
_SET_BY_FLEET = ("fleet_desc", "use_ps_gpu", "worker_places")
"""From the fleet descriptor in force, and from this machine's devices."""


def _factory() -> Any:
    return sys.modules["paddle.base.trainer_factory"].TrainerFactory


def trainer_desc_of(program: Any, options: Any, threads: int, program_id: str) -> Message:
    """Paddle's own message, as its executor builds it for training with no fetch list."""
    trainer = _factory()()._create_trainer(options)
    trainer._set_thread_barrier(program._is_distributed)
    trainer._set_program(program)
    trainer._set_thread(threads)
    trainer._set_debug(False)
    trainer._set_fetch_var_and_info([], [], 100)
    trainer._set_infer(False)
    trainer._gen_trainer_desc()
    _fit(trainer.proto_desc, threads, program_id)
    return trainer.proto_desc


def override_trainer_desc(program: Any, text: str) -> None:
    """Only fields that differ now are overridden, so a dump path that the script sets later still counts."""
    paddles = trainer_desc_of(program, program._fleet_opt, 1, str(id(program)))
    wanted = text_format.Parse(text, type(paddles)())
    _fit(wanted, 1, str(id(program)))
    fields = [
        field
        for field in paddles.DESCRIPTOR.fields
        if field.name not in _SET_FOR_EACH_RUN + _SET_BY_FLEET
        and _content(paddles, field) != _content(wanted, field)
    ]
    if not fields:
        return
    patch = copy.deepcopy(wanted)
    for field, _ in wanted.ListFields():
        if field not in fields:
            patch.ClearField(field.name)
    _after_generation(program, functools.partial(_apply, [field.name for field in fields], patch))


def _content(desc: Message, field: Any) -> object:
    return getattr(desc, field.name) if is_repeated(field) or desc.HasField(field.name) else None


def _fit(desc: Message, threads: int, program_id: str) -> None:
    if desc.pull_dense_param.HasField("device_num"):
        desc.pull_dense_param.device_num = threads
    for config in desc.downpour_param.program_config:
        config.program_id = program_id


def _apply(names: list[str], patch: Message, trainer: Any) -> None:
    desc = trainer.proto_desc
    for name in names:
        desc.ClearField(name)
    desc.MergeFrom(patch)
    _fit(desc, desc.thread_num, str(id(trainer._program)))


def _after_generation(program: Any, edit: Any) -> None:
    """Other programs, and inference, which must not push, keep Paddle's descriptor."""
    create = _factory()._create_trainer

    @functools.wraps(create)
    def create_trainer(*arguments: Any, **keywords: Any) -> Any:
        trainer = create(*arguments, **keywords)
        generate = trainer._gen_trainer_desc

        def generate_and_edit() -> None:
            generate()
            if trainer._program is program and not trainer._infer:
                edit(trainer)

        trainer._gen_trainer_desc = generate_and_edit
        return trainer

    _factory()._create_trainer = create_trainer
