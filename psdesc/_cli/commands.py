"""The commands. Each turns its arguments into one call of the library, which is loaded only then."""

import json
import sys
from typing import Any, get_args

import click

import psdesc
from psdesc._cli import checkpoints
from psdesc._cli.attach import attach
from psdesc._cli.evaluate import evaluate
from psdesc._cli.init import init
from psdesc._cli.options import (
    PATH,
    cluster_options,
    data_options,
    device_option,
    generator_options,
    pairs,
    program_options,
    project_options,
    refuse_unused,
    run_reader_option,
    stated,
    timeout_option,
    trainer_option,
)
from psdesc._cli.output import (
    progress_bar,
    report_usage_error,
    reporting,
    show,
    write,
)
from psdesc._cli.rehearse import rehearse
from psdesc._core.arguments import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_STEPS,
    FULL_STEPS,
    Device,
    Engine,
    FailOn,
    FileKind,
)
from psdesc._core.findings import Report
from psdesc._core.limits import MOST_KEYS
from psdesc._core.schema.messages import TARGETS
from psdesc._core.wording import suggest


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use."""
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"There is no command `{cmd_name}`. {suggest(cmd_name, self.commands)}")
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        arguments = list(ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if ctx.invoked_subcommand:
                report_usage_error(error, ctx.invoked_subcommand, arguments)
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(psdesc.__version__, message="psdesc %(version)s")
def cli() -> None:
    """Generate, validate, diff and smoke-train Paddle parameter-server descriptors.

    Exit codes: 0 passed, 1 an error was found, 2 could not run.

    \b
    Examples:
      psdesc rehearse --servers 2 --trainers 2 -- python train.py
      psdesc init && psdesc accept && psdesc check
      psdesc generate --program model/ --strategy config.yaml --out descriptors/
      psdesc validate descriptors/ --program model/
    """


cli.add_command(rehearse)
cli.add_command(attach)
cli.add_command(init)


@cli.command()
@program_options
@generator_options
@cluster_options
@click.option(
    "--rank", type=click.IntRange(0), default=0, metavar="R", help="Of both the worker and the server."
)
@click.option("--out", type=PATH, metavar="DIR", help="The folder to write.")
@click.option("--binary", is_flag=True, help="Also write each descriptor in binary form.")
@click.option("--data-feed", is_flag=True, help="Also write the DataFeedDesc; needs the order of the slots.")
@click.option("--force", is_flag=True, help="Write despite validation errors.")
@project_options
@reporting
def generate(
    program: str | None,
    strategy: str | None,
    out: str | None,
    project: str | None,
    jobs: tuple[str, ...],
    rank: int,
    binary: bool,
    data_feed: bool,
    force: bool,
    **settings: Any,
) -> Report:
    """Write the descriptors that Paddle generates for a program and a strategy.

    Without --program and --strategy, write each job of the project to DIR/JOB (by default, generated/JOB).

    \b
    Examples:
      psdesc generate --program model/ --strategy config.yaml --servers 2 --trainers 2 --out descriptors/
      psdesc generate --job criteo_async
    """
    extras: dict[str, Any] = {"rank": rank, "binary": binary, "data_feed": data_feed}
    if program is None and strategy is None:
        refuse_unused("on a project, whose jobs set it", **settings)
        return psdesc.generate_project(project, jobs=jobs, out=out, force=force, **extras)
    refuse_unused("with --program", project=project, jobs=jobs)
    if program is None or strategy is None or out is None:
        raise click.UsageError("Give all of --program, --strategy and --out, or none of the first two.")
    return psdesc.generate(program, strategy, out=out, force=force, **extras, **stated(settings))


@cli.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[PATH]...")
@program_options
@cluster_options
@click.option(
    "--checkpoint",
    type=PATH,
    metavar="DIR",
    help="A saved model that the job is to load.",
)
@data_options
@trainer_option
@click.option("--target", type=click.Choice(TARGETS), help="The Paddle release that is to run the job.")
@project_options
@reporting
def validate(
    paths: tuple[str, ...], checkpoint: str | None, project: str | None, jobs: tuple[str, ...], **options: Any
) -> Report:
    """Find what Paddle would crash on, hang on or train wrong with.

    Each PATH is a descriptor folder or a strategy YAML; descriptor files that are named together are one
    job. Without a PATH, the jobs of the project file are generated in memory and validated.

    \b
    Examples:
      psdesc validate descriptors/ --program model/ --servers 2 --trainers 4
      psdesc validate server.prototxt worker.prototxt --checkpoint output/20/
      psdesc validate descriptors/ --program model/ --slots click,C1,C2 --data part-0.txt
      psdesc validate configs/*.yaml
    """
    if not paths:
        run_reader = options.pop("run_reader")
        refuse_unused("without a PATH: the project file describes each job", **options)
        return psdesc.validate_project(project, jobs=jobs, checkpoint=checkpoint, run_reader=run_reader)
    refuse_unused("with a PATH", project=project, jobs=jobs)
    return psdesc.validate(paths, checkpoint=checkpoint, **options)


@cli.command()
@click.argument("old", required=False, type=PATH)
@click.argument("new", required=False, type=PATH)
@click.option(
    "--fail-on",
    type=click.Choice(get_args(FailOn)),
    default="any",
    show_default=True,
    help="The mildest grade of change that is an error.",
)
@click.option(
    "--old-servers", type=click.IntRange(1), metavar="N", help="Number of servers that saved the checkpoint."
)
@cluster_options
@click.option("--old-program", type=PATH, help="The program of OLD, if its folder holds no model.")
@click.option("--program", type=PATH, help="The program of NEW, to show changes at their source lines.")
@click.option("--against", metavar="GIT_REF", help="Compare the jobs with their baselines at this commit.")
@project_options
@reporting
def diff(
    old: str | None,
    new: str | None,
    fail_on: FailOn,
    against: str | None,
    project: str | None,
    jobs: tuple[str, ...],
    **options: Any,
) -> Report:
    """Say what a change will do, and whether checkpoints survive it.

    OLD and NEW are descriptor folders, files (text or binary), or checkpoints that record their job.
    Without them, each job of the project file is generated and compared with its baseline. Every change
    is graded: it breaks checkpoints, changes behaviour, or has no effect.

    \b
    Examples:
      psdesc diff
      psdesc diff --against origin/main --fail-on checkpoint --format markdown
      psdesc diff output/20/ baselines/ctr/
      psdesc diff deployed/ descriptors/ --old-servers 2 --servers 4
    """
    if old is None:
        refuse_unused("without OLD and NEW: the project file describes each job", **options)
        return psdesc.diff_project(project, jobs=jobs, fail_on=fail_on, against=against)
    if new is None:
        raise click.UsageError("Give both OLD and NEW, or neither. To pick a project's job, use --job.")
    refuse_unused("with OLD and NEW", against=against, project=project, jobs=jobs)
    return psdesc.diff(old, new, fail_on=fail_on, **options)


@cli.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
@click.option("--break-checkpoints", is_flag=True, help="Accept changes that break checkpoints, too.")
@click.option("--prune", is_flag=True, help="Remove the baselines that no job uses.")
@project_options
@reporting
def accept(
    names: tuple[str, ...], break_checkpoints: bool, prune: bool, project: str | None, jobs: tuple[str, ...]
) -> Report:
    """Make the current jobs, descriptors and model, the baselines.

    Generates each JOB, or all, and writes its baseline with the password redacted. Nothing is written if
    any of them has an error, or would break checkpoints without --break-checkpoints.

    \b
    Examples:
      psdesc accept
      psdesc accept criteo_async --break-checkpoints
      psdesc accept --prune
    """
    strict = click.get_current_context().params["strict"]
    return psdesc.accept(
        project, jobs=names + jobs, break_checkpoints=break_checkpoints, prune=prune, strict=strict
    )


_OF_ONE_JOB = (
    *("program", "loss", "slots", "servers", "trainers", "heter_trainers", "save", "load"),
    *("data", "parse_ins_id", "parse_content", "reader"),
)


@cli.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[DIR]")
@program_options
@cluster_options
@click.option(
    "--engine",
    type=click.Choice(get_args(Engine)),
    default="torch",
    show_default=True,
    help="psdesc's own servers, or real Paddle's.",
)
@device_option
@click.option("--no-validate", is_flag=True, help="Run even if validation would find an error.")
@data_options
@click.option("--seed", type=int, default=0, show_default=True, help="Of the samples and the start values.")
@click.option(
    "--steps",
    type=int,
    metavar="N",
    help=f"For each trainer. [default: {DEFAULT_STEPS} to {FULL_STEPS}, as the model needs]",
)
@click.option(
    "--batch-size",
    type=int,
    metavar="N",
    help=f"Samples to a step. [default: the job's, or {DEFAULT_BATCH_SIZE}]",
)
@timeout_option
@click.option("--save", type=PATH, metavar="DIR", help="Write a checkpoint, if the run passes.")
@click.option("--load", type=PATH, metavar="DIR", help="Start from a checkpoint, psdesc's or Paddle's.")
@click.option("--paddle-python", type=PATH, metavar="FILE", help="The interpreter that has Paddle.")
@click.option(
    "--allow-open-ports", is_flag=True, help="Run Paddle even where it gets no private network namespace."
)
@project_options
@reporting
def smoke(
    paths: tuple[str, ...], no_validate: bool, project: str | None, jobs: tuple[str, ...], **options: Any
) -> Report:
    """Train briefly on servers and trainers that are built from the descriptors, and judge the run.

    DIR is a descriptor folder. Without it, each job of the project file is generated and trained. Without a
    program, DIR's own Paddle model runs, or else a stand-in that is shaped from the descriptors. Under
    torchrun, each process plays one role.

    \b
    Examples:
      psdesc smoke
      psdesc smoke descriptors/ --program model/ --save checkpoint/
      psdesc smoke descriptors/ --program model/ --engine paddle
      torchrun --nproc-per-node 4 -m psdesc smoke descriptors/ --program model/
    """
    with progress_bar() as on_progress, psdesc.under_torchrun() as torchrun:
        options |= {"validate": not no_validate, "on_progress": on_progress}
        if paths:
            refuse_unused("with DIR", project=project, jobs=jobs)
            report = psdesc.smoke(paths, **options)
        else:
            refuse_unused("without DIR: it is set for each job", **{n: options.pop(n) for n in _OF_ONE_JOB})
            report = psdesc.smoke_project(project, jobs=jobs, **options)
    if torchrun and not torchrun.speaks_for(report):
        sys.exit(0)
    return report


@cli.command()
@click.argument("names", nargs=-1, metavar="[JOB]...")
@click.option("--no-smoke", is_flag=True, help="Stop after the diff.")
@click.option(
    "--engine", type=click.Choice(get_args(Engine)), help="What the smoke runs train on. [default: torch]"
)
@click.option("--device", type=click.Choice(get_args(Device)), help="Of the smoke runs. [default: auto]")
@click.option(
    "--fail-on",
    type=click.Choice(get_args(FailOn)),
    default="any",
    show_default=True,
    help="The mildest change since the baseline that is an error.",
)
@run_reader_option
@project_options
@reporting
def check(
    names: tuple[str, ...],
    jobs: tuple[str, ...],
    project: str | None,
    no_smoke: bool,
    fail_on: FailOn,
    run_reader: bool,
    **smoke: Any,
) -> Report:
    """Generate, validate, diff and smoke-train every job of the project. Never writes a baseline.

    \b
    Examples:
      psdesc check
      psdesc check criteo_async --no-smoke --format github
    """
    if no_smoke:
        refuse_unused("with --no-smoke", **smoke)
        return psdesc.check(project, jobs=names + jobs, fail_on=fail_on, smoke=False, run_reader=run_reader)
    with progress_bar() as on_progress:
        return psdesc.check(
            project,
            jobs=names + jobs,
            fail_on=fail_on,
            on_progress=on_progress,
            run_reader=run_reader,
            **stated(smoke),
        )


@cli.command()
@click.argument("name", required=False, metavar="[RULE | JOB | PATH]")
@program_options
@generator_options
@cluster_options
@click.option(
    "--keys",
    type=click.IntRange(0, MOST_KEYS),
    metavar="N",
    help="Distinct ids in each sparse table, for the memory figures. [default: its declared rows]",
)
@project_options
@reporting
def explain(
    name: str | None,
    program: str | None,
    strategy: str | None,
    keys: int | None,
    project: str | None,
    jobs: tuple[str, ...],
    **settings: Any,
) -> Report:
    """Show a job's effective configuration, or describe a rule.

    For each table: its parameters, the optimizer that is really applied, its memory, and whether each value
    was written, derived or a default. PATH is a descriptor folder or file.

    \b
    Examples:
      psdesc explain criteo_async --keys 500000000
      psdesc explain --program model/ --strategy config.yaml --servers 8
      psdesc explain rule-replaced
    """
    if program or strategy:
        refuse_unused("with --program", project=project, jobs=jobs)
        if not program or not strategy or name:
            raise click.UsageError("Give --program and --strategy together, and no job or rule with them.")
    else:
        refuse_unused("without --program and --strategy", **settings)
    from psdesc._cli.report.explanation import describe

    report = psdesc.explain(
        name, project=project, jobs=jobs, program=program, strategy=strategy, keys=keys, **settings
    )
    show(describe(report.details))
    return report


@cli.command()
@program_options
@click.option(
    "--strategy",
    type=PATH,
    metavar="FILE",
    help="The config that a PaddleRec model is built from. [default: its config.yaml]",
)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The folder to write.")
@click.option(
    "--paddle-python",
    metavar="PYTHON",
    help="The interpreter that has Paddle. [default: $PSDESC_PADDLE_PYTHON, or this one]",
)
@click.option(
    "-o",
    "--opt",
    "options",
    multiple=True,
    callback=pairs,
    metavar="KEY=VALUE",
    help="Override a key; repeatable.",
)
@reporting
def export(program: str | None, out: str, **options: Any) -> Report:
    """Save a PaddleRec model as a program, so that CI needs no Paddle.

    This runs the model's code. To save a program from your own script, call psdesc.export there.

    \b
    Examples:
      psdesc export --program models/rank/dnn --strategy models/rank/dnn/config.yaml --out programs/dnn
      psdesc export --program models/rank/dnn --out programs/dnn --paddle-python .venv-paddle/bin/python
    """
    if program is None:
        raise click.UsageError("Missing option '--program'.")
    return psdesc.export(program, out, **options)


@cli.command()
@device_option
@timeout_option
@reporting
def doctor(device: Device, timeout: float | None) -> Report:
    """Test this machine's devices and transports, without any descriptor of yours.

    It gathers sparse rows from two servers, and sums tensors across four ranks. If this passes and a smoke
    run fails, the machine is not to blame.

    \b
    Examples:
      psdesc doctor
      psdesc doctor --device cuda --format json
    """
    return psdesc.doctor(device=device, timeout=timeout)


@cli.command()
@click.argument("kind", type=click.Choice(get_args(FileKind)))
def schema(kind: FileKind) -> None:
    """Print the JSON Schema of the project file or of a strategy, for completion in editors.

    \b
    Examples:
      psdesc schema strategy > .psdesc/strategy.schema.json
    """
    write(json.dumps(psdesc.schema(kind), indent=1) + "\n")


cli.add_command(checkpoints.inspect)
cli.add_command(evaluate)
cli.add_command(checkpoints.migrate)
cli.add_command(checkpoints.record)
