"""Bounds on input, well above real use, so that a wrong file is refused quickly."""

MIB = 2**20

YAML_BYTES = 16 * MIB
DESCRIPTOR_BYTES = 64 * MIB
PROGRAM_BYTES = 512 * MIB
NESTING = 64
YAML_VALUES = 250_000
"""Counted after aliases are expanded."""
YAML_VALUE_CHARACTERS = 100
"""A long text counts as one more value for each so many characters."""
UNKNOWN_FIELDS = 50_000
TABLES = 10_000
CLUSTER_ROLES = 100_000
"""Of each kind: servers, trainers, heter trainers."""
MOST_KEYS = 2**64
