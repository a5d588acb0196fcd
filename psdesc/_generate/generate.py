"""`generate` and `create_trainer_desc`: descriptors, as Paddle would build them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from psdesc._check.validation.checks import check_descriptors
from psdesc._core.arguments import Cluster, PaddleRecTrainer, as_names, require_choice
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.files import StrPath, real_path
from psdesc._core.findings import Finding
from psdesc._core.rules import LOADER_REFUSES, NUMBER_AS_TEXT
from psdesc._core.schema.messages import TARGETS, Target
from psdesc._core.wording import listed
from psdesc._core.yaml_tree import require_within_limits
from psdesc._generate.emit.folder import emit
from psdesc._generate.emit.opt_info import OptInfo
from psdesc._generate.emit.trainer_desc import build_trainer_desc
from psdesc._generate.paddlerec.trainers import TRAINERS, as_read_by, reader_of, with_unknown_trainer
from psdesc._generate.plan.plan import DescriptorPlan, PlanRequest
from psdesc._generate.plan.planner import make_plan
from psdesc._generate.strategy.loader import loader_findings
from psdesc._generate.strategy.reader import Strategy, read_strategy
from psdesc._job.descriptors.manifest import MANIFEST_FILE, Dataset, write_folder
from psdesc._job.inputs import Generated, at_origin
from psdesc._model.model import Model
from psdesc._model.reader import is_paddlerec, paddlerec_file, read_model
from psdesc._model.torch_module.fitting import fitted


@reporting_paths()
def generate(
    program: object,
    strategy: object,
    *,
    servers: int = 1,
    trainers: int = 1,
    heter_trainers: int = 0,
    rank: int = 0,
    loss: object = None,
    slots: Sequence[object] | None = None,
    target: Target = "2.6",
    as_written: bool = False,
    binary: bool = False,
    data_feed: bool = False,
    out: StrPath | None = None,
    force: bool = False,
    paddlerec_trainer: PaddleRecTrainer | None = None,
) -> Generated:
    """The descriptors that Paddle generates for a program and a strategy, validated.

    `program` is what `--program` takes, a `(torch module, example inputs)` pair, or a live Paddle `Program`.
    `strategy` is the path of a YAML file, a dict of the same shape, or a live `DistributedStrategy`.
    `loss` is a name or a list of them, and `slots` lists the feeds in order; Paddle variables will do too.
    `paddlerec_trainer` names the script of PaddleRec's that launches the job: the strategy is then read as
    that script reads it, and what it needs is checked.

    With `out`, the files are written there, unless a finding is an error and `force` is off: see `passed`.
    Raises `InputError` where Paddle would refuse, and `CannotRunError` for a missing file.
    """
    cluster = {"servers": servers, "trainers": trainers, "heter_trainers": heter_trainers}
    plan = plan_for(
        program,
        strategy,
        rank=rank,
        loss=loss,
        slots=slots,
        target=target,
        as_written=as_written,
        needs_password=True,
        paddlerec_trainer=paddlerec_trainer,
        **cluster,
    )
    generated = _taking_any_number(
        generate_from(plan, plan.request.model, binary=binary, data_feed=data_feed)
    )
    return generated if out is None else write_generated(generated, Path(out), force=force)


def plan_for(
    program: object,
    strategy: object,
    *,
    rank: int = 0,
    loss: object = None,
    slots: Sequence[object] | None = None,
    target: Target = "2.6",
    as_written: bool = False,
    needs_password: bool = False,
    paddlerec_trainer: PaddleRecTrainer | None = None,
    **cluster: int,
) -> DescriptorPlan:
    shape, settings = Cluster(**cluster), read_strategy(strategy, needs_password=needs_password)
    settings = with_model(settings, strategy, program)
    if paddlerec_trainer:
        program, settings = _launched_by(paddlerec_trainer, program, strategy, settings)
    elif is_paddlerec(program):
        settings = with_unknown_trainer(settings)
    request = PlanRequest(
        cluster=shape,
        strategy=settings,
        model=model_for(program, strategy, settings, loss=loss, slots=slots),
        rank=rank,
        target=target,
        as_written=as_written,
    )
    return make_plan(request)


def with_model(strategy: Strategy, source: object, program: object) -> Strategy:
    """Notes whether `program` is built from `source`, the file of `strategy`, or was exported from it."""
    if not isinstance(source, str | os.PathLike) or not isinstance(program, str | os.PathLike):
        return strategy
    if is_paddlerec(program):
        return strategy._replace(tried_on_model=True)
    if not any(map(_is_text_number, loader_findings(strategy))):
        return strategy
    from psdesc._model.fingerprint import recorded_sources, source_of

    config = real_path(Path(source))
    recorded = (old for old in recorded_sources(Path(program)) if old.path == config)
    return strategy._replace(tried_on_model=any(source_of(config, old.keys) == old for old in recorded))


def _is_text_number(finding: Finding) -> bool:
    return finding.rule == NUMBER_AS_TEXT.id


def _launched_by(
    name: PaddleRecTrainer, program: object, source: object, strategy: Strategy
) -> tuple[object, Strategy]:
    from psdesc._model.paddlerec import build_paddlerec, config_of

    require_choice("paddlerec_trainer", name, list(TRAINERS))
    if not isinstance(source, str | os.PathLike | Mapping) or strategy.dialect == "pslib":
        raise cannot_run("PaddleRec's trainers take a one-PS config, as a file or a dict.")
    trainer, attributes = TRAINERS[name], None
    file = paddlerec_file(program, unless_saved=True) if isinstance(program, str | os.PathLike) else None
    if file:
        program, attributes, *_ = build_paddlerec(file, source, None, feed_calls=1 if trainer.online else 2)
    config = config_of(source if isinstance(source, Mapping) else Path(source), strategy.folder)
    return program, as_read_by(trainer, strategy, config, attributes, str(file))


def model_for(program: object, source: object, strategy: Strategy, *, loss: object, slots: object) -> Model:
    """`strategy` was read from `source`, from which a PaddleRec folder is built too."""
    model = read_model(program, losses=as_names(loss), slots=as_names(slots), strategy=source)
    return fitted(model, strategy.dialect, strategy.values.value("runner.sync_mode"))


def generate_from(
    plan: DescriptorPlan,
    model: Model | None,
    *,
    binary: bool = False,
    data_feed: bool = False,
    keep: Callable[[Iterable[Finding]], list[Finding]] = list,
) -> Generated:
    """Emit `plan`, and validate the result against `model`. `keep` drops the findings that are ignored."""
    files, descriptors, origins = emit(plan, binary=binary, data_feed=data_feed)
    strategy = plan.request.strategy
    keys = ("train_batch_size", "parse_ins_id", "parse_content")
    assert descriptors.manifest
    manifest = descriptors.manifest._replace(
        dataset=Dataset(*(strategy.values.value(f"runner.{key}", False) for key in keys))
    )
    files[MANIFEST_FILE], descriptors = manifest.to_text().encode(), replace(descriptors, manifest=manifest)
    generated = Generated(
        files=files,
        _descriptors=descriptors,
        _model=plan.request.model,
        _origins=origins,
        _reader=reader_of(strategy),
    )
    checked = keep(at_origin(finding, generated) for finding in check_descriptors(descriptors, model))
    return replace(generated, findings=one_per_cause(keep(plan.request.findings), checked))


def one_per_cause(planned: list[Finding], checked: list[Finding]) -> tuple[Finding, ...]:
    """Where the generator has named a line as an error, what validation sees there is its consequence."""
    causes = (
        f for f in planned if f.severity == "error" and f.rule not in (NUMBER_AS_TEXT.id, LOADER_REFUSES.id)
    )
    explained = {(f.file, f.line, f.line or f.field) for f in causes}
    rest = (f for f in checked if (f.file, f.line, f.line or f.field) not in explained and f not in planned)
    return (*planned, *_once_for_all_tables(dict.fromkeys(rest)))


def _once_for_all_tables(findings: Iterable[Finding]) -> Iterator[Finding]:
    """One line of a strategy can make the same mistake in every table."""
    alike: dict[object, list[Finding]] = {}
    for f in findings:
        cause = (f.rule, f.severity, f.file, f.line, re.sub(r"[\d.]+", "", f.fix or ""))
        alike.setdefault(cause if f.table and f.line else f, []).append(f)
    for first, *others in alike.values():
        tables = list(dict.fromkeys(str(other.table) for other in others if other.table != first.table))
        more = f" The same goes for {listed(tables)}." if tables else ""
        yield replace(first, message=first.message + more)
        yield from (other for other in others if other.table == first.table)


def _taking_any_number(generated: Generated) -> Generated:
    """The descriptors for `5e-6` are right. `validate` and `check` judge the launch."""
    findings = (replace(f, severity="warning") if _is_text_number(f) else f for f in generated.findings)
    return replace(generated, findings=tuple(findings))


def write_generated(generated: Generated, folder: Path, *, force: bool) -> Generated:
    generated = _taking_any_number(generated)
    if not generated.passed and not force:
        summary = "Nothing was written; `--force` writes despite these errors."
        return replace(generated, details={"summary": summary, "written": []})
    write_folder(folder, generated.files)
    summary = f"Wrote {', '.join(generated.files)} to {folder}."
    return replace(
        generated, details={"summary": summary, "written": [str(folder / name) for name in generated.files]}
    )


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
    require_within_limits(opt_info)
    info = OptInfo(opt_info or {}, as_written=as_written, lines={})
    desc = build_trainer_desc(
        info, program_id=str(program_id), thread_num=thread_num, infer=infer, target=target
    )
    if on_finding:
        for finding in info.findings:
            on_finding(finding)
    return desc
