"""PyTorch layers for what a parameter server does beyond gradients: click counts and running sums.

They behave as Paddle's operators do, also in what they send back as a "gradient", which is how the counts and
sums reach the servers. A torch optimizer must therefore not train them. Importing this module needs torch.
"""

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from psdesc._core.schema.printer import float32
from psdesc._model import statistics_ops

__all__ = ["CVM", "DataNorm"]


# The wrappers make each layer a single call for whoever traces the module.
@wrap_torch_function(lambda rows, show_click, use_cvm: (rows,))
def _continuous_value_model(rows: Tensor, show_click: Tensor, use_cvm: bool) -> Tensor:
    flat = rows.reshape(-1, rows.shape[-1])
    each = show_click.repeat_interleave(len(flat) // max(1, len(show_click)), 0)
    result = statistics_ops.cvm(flat, each, use_cvm)
    return result.view(*rows.shape[:-1], result.shape[1])


@wrap_torch_function(lambda x, *_: (x,))
def _normalize_by_sums(
    x: Tensor, size: Tensor, total: Tensor, squares: Tensor, epsilon: float, summary_decay_rate: float
) -> Tensor:
    return statistics_ops.data_norm(x, size, total, squares, epsilon=epsilon)


class CVM(torch.nn.Module):
    """Paddle's `continuous_value_model`, for the rows of a table whose first two columns are show and click.

    With `use_cvm` they become `log(show + 1)` and `log(click + 1) - log(show + 1)`; else they are dropped.
    """

    def __init__(self, *, use_cvm: bool = True) -> None:
        super().__init__()
        self.use_cvm = use_cvm

    def forward(self, rows: Tensor, click: Tensor, show: Tensor | None = None) -> Tensor:
        """`rows` is [batch, ..., width]. `click` and `show` have a number per sample; no `show` is 1."""
        click = click.reshape(-1, 1).to(rows.dtype)
        show = torch.ones_like(click) if show is None else show.reshape(-1, 1).to(rows.dtype)
        if rows.dim() < 2 or not len(rows) == len(click) == len(show):
            raise ValueError(
                f"CVM needs one click and one show per sample, but rows of shape {list(rows.shape)} came "
                f"with {len(click)} clicks and {len(show)} shows"
            )
        result: Tensor = _continuous_value_model(rows, torch.cat([show, click], 1), self.use_cvm)
        return result

    def extra_repr(self) -> str:
        return f"use_cvm={self.use_cvm}"


class DataNorm(torch.nn.Module):
    """Paddle's `data_norm`: normalizes [batch, num_features] by sums that a table of their own gathers."""

    def __init__(
        self, num_features: int, *, epsilon: float = 1e-5, summary_decay_rate: float = 0.9999999
    ) -> None:
        super().__init__()
        self.epsilon, self.summary_decay_rate = float(epsilon), float(summary_decay_rate)
        self.batch_size = torch.nn.Parameter(torch.empty(num_features).fill_(1e4))
        self.batch_sum = torch.nn.Parameter(torch.zeros(num_features))
        self.batch_square_sum = torch.nn.Parameter(torch.empty(num_features).fill_(1e4))

    def forward(self, x: Tensor) -> Tensor:
        sums = self.batch_size, self.batch_sum, self.batch_square_sum
        # Paddle keeps the rate as a float32, and descriptors spell that value out.
        result: Tensor = _normalize_by_sums(x, *sums, self.epsilon, float32(self.summary_decay_rate))
        return result

    def extra_repr(self) -> str:
        return f"{len(self.batch_size)}, epsilon={self.epsilon}, summary_decay_rate={self.summary_decay_rate}"
