"""The ids of the rules that psdesc has raised in this process. Paddle's interpreter imports this too."""

import sys

from psdesc import Finding

RAISED = set()


def record_findings():
    """Those that psdesc makes in this process, or hears of from its roles. A test's own do not count."""
    construct = Finding.__init__

    def recording(self, **fields):
        construct(self, **fields)
        if sys._getframe(1).f_globals["__name__"].startswith("psdesc."):
            RAISED.add(self.rule)

    Finding.__init__ = recording
