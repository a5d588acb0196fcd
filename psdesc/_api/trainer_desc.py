from collections.abc import Callable, Mapping
from typing import Any

from psdesc._base.arguments import require_choice
from psdesc._base.errors import cannot_run, reporting_paths
from psdesc._base.findings import Finding
from psdesc._emit.opt_info import OptInfo
from psdesc._emit.trainer import build_trainer_desc
from psdesc._schema.messages import TARGETS, Target


@reporting_paths()
def create_trainer_desc(
    opt_info: Mapping[str, Any] | None,
    *,
    program_id: str | int,
    thread_num: int,
    infer: bool = False,
    as_written: bool = False,
    on_finding: Callable[[Finding], object] | None = None,
    target: Target = "2.6",
) -> Any:
    """The `TrainerDesc` message that Paddle's trainer factory builds from `opt_info`.

    `fleet_desc` may be a message (Paddle's or ours), text or a `Path`. A value of `program_id_to_worker` may
    be Paddle's worker object or an index into `fleet_desc.trainer_param`. `on_finding` hears of each option
    that Paddle drops or misapplies; `as_written` honours those that a worker can carry out.

    Raises `InputError` where Paddle refuses.
    """
    if opt_info is not None and not isinstance(opt_info, Mapping):
        raise cannot_run(f"`opt_info` is a dict, not a {type(opt_info).__name__}.")
    require_choice("target", target, TARGETS)
    info = OptInfo(opt_info or {}, as_written=as_written, lines={})
    desc = build_trainer_desc(
        info, program_id=str(program_id), thread_num=thread_num, infer=infer, target=target
    )
    if on_finding:
        for finding in info.findings:
            on_finding(finding)
    return desc
