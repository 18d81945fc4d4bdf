"""Exponential weights, always in the log domain."""

import math

import numpy as np

from polyhedge import Capability, DecisionSet, Floats, GibbsLaw, Setting, Turn
from polyhedge.arrays import Ints, kernel


@kernel
def _softmax(values: Floats, factor: float) -> Floats:
    weights = np.empty(values.shape)
    for run in range(len(values)):
        row, out = values[run], weights[run]
        highest = -math.inf
        for index in range(len(row)):
            highest = max(highest, factor * row[index])
        total = 0.0
        for index in range(len(row)):
            out[index] = math.exp(factor * row[index] - highest)
            total += out[index]
        for index in range(len(row)):
            out[index] /= total
    return weights


def softmax(log_weights: Floats) -> Floats:
    """exp(log_weights), (runs, n), with each row normalised. No spread overflows it."""
    return _softmax(np.ascontiguousarray(log_weights, dtype=np.float64), 1.0)


@kernel
def draw_arms(
    losses: Floats, rate: float, share: float, uniforms: Floats
) -> tuple[Floats, Floats, Ints, Floats]:
    """Draw an arm per run from p = (1 - share) softmax(-rate · losses) + share / N.

    Returns the one-hot actions, p, the arms drawn and their probabilities.
    """
    runs, count = losses.shape
    probabilities = _softmax(losses, -rate)
    actions, arms, chances = np.zeros((runs, count)), np.zeros(runs, np.int64), np.empty(runs)
    for run in range(runs):
        row = probabilities[run]
        for arm in range(count):
            row[arm] = (1.0 - share) * row[arm] + share / count
        left = uniforms[run, 0]
        for arm in range(count):
            if row[arm] > 0:
                arms[run] = arm
                left -= row[arm]
                if left < 0:
                    break
        actions[run, arms[run]] = 1.0
        chances[run] = row[arms[run]]
    return actions, probabilities, arms, chances


def draw_members(law: GibbsLaw, turn: Turn) -> Floats:
    """One member per run from `law`, on the turn's own random numbers."""
    return law.draw(turn.draws.uniform(law.uniforms_needed))


def penalty(decision_set: DecisionSet) -> float:
    """ln N, or its stand-in under a prior. At least ln 2, so that one member still has a rate."""
    return max(decision_set.prior_penalty, math.log(2))


def wanted_marginals(law: GibbsLaw, setting: Setting, turn: Turn) -> Floats | None:
    """The law's marginals if they are asked for and known, or cheap because one item is played."""
    members = setting.decision_set
    wanted = turn.wants_marginals or members.max_size == 1
    return law.marginals() if wanted and members.has(Capability.GIBBS_MARGINALS) else None
