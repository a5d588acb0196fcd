"""Findings about a PyTorch model."""

from psdesc._base.findings import Rule

MODEL_ERROR = Rule(
    "torch-model-error",
    "error",
    "A PyTorch model raises an exception, or is not of the form that psdesc reads.",
    "`build()` returns a module and a tuple of example inputs, and the module returns the loss. psdesc runs "
    "the module once on those inputs, in training mode.",
)
OPTION_LOST = Rule(
    "torch-option-lost",
    "warning",
    "An option of a sparse embedding has no counterpart on the servers.",
    "Servers own a sparse table's rows and apply the plain gradient, so `max_norm` and `scale_grad_by_freq` "
    "do nothing. A rule's `weight_bounds` clips each value.",
)
PARAMETER_UNUSED = Rule(
    "torch-parameter-unused",
    "note",
    "A trainable parameter gets no gradient from the loss, so no table holds it.",
    "psdesc sees the path that the example inputs take. If other inputs would use the parameter, give an "
    "example that does. If it is meant to stay as it is, freeze it with `requires_grad_(False)`.",
)
FEED_RENAMED = Rule(
    "torch-feed-renamed",
    "note",
    "A PyTorch model's input has another name in the descriptors.",
    "PSLib and gpubox read a slot's name as its number, and PSLib reads the label from `click`, as int64. An "
    "argument cannot be named by a number, so slots are numbered from 1, in the order of the inputs.",
)
