"""What Paddle's servers make of the path and the mode of a load or a save."""

import re

REMOTE_PREFIXES = ("hdfs:", "afs:")
"""A path that starts so goes to the Hadoop client."""
BREAKS_A_COMMAND = re.compile(r"""[\s;&|<>()'"`]""")
"""A table's folder is listed by a shell command in which its path is not quoted."""
MATCHES_OTHERS = re.compile(r"[*?\[{]")
"""The same shell takes a path with one of these for a pattern."""

BASE_MODE = 2
PATCH_MODE = 5
"""Such a save is written in the background, in a number of parts of its own."""
