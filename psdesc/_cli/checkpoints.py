"""The commands that read a whole checkpoint."""

from typing import Any, get_args

import click

import psdesc
from psdesc._checkpoint import Layout
from psdesc._cli.options import PATH, program_options, refuse_unused, scheduler_option, whole_data_options
from psdesc._cli.output import progress_bar, reporting
from psdesc._core.findings import Report


def _pairs(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        name, _, given = value.partition("=")
        if not name or not given:
            raise click.BadParameter(f"write it as {option.metavar}.")
        if pairs.setdefault(name, given) != given:
            raise click.BadParameter(f"`{name}` is given twice.")
    return pairs


@click.command()
@click.argument("checkpoint", type=PATH)
@click.option(
    "--descriptors", type=PATH, metavar="DIR", help="Of the job that saved it. [default: its record]"
)
@click.option("--table", metavar="NAME|ID", help="Only this table.")
@click.option("--key", "keys", type=int, multiple=True, metavar="KEY", help="Show this row; repeatable.")
@click.option(
    "--export",
    type=PATH,
    metavar="FILE",
    help="Write keys and vectors: .parquet, .npz, .npy, .txt or .txt.gz.",
)
@scheduler_option
@reporting
def inspect(checkpoint: str, **options: Any) -> Report:
    """Show what a checkpoint holds, look up keys, or export a table's vectors.

    CHECKPOINT is a folder, a Hadoop path or a URL, as save_persistables or save_inference_model wrote it.
    Of the root of PaddleRec's online trainer, it lists the saves, or exports the last base with its deltas.

    \b
    Examples:
      psdesc inspect output/20 --format html > checkpoint.html
      psdesc inspect output/20 --table 0 --key 1042
      psdesc inspect output/ --table item --export item.parquet
    """
    with progress_bar() as on_progress:
        return psdesc.inspect(checkpoint, on_progress=on_progress, **options)


@click.command()
@click.argument("checkpoint", required=False, type=PATH)
@click.option("--from", "old", type=PATH, metavar="OLD", help="The job that saved it. [default: its record]")
@click.option("--to", "new", type=PATH, metavar="NEW", help="The job that is to load it.")
@click.option("--job", metavar="NAME", help="In place of --to: this job of the project, as it is now.")
@click.option(
    "--project", type=PATH, metavar="FILE", help="The project file of --job. [default: psdesc.yaml]"
)
@click.option(
    "--against", metavar="GIT_REF", help="In place of --from: the baseline of --job at this commit."
)
@click.option("--out", type=PATH, metavar="DIR", help="The new folder to write.")
@click.option("--old-program", type=PATH, help="The program of OLD, if it holds none.")
@click.option("--program", type=PATH, help="The program of NEW, if it holds none.")
@click.option(
    "--rename",
    multiple=True,
    callback=_pairs,
    metavar="OLD=NEW",
    help="A table, parameter or slot that has a new name; repeatable.",
)
@click.option(
    "--reset", multiple=True, metavar="NAME", help="What may be lost: a name, pattern or slice; repeatable."
)
@click.option(
    "--features",
    multiple=True,
    callback=_pairs,
    metavar="FEED=COLUMNS",
    help="The old column that each column of a feed holds, as in dense=0,new,1-3; repeatable.",
)
@click.option(
    "--same-order",
    is_flag=True,
    help="Vouch that dense weights keep their positions where that cannot be shown.",
)
@click.option(
    "--vectors",
    multiple=True,
    callback=_pairs,
    metavar="TABLE=FILE",
    help="Fill an embedding with pretrained vectors; repeatable.",
)
@click.option("--layout", type=click.Choice(get_args(Layout)), help="To write. [default: the checkpoint's]")
@click.option("--servers", type=click.IntRange(1), metavar="N", help="Of NEW, if its files do not say.")
@click.option("--validate/--no-validate", default=True, help="Refuse a NEW job that has errors.")
@whole_data_options
@click.option("--dry-run", is_flag=True, help="Print the plan, and write nothing.")
@scheduler_option
@reporting
def migrate(
    checkpoint: str | None, job: str | None, project: str | None, against: str | None, **options: Any
) -> Report:
    """Rewrite a checkpoint so that a changed job loads it and predicts what the old one did.

    What would be lost is refused by name, unless --reset names it. After a kill, the same command resumes.
    Before the output appears, both jobs are run and compared: on made-up examples, or on --data, which has
    the slots of NEW. With --vectors alone, CHECKPOINT may be left out. The root of PaddleRec's online trainer
    gives a new root, from which it resumes.

    \b
    Examples:
      psdesc migrate output/20 --to descriptors/ --out migrated/
      psdesc migrate output/20 --job ads --out migrated/
      psdesc migrate output/20 --from deployed/ --to descriptors/ --old-program old/ --program new/ --dry-run
      psdesc migrate --to descriptors/ --program new/ --vectors item=item.parquet --out start/
    """
    if options["out"] is None and not options["dry_run"]:
        raise click.UsageError("Missing option '--out'.")
    if job is None:
        refuse_unused("without --job", project=project, against=against)
        if options["new"] is None:
            raise click.UsageError("Missing option '--to' or '--job'.")
    else:
        from psdesc._project.diff import job_to_migrate

        refuse_unused("with --job", to=options["new"])
        if against is not None:
            refuse_unused("with --against", **{"from": options["old"]})
        at_commit, options["new"] = job_to_migrate(project, job, against)
        options["old"] = at_commit or options["old"]
    with progress_bar() as on_progress:
        return psdesc.migrate(checkpoint, on_progress=on_progress, **options)


@click.command()
@click.argument("checkpoint", type=PATH)
@click.option("--descriptors", required=True, type=PATH, metavar="DIR", help="Of the job that saved it.")
@program_options
@click.option("--save-mode", type=click.IntRange(0, 5), metavar="N", help="Paddle's. [default: not stated]")
@reporting
def record(checkpoint: str, **options: Any) -> Report:
    """Add to an older checkpoint a record of the job that saved it, once the files are seen to fit.

    With a record, inspect, evaluate, migrate and diff need only the checkpoint, and attach can tell whether
    a job loads it whole. Files cannot show the order of a model's inputs, so give the very job that saved it.

    \b
    Examples:
      psdesc record output/20 --descriptors deployed/
      psdesc record output/20 --descriptors deployed/ --program model/ --save-mode 0
    """
    return psdesc.record(checkpoint, **options)
