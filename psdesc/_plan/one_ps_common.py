"""The `common` block of a one-PS table."""

from collections.abc import Mapping
from typing import Any

from psdesc._base.settings import Setting
from psdesc._catalog.initializers import CONSTANT, pack_attr
from psdesc._catalog.optimizers import SERVER_OPTIMIZERS
from psdesc._catalog.tables import DENSE_TABLE_NAME, TRAINER_SIDE_MODES, Mode, dense_slice
from psdesc._catalog.update_rules import ADAM_DEFAULTS, DENSE_RULES, SUMMARY_DECAY
from psdesc._plan import rules
from psdesc._plan.optimizer import Choice
from psdesc._plan.plan import Fields, Request, derived
from psdesc._program.model import Program
from psdesc._program.tables import TableGroup
from psdesc._schema.printer import shortest_float32

D2SUM = "hyper_parameters.adam_d2sum"
_STARTS = {
    "Moment1": "0.0",
    "Moment2": "0.0",
    "D2Sum": "0",
    "G2Sum": "0",
    "Moment": "0",
    "MomentDecayRate": "0.99",
    "AdaDecayRate": "0.9999",
    "AdaEpsilon": "1.0e-8",
    "SummaryDecayRate": str(SUMMARY_DECAY),
}
"""Spelt as Paddle spells them, since they are compared as text."""
_D2SUM_COUNTERPARTS = {"beta1": "MomentDecayRate", "beta2": "AdaDecayRate", "epsilon": "AdaEpsilon"}


def common_fields(request: Request, mode: Mode, group: TableGroup, choice: Choice) -> Fields:
    program, optimizer = request.model.programs[group.program], choice.optimizer
    sparse, first = group.kind == "sparse", group.parameters[0]
    name = _rule_name(request, mode, group, choice)
    kind = DENSE_RULES["one_ps"][name.value]
    params = ("Param", "G2Sum", "LearningRate") if mode == "gpubox" else kind.params
    length = group.width if sparse else len(dense_slice(group.size, request.cluster.servers, request.rank))

    starts = {**_STARTS, "Beta1Pow": optimizer.beta1, "Beta2Pow": optimizer.beta2}
    starts["LearningRate"] = optimizer.learning_rate
    if not sparse and name.value.startswith("adam"):
        starts |= _dense_moments(request, choice, d2sum=name.value == "adam_d2sum")
    initializer = program.initializer(first.name)
    initializers = [
        initializer.pack() if initializer else "",
        *(f"{CONSTANT}&{starts[p]}" for p in params[1:]),
    ]

    attr = {key: getattr(optimizer, key) for key in ADAM_DEFAULTS} if name.value.startswith("adam") else {}
    if name.value == "summary":
        attr = {"summary_decay_rate": _summary_decay(request, program, group)}
    lookups = [
        x.op for x in program.lookups_by_table.get(first.name, ()) if _is_sparse_op(x.op.attrs)
    ] * sparse
    distributed = sparse and any(
        lookup.op.attrs.get("is_distributed")
        for other in request.model.programs
        for lookup in other.lookups_by_table.get(first.name, ())
    )
    entry = lookups[0].attrs.get("entry", "none") if lookups and lookups[0].type == "lookup_table" else "none"
    rows = (0 if distributed else first.shape[0]) if sparse else group.size
    return {
        "common.name": name,
        "common.table_name": derived(first.name if sparse else DENSE_TABLE_NAME, "the program"),
        "common.params": derived(params, "the rule"),
        "common.dims": derived(
            [length if p in kind.vectors else 1 for p in params], "the shapes and the rank"
        ),
        "common.initializers": derived(initializers, "the optimizer", choice.lines["learning_rate"]),
        "common.entry": derived(entry, "the lookup"),
        "common.trainer_num": derived(request.cluster.trainers, "the cluster"),
        "common.sync": derived(mode == "sync", "the mode"),
        "common.table_num": derived(rows, "the shapes"),
        "common.table_dim": derived(group.width if sparse else 1, "the shapes"),
        "common.attr": derived(pack_attr(attr), "the optimizer"),
    }


def _is_sparse_op(attrs: Mapping[str, Any]) -> bool:
    return bool(attrs.get("is_sparse") or attrs.get("is_distributed"))


def _rule_name(request: Request, mode: Mode, group: TableGroup, choice: Choice) -> Setting:
    kind, at = choice.optimizer.kind, choice.lines["class"]
    if mode in TRAINER_SIDE_MODES:
        return derived("sum" if mode == "geo" else "sgd", f"{mode} mode")
    if group.kind == "data_norm":
        return derived("summary", "data_norm")
    if kind not in SERVER_OPTIMIZERS:
        message = (
            f"Paddle refuses the optimizer `{kind}` in {mode} mode: servers can apply only SGD and Adam."
        )
        request.remarks.refuse(
            rules.REFUSED_OPTIMIZER, at, message, "Use `class: Adam` or `SGD`, or geo mode."
        )
        return derived("sgd", "")
    d2sum = request.strategy.values.get(D2SUM, True)
    if kind == "sgd" and d2sum.value and d2sum.origin == "written":
        message = "`adam_d2sum` is dropped, since the optimizer is SGD: dense tables get `sgd`."
        request.remarks.say(rules.KEY_DROPPED, d2sum.at, message, "Remove it, or use `class: Adam`.")
    if kind == "adam" and d2sum.value and group.kind != "sparse":
        return derived("adam_d2sum", "Adam, with `adam_d2sum` on", at)
    return derived(kind, "the optimizer", at)


def _dense_moments(request: Request, choice: Choice, *, d2sum: bool) -> dict[str, float]:
    """The start values that `--as-written` changes."""
    if d2sum and request.as_written:
        return {_D2SUM_COUNTERPARTS[key]: getattr(choice.optimizer, key) for key in choice.changed_moments}
    for key in choice.changed_moments:
        counterpart = _D2SUM_COUNTERPARTS[key]
        instead = f"`adam_d2sum` keeps {counterpart} at {_STARTS[counterpart]}"
        request.remarks.say(
            rules.BETAS_LOST,
            choice.lines[key],
            f"`{key}` {shortest_float32(getattr(choice.optimizer, key))} does not reach the "
            "dense parameters: "
            f"{instead if d2sum else f'the servers have {ADAM_DEFAULTS[key]} built in'}.",
            "Use `--as-written`." if d2sum else "Turn `adam_d2sum` on and use `--as-written`.",
        )
    return {}


def _summary_decay(request: Request, program: Program, group: TableGroup) -> float:
    ops = [op for op in program.forward_ops if op.type == "data_norm"]
    rates = {op: rate for op in ops if isinstance(rate := op.attrs.get("summary_decay_rate"), float)}
    for op, rate in rates.items():
        # Paddle's own default for the op is 0.9999999, which nobody wrote.
        if abs(rate - SUMMARY_DECAY) > 1e-6:
            message = (
                f"`summary_decay_rate` {shortest_float32(rate)} is lost: servers decay by {SUMMARY_DECAY}."
            )
            request.remarks.say(rules.PARAMETER_OPTION_LOST, program.source(op), message, "Leave it out.")
    return next((rate for op, rate in rates.items() if op.input("BatchSize") == group.name), SUMMARY_DECAY)
