"""Findings about what lies behind a failed launch."""

from psdesc._core.findings import Rule

ROLE = Rule(
    "launch-role",
    "error",
    "The script, or its wrapper, overrides the role that the launcher gave it.",
    "`fleetrun` tells each process its role and the cluster in environment variables. A script that sets "
    "them itself, or writes them into a role maker, leaves the job without a server or without a trainer.",
)
