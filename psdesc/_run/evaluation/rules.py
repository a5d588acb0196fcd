"""What running a saved model can find."""

from psdesc._core.findings import Rule

EVALUATION_INCOMPLETE = Rule(
    "evaluation-incomplete",
    "error",
    "A checkpoint lacks something that the model needs, so there are no figures.",
    "`save_persistables` writes only what servers hold: no geo table, no frozen parameter and no running "
    "statistics of a batch norm. `save_inference_model` writes those too.",
)
EVALUATION_NO_ROWS = Rule(
    "evaluation-no-rows",
    "error",
    "No id of the data has a row in a table.",
    "A missing row is pulled as zeros, so the figures are those of a model without that table. Usually the "
    "reader hashes ids in another way than it did in training, or the slots are in another order.",
)
EVALUATION_NOT_FINITE = Rule(
    "evaluation-not-finite",
    "error",
    "A saved model gives a loss or a prediction that is NaN or infinite.",
    "Either the checkpoint holds such values, which `psdesc inspect` counts, or an example lies outside "
    "what an operator takes.",
)
AUC_DROP = Rule(
    "evaluation-auc-drop",
    "error",
    "A checkpoint's AUC is further below another's than `--max-auc-drop` allows.",
    "Both were run on the same examples, each under its own job. Each label that both predict is compared.",
)
MIGRATION_MISMATCH = Rule(
    "migration-mismatch",
    "error",
    "On the migrated checkpoint, the new job does not predict what the old one did.",
    "Both jobs were run on the same examples, and no `--reset` accounts for the difference, so nothing is "
    "written. Check what `--same-order`, `--rename` and `--features` claim. `--reset predictions` accepts "
    "the difference.",
)
