"""pyarrow, imported in one place: a release that does not suit the installed numpy fails only here."""

from psdesc._core.errors import cannot_run

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ImportError as error:
    raise cannot_run(
        f"Checkpoints are read with pyarrow, which does not import: {error}.",
        fix="Beside Paddle 2.6 or numpy 1, run `pip install 'pyarrow<23'`.",
    ) from None

__all__ = ["pa", "pc"]
