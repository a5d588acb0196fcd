"""Judging a strategy file: generate in memory, and validate the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from psdesc._core.arguments import Cluster
from psdesc._core.catalog.accessors import ACCESSORS, COUNTER_COLUMNS
from psdesc._core.catalog.pslib_defaults import DEFAULT_ACCESSOR, DEFAULT_EMBEDX_DIM
from psdesc._core.errors import InputError
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Report
from psdesc._core.rules import NUMBER_AS_TEXT
from psdesc._core.schema.messages import Target
from psdesc._core.settings import Values
from psdesc._generate.generate import generate_from, model_for, with_model
from psdesc._generate.plan import rules
from psdesc._generate.plan.one_ps_sparse import default_accessor, dims_for
from psdesc._generate.plan.optimizer import OPTIMIZER
from psdesc._generate.plan.plan import PlanRequest
from psdesc._generate.plan.planner import make_plan
from psdesc._generate.strategy.reader import Strategy, read_strategy
from psdesc._model.builder import ProgramBuilder
from psdesc._model.graph import Variable
from psdesc._model.model import Model

_NO_PROGRAM = "(no program)"
_USUAL_WIDTH = 11
_ANY, _ANY_OTHER = "each sparse table", "each other sparse table"
"""Names for the tables that the strategy does not name."""
_ONLY_A_PROGRAM_CONFIRMS = (rules.SEED_AS_RATE.id, rules.WIDTH_UNCHECKED.id)


def check_strategy(
    path: StrPath,
    program: object,
    loss: Sequence[str],
    slots: Sequence[str],
    *,
    target: Target,
    **counts: int,
) -> Report:
    """Without a program, a placeholder has the tables that the strategy speaks of."""
    try:
        strategy = with_model(read_strategy(path), path, program)
        heter = 1 if strategy.values.value("runner.sync_mode") == "heter" else 0
        cluster = Cluster(**{"heter_trainers": heter, **counts})
        if program is None:
            model = _placeholder_model(_tables_spoken_of(strategy))
        else:
            model = model_for(program, path, strategy, loss=loss, slots=slots)
        plan = make_plan(PlanRequest(model=model, strategy=strategy, cluster=cluster, target=target))
        findings = generate_from(plan, None if program is None else model).findings
    except InputError as error:
        # What stopped the check must show, even at the placeholder: it would pass without having run.
        findings = tuple(
            replace(f, file=str(path), line=None) if f.file == _NO_PROGRAM and f.severity == "error" else f
            for f in error.findings
        )
    if program is None:
        findings = tuple(_hedged(finding) for finding in findings if _is_about_the_strategy(finding))
    return Report(findings=findings)


def _tables_spoken_of(strategy: Strategy) -> dict[str, int]:
    names = [
        *strategy.values.value("runner.local_sparse", ()),
        *strategy.values.value("runner.remote_sparse", ()),
    ]
    widths = dict.fromkeys(names, _USUAL_WIDTH)
    widths |= {name: _implied_width(strategy, section) for name, section in strategy.tables.items()}
    if strategy.values.value("runner.local_sparse") and widths.keys() <= {
        *strategy.values.value("runner.local_sparse")
    }:
        widths[_ANY_OTHER] = _USUAL_WIDTH
    return widths or {_ANY: _USUAL_WIDTH}


def _implied_width(strategy: Strategy, section: Values) -> int:
    if strategy.dialect == "pslib":
        accessor = ACCESSORS[section.value("sparse_accessor_class", DEFAULT_ACCESSOR)]
        whole = strategy.values.value("pslib.use_cvm") or not accessor.counters
        pulled = accessor.pull_width(section.value("sparse_embedx_dim", DEFAULT_EMBEDX_DIM))
        return pulled if whole else pulled - COUNTER_COLUMNS
    mode = strategy.values.value("runner.sync_mode")
    usual = dims_for(section.value("accessor.accessor_class", default_accessor(mode)), _USUAL_WIDTH)
    key = "embedx_dim" if "accessor.embedx_dim" in section.settings else "fea_dim"
    return max(1, int(_USUAL_WIDTH + section.value(f"accessor.{key}", usual[key]) - usual[key]))


def _is_about_the_strategy(finding: Finding) -> bool:
    return finding.file != _NO_PROGRAM and finding.rule != rules.INITIALIZER_LOST.id


def _hedged(finding: Finding) -> Finding:
    for name in (_ANY, _ANY_OTHER):
        message = finding.message.replace(f"table `{name}`", name).replace(f"`{name}`", name)
        finding = replace(finding, message=message, table=None if finding.table == name else finding.table)
    # A model may call `float` on these.
    for_model = finding.rule == NUMBER_AS_TEXT.id and (finding.field or "").startswith(f"{OPTIMIZER}.")
    if finding.rule not in _ONLY_A_PROGRAM_CONFIRMS and not for_model:
        return finding
    return replace(
        finding, severity="warning", message=f"{finding.message} Only `--program` can confirm this."
    )


def _placeholder_model(widths: Mapping[str, int]) -> Model:
    """One numbered slot for each sparse table, one dense weight, and a loss that reads them all."""
    graph, attrs = ProgramBuilder(), {"is_distributed": True, "is_sparse": True, "remote_prefetch": True}
    terms = [graph.declare(Variable("dense", (1000, 1000), persistable=True, is_parameter=True))]
    for number, (name, width) in enumerate(widths.items(), 1):
        graph.declare(Variable(name, (1000, width), persistable=True, is_parameter=True))
        inputs = {"Ids": graph.feed(str(number), (-1, 1), "int64"), "W": name}
        terms.append(graph.apply("lookup_table", inputs, (-1, width), **attrs))
    loss = graph.apply("sum", {"X": terms}, (1,))
    return Model(programs=(replace(graph.program(_NO_PROGRAM, [loss]), startup=None),))
