"""What the two jobs do not show about where weights belong."""

from psdesc._core.findings import Rule

MIGRATION_UNPROVEN = Rule(
    "migration-unproven",
    "error",
    "Nothing shows where some weights belong in the new job.",
    "A weight at the wrong position loads without an error and ruins the model. Give both programs, or say "
    "where it belongs with `--rename`. `--same-order` vouches that positions stay, and this becomes a "
    "warning.",
)
MIGRATION_ASSUMES = Rule(
    "migration-assumes",
    "warning",
    "A feed has more columns than it had, and the new ones are taken to be the last.",
    "Only the reader knows which feature a column holds. `--features dense=0,new,1-3` gives the old column "
    "for each new one.",
)
