"""Answers by enumeration that share no code with the product."""

import numpy as np
from scipy import special, stats

SPREADS = (0, 30, 1e3, 1e5)


def exact_weights(values):
    """Rounded to multiples of 2^-20, so that sums of them are exact."""
    return np.round(np.asarray(values) * 2**20) / 2**20


def levels(rng, dimension, spread):
    """Three widely separated values plus noise: far from a point mass at any spread."""
    return exact_weights(spread * rng.integers(0, 3, dimension) / 2 + rng.normal(size=dimension))


def clusters(rng, tails, heads, spread):
    """Edges between two random groups of nodes are lowered by the spread."""
    side = rng.permutation(max(max(tails), max(heads)) + 1) % 2
    return exact_weights(rng.normal(size=len(tails)) - spread * (side[tails] != side[heads]))


def gibbs(members, log_weights):
    """(probabilities, marginals, second moments, log partition) over the rows of `members`."""
    energies = members @ log_weights
    q = special.softmax(energies)
    return q, q @ members, (members.T * q) @ members, special.logsumexp(energies)


def fit_p_value(members, probabilities, samples):
    """Chi-square p-value of `samples`, with rare members pooled. A non-member raises KeyError."""
    row = {member.astype(bool).tobytes(): index for index, member in enumerate(members)}
    drawn = [row[sample.astype(bool).tobytes()] for sample in samples]
    seen, due = np.bincount(drawn, minlength=len(members)), probabilities * len(samples)
    rare = due < 5
    seen, due = [*seen[~rare], seen[rare].sum()], [*due[~rare], due[rare].sum()]
    if due[-1] < 5:
        if stats.poisson.sf(seen[-1] - 1, due[-1]) < 1e-6:
            return 0.0
        seen, due = [seen[0] + seen[-1], *seen[1:-1]], [due[0] + due[-1], *due[1:-1]]
    return 1.0 if len(due) < 2 else stats.chisquare(seen, due).pvalue


def assert_law_matches(decision_set, members, log_weights, draws=4000, seed=0):
    """The oracle, moments, partition function and draws all agree with the list `members`."""
    q, marginals, second, log_partition = gibbs(members, log_weights)
    law = decision_set.gibbs(log_weights)
    np.testing.assert_allclose(law.marginals(), marginals, rtol=0, atol=1e-9)
    np.testing.assert_allclose(law.second_moment(), second, rtol=0, atol=1e-9)
    np.testing.assert_allclose(law.log_partition, log_partition, rtol=1e-12, atol=1e-9)
    best = decision_set.minimize(-log_weights)
    assert (members == best).all(axis=1).any()
    np.testing.assert_allclose(best @ log_weights, (members @ log_weights).max(), rtol=1e-12)
    many = decision_set.gibbs(np.tile(log_weights, (draws, 1)))
    assert fit_p_value(members, q, many.sample(np.random.default_rng(seed))) > 1e-4
