"""The TrainerDesc, which Paddle builds anew in each `train_from_dataset`."""

import copy
import functools
import sys
from collections.abc import Container
from typing import Any, NamedTuple

from google.protobuf import text_format

from psdesc._schema.messages import Message, is_repeated


class Patch(NamedTuple):
    names: list[str]
    """The top-level fields that differ."""
    values: Message

    def apply(self, message: Message) -> None:
        for name in self.names:
            message.ClearField(name)
        message.MergeFrom(self.values)


def patch_between(before: Message, after: Message, *, without: Container[str] = ()) -> Patch:
    patch = Patch([], copy.deepcopy(after))
    for field in after.DESCRIPTOR.fields:
        if field.name in without or _content(before, field) == _content(after, field):
            patch.values.ClearField(field.name)
        else:
            patch.names.append(field.name)
    return patch


def _content(message: Message, field: Any) -> object:
    return getattr(message, field.name) if is_repeated(field) or message.HasField(field.name) else None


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
    patch = patch_between(paddles, wanted, without=_SET_FOR_EACH_RUN + _SET_BY_FLEET)
    if patch.names:
        _hook_factory(program, patch)


def _fit(desc: Message, threads: int, program_id: str) -> None:
    if desc.pull_dense_param.HasField("device_num"):
        desc.pull_dense_param.device_num = threads
    for config in desc.downpour_param.program_config:
        config.program_id = program_id


def _hook_factory(program: Any, patch: Patch) -> None:
    """Other programs, and inference, which must not push, keep Paddle's descriptor."""
    create = _factory()._create_trainer

    @functools.wraps(create)
    def create_trainer(*arguments: Any, **keywords: Any) -> Any:
        trainer = create(*arguments, **keywords)
        generate = trainer._gen_trainer_desc

        def generate_and_patch() -> None:
            generate()
            if trainer._program is program and not trainer._infer:
                patch.apply(trainer.proto_desc)
                _fit(trainer.proto_desc, trainer.proto_desc.thread_num, str(id(program)))

        trainer._gen_trainer_desc = generate_and_patch
        return trainer

    _factory()._create_trainer = create_trainer
