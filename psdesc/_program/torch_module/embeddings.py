"""`F.embedding` and `F.embedding_bag`, on rows that come from elsewhere than the weight."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PARAMETERS = {f: inspect.signature(f).parameters for f in (functional.embedding, functional.embedding_bag)}
EMBEDDINGS = frozenset(_PARAMETERS)


class EmbeddingCall:
    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.options = dict(zip(_PARAMETERS[function], args, strict=False), **kwargs)
        self.is_bag = function is functional.embedding_bag
        self.ids: Tensor = self.options["input"]
        self.weight: Tensor = self.options["weight"]
        self.offsets: Tensor | None = self.options.get("offsets")
        self.sample_weights: Tensor | None = self.options.get("per_sample_weights")
        self.mode: str = self.options.get("mode", "mean")
        padding = self.options.get("padding_idx")
        self.padding: int | None = None if padding is None else padding % self.weight.shape[0]

    def flat_ids(self) -> Tensor:
        if not isinstance(self.ids, Tensor) or self.ids.dtype not in (torch.int64, torch.int32):
            given = getattr(self.ids, "dtype", type(self.ids).__name__)
            raise TypeError(f"an embedding takes a tensor of int64 or int32 ids, not {given}")
        return self.ids.reshape(-1).long()

    def result(self, rows: Tensor) -> Tensor:
        """`rows` has one row for each id."""
        ids, rows = self.ids, rows.to(self.weight.dtype)
        if not self.is_bag:
            if self.padding is not None:
                rows = rows.masked_fill((ids == self.padding).reshape(-1, 1), 0)
            else:
                # The module may write into the result.
                rows = rows.clone()
            return rows.view(*ids.shape, rows.shape[1])
        positions = torch.arange(len(rows), dtype=ids.dtype, device=rows.device).view(ids.shape)
        spare = None
        if self.padding is not None:
            # A mean leaves padding out of its count, so torch has to know where it is.
            spare = len(rows)
            positions, rows = (
                positions.masked_fill(ids == self.padding, spare),
                functional.pad(rows, (0, 0, 0, 1)),
            )
        return functional.embedding_bag(
            positions,
            rows,
            self.offsets,
            mode=self.mode,
            per_sample_weights=self.sample_weights,
            include_last_offset=self.options.get("include_last_offset", False),
            padding_idx=spare,
        )
