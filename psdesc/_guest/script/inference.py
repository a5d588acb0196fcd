"""Whether a script that infers after a load uses the dense weights that it loaded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from psdesc._guest import live
from psdesc._guest.script.journal import here, record
from psdesc._guest.script.learning import dense_names, local_values
from psdesc._guest.tables import DenseTableClient

if TYPE_CHECKING:
    from psdesc._guest.tables import Array


class InferenceWatch:
    """A load goes to the servers, and a trainer computes with its own copy of the dense tables."""

    def __init__(self) -> None:
        self._before_the_load: dict[int, tuple[list[str], Any, Array]] = {}
        """For each dense table: its variables, their scope, and their values."""
        self._lines: set[object] = set()

    def before_a_load(self, runtime: Any) -> None:
        if runtime._send_ctx is None:
            return
        self._lines.clear()
        for (main, _), scope in zip(live.fleet_programs(runtime), runtime.scopes):
            for table_id, names in dense_names(runtime, main).items():
                self._before_the_load[table_id] = (names, scope, local_values(scope, names))

    def after_inference(self, runtime: Any, program: Any) -> None:
        if runtime._send_ctx is None or here() in self._lines or not hasattr(program, "global_block"):
            return
        self._lines.add(here())
        read = {name for op in program.global_block().ops for name in op.input_arg_names}
        stale = [
            table_id
            for table_id, (names, scope, before) in self._before_the_load.items()
            if read.intersection(names)
            and (local_values(scope, names) == before).all()
            and (DenseTableClient(runtime._worker, table_id, len(before)).read() != before).any()
        ]
        record("inference", at=here(), stale=stale)
