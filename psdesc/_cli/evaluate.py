"""The command that runs a saved model."""

from typing import Any

import click

import psdesc
from psdesc._cli.options import PATH, device_option, program_options, scheduler_option, whole_data_options
from psdesc._cli.output import progress_bar, reporting
from psdesc._core.findings import Report


@click.command()
@click.argument("checkpoint", type=PATH)
@whole_data_options
@click.option(
    "--descriptors", type=PATH, metavar="DIR", help="Of the job that saved it. [default: its record]"
)
@program_options
@click.option("--out", type=PATH, metavar="FILE", help="Write each example's predictions: .txt or .parquet.")
@click.option("--against", type=PATH, metavar="CHECKPOINT", help="Another one, to run on the same examples.")
@click.option("--against-descriptors", type=PATH, metavar="DIR", help="Its job's, if no record says.")
@click.option("--against-program", type=PATH, help="Its job's, if that is another.")
@click.option("--max-auc-drop", type=float, metavar="X", help="Fail if an AUC is more than X below its.")
@click.option(
    "--batch-size", type=int, metavar="N", help="Examples to a batch. [default: what suits the model]"
)
@device_option
@scheduler_option
@reporting
def evaluate(checkpoint: str, **options: Any) -> Report:
    """Run a saved model on your data, with no cluster: its loss, its AUC and each example's prediction.

    CHECKPOINT is a folder, a Hadoop path or a URL, as save_persistables or save_inference_model wrote it.
    The root of PaddleRec's online trainer stands for its last checkpoint.

    \b
    Examples:
      psdesc evaluate output/20 --descriptors deployed/ --program model/ --data test/ --out predictions.txt
      psdesc evaluate output/21 --data test/ --against output/20 --max-auc-drop 0.002
    """
    if options["data"] is None:
        raise click.UsageError("Missing option '--data'.")
    with progress_bar() as on_progress:
        return psdesc.evaluate(checkpoint, on_progress=on_progress, **options)
