"""Keys of rows: a tensor [n, 2] of an id and its table's id. An id is a uint64, held in an int64.

They stay on the CPU. A call of numpy costs a fraction of one of torch, which counts where they are few.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from psdesc._run.networks.start_values import GOLDEN

ID, TABLE = 0, 1


def keys_of(ids: Mapping[int, Tensor]) -> Tensor:
    """From the ids of each table, in that order."""
    tables = torch.tensor(list(ids)).repeat_interleave(torch.tensor([len(own) for own in ids.values()]))
    return torch.stack([torch.cat(list(ids.values())), tables], dim=1)


def hashes(keys: Tensor) -> Tensor:
    """One number a key, to sort by. Two keys of different tables share one by a chance of 2^-64."""
    own = keys.numpy()
    return torch.from_numpy(own[:, ID] + own[:, TABLE] * GOLDEN)


def from_hashes(hashed: Tensor, tables: Tensor) -> Tensor:
    return torch.stack([hashed.sub(tables, alpha=GOLDEN), tables], dim=1)


def distinct(ids: Tensor, tables: Tensor) -> tuple[Tensor, Tensor]:
    """The keys, and where each id lies among them."""
    hashed, positions = ids.add(tables, alpha=GOLDEN).unique(return_inverse=True)
    return from_hashes(hashed, torch.empty_like(hashed).scatter_(0, positions, tables)), positions


def by_table(keys: Tensor, table_ids: Iterable[int]) -> dict[int, Tensor]:
    """The positions of each table's keys."""
    wanted, (tables, order) = list(table_ids), keys[:, TABLE].sort(stable=True)
    ends = (
        torch.searchsorted(tables.contiguous(), torch.tensor(wanted), right=side) for side in (False, True)
    )
    spans = zip(wanted, *(each.tolist() for each in ends), strict=True)
    return {table_id: order[start:stop] for table_id, start, stop in spans}


def id_mod(keys: Tensor, divisor: int) -> Tensor:
    """The remainder of the unsigned ids."""
    return torch.from_numpy((keys.numpy()[:, ID].view(np.uint64) % np.uint64(divisor)).view(np.int64))
