"""A program, made runnable in torch."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from psdesc._program.model import Program

if TYPE_CHECKING:
    from psdesc._smoke.networks.base import BaseNetwork


def build_network(
    program: Program, served: Collection[str], *, skip_ops: Sequence[str] = (), watch: Collection[str] = ()
) -> "BaseNetwork":
    """The rows of the `served` tables come through `fetch_rows`; other embeddings are ordinary values.

    `skip_ops` is the TrainerDesc's. The variables in `watch` are computed too, and are in the network's
    `watched` after each call of `losses`. Raises `InputError` if `skip_ops` removes an op that a loss needs,
    and `CannotRunError` for an op that psdesc does not have.
    """
    # Imported here so that `rules` can be read without torch.
    if program.module is not None:
        from psdesc._smoke.networks.module_network import ModuleNetwork

        return ModuleNetwork(program, served, skip_ops, watch)
    from psdesc._smoke.networks.op_network import OpNetwork

    return OpNetwork(program, served, skip_ops, watch)
