"""`local_sparse` and `remote_sparse`: which tables stay on the trainers, and which lists fail."""

from collections.abc import Collection

from psdesc._core.catalog.tables import Mode
from psdesc._core.findings import Location
from psdesc._core.settings import Setting
from psdesc._core.wording import listed
from psdesc._generate.plan import rules
from psdesc._generate.plan.model_checks import rate_factor
from psdesc._generate.plan.plan import PlanRequest, name_list, not_a_table
from psdesc._model.model import Program

_NO_LISTS = "Remove `local_sparse` and `remote_sparse`"
_EACH_IN_ONE = "List each sparse table in exactly one of `local_sparse` and `remote_sparse`."


def geo_tables(request: PlanRequest, mode: Mode, sparse: Collection[str]) -> set[str]:
    """Those of `sparse` that trainers hold. Says what else follows from the two lists."""
    local, remote = (name_list(request, f"runner.{key}") for key in ("local_sparse", "remote_sparse"))
    # Any name in `remote_sparse`, even of no table, keeps the optimizer on a geo trainer.
    keeps_optimizer = mode == "geo" and {*sparse} <= {*local.value}
    for setting in (local,) if keeps_optimizer else (local, remote):
        for name in setting.value:
            if name not in sparse and len(name) > 1:
                cause, fix = not_a_table(request, name, sparse)
                request.say(rules.KEY_DROPPED, setting.at, f"{cause}, so the name has no effect.", fix)
    if mistake := (_in_geo_mode if mode == "geo" else _in_other_modes)(request, local, remote, sparse):
        # Only async and geo jobs were run.
        inferred = mode in ("gpubox", "heter")
        at, message, fix = mistake
        if inferred:
            message += " In this mode that is inferred."
        request.say(rules.SPARSE_LISTS, at, message, fix, severity="warning" if inferred else None)
    elif mode != "geo" and local.value:
        message = (
            f"`local_sparse` changes no descriptor in {mode} mode, while trainers stop pulling those tables."
        )
        request.say(rules.KEY_DROPPED, local.at, message, "Use geo mode, or remove it.")
    if remote.value and (local.value or mode == "async"):
        for program in request.model.programs:
            _check_kept_optimizer(request, program, remote.value)
    return set(local.value or sparse) if mode == "geo" else set()


_Mistake = tuple[Location, str, str]
"""The line, the message and the fix."""


def _in_geo_mode(
    request: PlanRequest, local: Setting, remote: Setting, sparse: Collection[str]
) -> _Mistake | None:
    if not local.value:
        if stranded := [name for name in sparse if name in remote.value]:
            message = (
                f"Without `local_sparse`, `remote_sparse` only stops trainers from sending "
                f"{listed(stranded)}: the servers' rows are never trained."
            )
            return remote.at, message, f"{_NO_LISTS}, or put the other sparse tables into `local_sparse`."
        return None
    if not remote.value:
        message = (
            "With `local_sparse` and no `remote_sparse`, fleet removes every optimizer op. No parameter "
            "changes, and if a sparse table is not listed, trainers raise in `init_worker`."
        )
        fix = "Remove `local_sparse`, so that trainers hold every table; or put some into `remote_sparse`."
        return local.at, message, fix
    if unlisted := [name for name in sparse if name not in local.value and name not in remote.value]:
        message = (
            f"Neither `local_sparse` nor `remote_sparse` has {listed(unlisted)}, so trainers raise in "
            "`init_worker`."
        )
        return local.at, message, _EACH_IN_ONE
    if both := [name for name in sparse if name in local.value and name in remote.value]:
        message = f"`local_sparse` and `remote_sparse` both have {listed(both)}, so those rows never change."
        return remote.at, message, _EACH_IN_ONE
    if not any(name in sparse for name in local.value):
        message = "`local_sparse` names no sparse table, so the servers' dense values never change."
        return local.at, message, "Put a table into `local_sparse`, or use async mode without the two lists."
    return None


def _in_other_modes(
    request: PlanRequest, local: Setting, remote: Setting, sparse: Collection[str]
) -> _Mistake | None:
    kept = [name for name in sparse if name in local.value]
    if frozen := [name for name in kept if not remote.value or name in remote.value]:
        message = (
            f"`local_sparse` keeps {listed(frozen)} on the trainers, from which fleet removes the optimizer "
            "op. The rows are never trained."
        )
        return local.at, message, f"{_NO_LISTS}, or use geo mode."
    for program in request.model.programs:
        lookups = program.lookups_by_table
        rowless = {name for name in lookups if lookups[name][0].op.attrs.get("is_distributed")}
        if empty := [name for name in kept if name in rowless]:
            message = (
                f"`local_sparse` keeps {listed(empty)} on the trainers, which hold no rows of a "
                "`sparse_embedding`. The lookup raises."
            )
            return local.at, message, f"{_NO_LISTS}."
        # `sgd` gets away with a table that has no rows, and `adam` with one that has.
        sgd = _optimizer_kind(request, program) == "sgd"
        unlisted = [name for name in sparse if name not in (*local.value, *remote.value)]
        if remote.value and (unlisted := [name for name in unlisted if (name in rowless) != sgd]):
            message = (
                f"`remote_sparse` lacks {listed(unlisted)}, so trainers keep an optimizer op that gets no "
                "gradient, and raise."
            )
            return remote.at, message, f"{_NO_LISTS}."
    return None


def _optimizer_kind(request: PlanRequest, program: Program) -> str:
    stated = request.strategy.values.value("hyper_parameters.optimizer.class", "Adam")
    return next((op.type for op in program.optimizer_ops.values()), str(stated).lower())


def _check_kept_optimizer(request: PlanRequest, program: Program, remote: Collection[str]) -> None:
    """Fleet removes only the optimizer ops of the `remote` tables, and trips over what feeds the others."""
    if names := program.regularized:
        message = f"With `remote_sparse`, fleet's `minimize` raises on the regularizer of {listed(names)}."
        request.say(
            rules.SPARSE_LISTS, program.source(names[0]), message, "Add the penalty to the loss instead."
        )
    if names := [name for name in program.trained if name not in remote and rate_factor(program, name) != 1]:
        message = (
            f"With `remote_sparse`, fleet removes the op that computes the learning rate of {listed(names)}, "
            "and the trainer raises."
        )
        request.say(
            rules.SPARSE_LISTS, program.source(names[0]), message, "Leave `learning_rate` out of `ParamAttr`."
        )
