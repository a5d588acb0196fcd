"""Findings about a job that one of PaddleRec's trainers launches."""

from psdesc._core.findings import Rule

TRAINER_DROPS = Rule(
    "paddlerec-drops",
    "warning",
    "PaddleRec's batch and gpubox trainers drop `table_parameters` as they load the config.",
    "Only the online trainer passes that section to Paddle. Name the job's trainer with "
    "`--paddlerec-trainer`, and the descriptors are the ones that run.",
)
TRAINER_NEEDS = Rule(
    "paddlerec-needs",
    "error",
    "The config or the model lacks something that PaddleRec's trainer reads.",
    "The trainer raises, in some cases only after its first epoch, or it trains on nothing.",
)
