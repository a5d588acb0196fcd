"""Noting the role that Paddle takes a script to have, which need not be the one that it was started as."""

from __future__ import annotations

import functools
from typing import Any

from paddle.distributed.fleet.base import role_maker

from psdesc._guest.script.journal import here, record

_READERS = {
    role_maker.PaddleCloudRoleMaker: ("_ps_env", "_collective_env"),
    role_maker.UserDefinedRoleMaker: ("_user_defined_ps_env", "_user_defined_collective_env"),
}
"""These settle the role, before gloo waits for the others."""


def _noting(original: Any) -> Any:
    @functools.wraps(original)
    def read(maker: Any) -> None:
        original(maker)
        kind = "server" if maker._role == role_maker.Role.SERVER else "trainer"
        record(
            "role",
            taken=f"{kind} {maker._current_id}",
            trainers=maker._trainers_num,
            servers=len(maker._server_endpoints or ()),
            collective=bool(maker._is_collective),
            by_hand=isinstance(maker, role_maker.UserDefinedRoleMaker),
            at=here(),
        )

    return read


def install() -> None:
    for owner, methods in _READERS.items():
        for method in methods:
            setattr(owner, method, _noting(getattr(owner, method)))
