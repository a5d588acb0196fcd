"""A model for descriptors that come without one: a logistic regression over all of their tables."""

from psdesc._descriptors.job import Descriptors
from psdesc._program.model import Model
from psdesc._smoke.stand_in.regression import regression_over
from psdesc._smoke.stand_in.wanted import wanted_by


def stand_in_model(descriptors: Descriptors) -> Model:
    """It has the tables' ids, widths and sizes, and whatever names the descriptors give."""
    programs = tuple(regression_over(wanted) for wanted in wanted_by(descriptors))
    slots = dict.fromkeys(var.name for program in programs for var in program.feeds)
    return Model(programs=programs, slots=tuple(slots))
