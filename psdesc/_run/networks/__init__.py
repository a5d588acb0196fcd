"""A program, made runnable in torch."""

from collections.abc import Collection, Mapping, Sequence

from psdesc._model.model import Program
from psdesc._run.networks.module_network import ModuleNetwork
from psdesc._run.networks.network import TorchNetwork
from psdesc._run.networks.op_network import OpNetwork


def build_network(
    program: Program,
    served: Mapping[str, str],
    *,
    skip_ops: Sequence[str] = (),
    watch: Collection[str] = (),
    training: bool = True,
) -> TorchNetwork:
    """The rows of the `served` tables come through `fetch_rows`; other embeddings are ordinary values.

    `served` gives each table's bundle, whose lookups may share a request. `skip_ops` is the TrainerDesc's.
    The variables in `watch` are computed too, and are in the network's `watched` after each call of `losses`.
    Without `training`, dropout is off and a batch norm uses its running statistics.
    Raises `InputError` if `skip_ops` removes an op that a loss needs, and `CannotRunError` for an op that
    psdesc does not have.
    """
    return (OpNetwork if program.module is None else ModuleNetwork)(
        program, served, skip_ops, watch, training
    )
