"""What `migrate` refuses, and what it cannot vouch for."""

from psdesc._core.findings import Rule

MIGRATION_LOSES = Rule(
    "migration-loses",
    "error",
    "The new job has no place for something that the old one learned.",
    "Nothing is written. If it only has another name, give `--rename OLD=NEW`. To give it up, name it with "
    "`--reset`, and this becomes a warning.",
)
MIGRATION_DIFFERS = Rule(
    "migration-differs",
    "error",
    "The new model cannot predict what the old one did, whatever its weights.",
    "An op has changed, or a new input is added to the old ones with no weight in between. `--reset "
    "predictions` carries the weights over all the same, and this becomes a warning.",
)
MIGRATION_UNSURE = Rule(
    "migration-unsure",
    "warning",
    "The new job may not predict what the old one did, for a reason outside the checkpoint.",
    "Manifests from an earlier release show the order of a layer's inputs, and not the whole model. Paddle "
    "loads no geo table and no parameter that is not trained.",
)
