"""The fused `rnn` operator behind `paddle.nn.LSTM`, `GRU` and `SimpleRNN`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._smoke.networks.node import Node, Step, kernel

Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]
"""From the projected input, the projected hidden state and the states, to the next states."""


def _lstm(x: Tensor, hidden: Tensor, states: list[Tensor]) -> list[Tensor]:
    enter, forget, candidate, leave = (x + hidden).chunk(4, -1)
    memory = forget.sigmoid() * states[1] + enter.sigmoid() * candidate.tanh()
    return [leave.sigmoid() * memory.tanh(), memory]


def _gru(x: Tensor, hidden: Tensor, states: list[Tensor]) -> list[Tensor]:
    reset, update, _ = (x + hidden).sigmoid().chunk(3, -1)
    candidate = (x.chunk(3, -1)[2] + reset * hidden.chunk(3, -1)[2]).tanh()
    return [torch.lerp(candidate, states[0], update)]


_CELLS: dict[str, Cell] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda x, hidden, states: [(x + hidden).tanh()],
    "RNN_RELU": lambda x, hidden, states: [(x + hidden).relu()],
}


def _unrolled(
    cell: Cell, x: Tensor, states: list[Tensor], weights: list[Tensor], live: Tensor | None, backwards: bool
) -> tuple[Tensor, list[Tensor]]:
    """One direction of one layer. Past a sequence's end the states stand still and the output is zero."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    projected = functional.linear(x, input_weight, input_bias).unbind()
    outputs = list(projected)
    for time in reversed(range(len(x))) if backwards else range(len(x)):
        following = cell(projected[time], functional.linear(states[0], hidden_weight, hidden_bias), states)
        if live is not None:
            following = [torch.where(live[time], *pair) for pair in zip(following, states, strict=True)]
        states = following
        outputs[time] = states[0]
    return torch.stack(outputs) if live is None else torch.stack(outputs) * live, states


@kernel("rnn")
def _rnn(node: Node) -> Step:
    cell, layers = _CELLS[node.op.attrs["mode"]], node.attr("num_layers", 1)
    directions, rate = 2 if node.attr("is_bidirec") else 1, node.attr("dropout_prob", 0.0)

    def rnn(
        x: Tensor,
        start: list[Tensor],
        weights: list[Tensor],
        lengths: Tensor | None,
        training: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, list[Tensor]]:
        """`x` is time-major. `weights` has two matrices per layer and direction, then as many biases."""
        live = (
            None
            if lengths is None
            else torch.arange(len(x), device=x.device).view(-1, 1, 1) < lengths.view(-1, 1)
        )
        biases, ends = weights[len(weights) // 2 :], []
        for layer in range(layers):
            if layer and rate and training:
                x = x * (torch.rand(x.shape, generator=generator) >= rate).to(x.device) / max(1 - rate, 1e-12)
            outputs = []
            for direction in range(directions):
                unit = layer * directions + direction
                own = weights[2 * unit : 2 * unit + 2] + biases[2 * unit : 2 * unit + 2]
                output, end = _unrolled(cell, x, [state[unit] for state in start], own, live, direction == 1)
                outputs.append(output)
                ends.append(end)
            x = torch.cat(outputs, -1)
        return x, [torch.stack(states) for states in zip(*ends, strict=True)]

    inputs = "Input", "PreState*", "WeightList*", "SequenceLength?"
    return node.call(rnn, *inputs, node.training, node.generator(), out="Out State*")
