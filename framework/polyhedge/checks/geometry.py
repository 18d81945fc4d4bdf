"""Checks of a set's exploration distributions and its convex hull."""

from contextlib import suppress

import numpy as np

from polyhedge.arrays import Floats
from polyhedge.checks.expect import (
    CannotRunError,
    Check,
    expect,
    expect_array,
    expect_close,
    expect_frequencies,
    noted,
    untouched,
)
from polyhedge.checks.members import SetSubject, claims
from polyhedge.errors import UnsupportedError
from polyhedge.sets.capability import Capability
from polyhedge.sets.exploration import Exploration
from polyhedge.sets.exploration.build import EXPLORATIONS
from polyhedge.sets.hull import Entropy, Polynomial, Potential, Projection

_DRAWS = 2_000


def exploration(subject: SetSubject) -> str | None:
    """Each μ draws members as its matrix says, spans the set, and has the stated λ_min and G."""
    offered = [subject.component.exploration()]
    for name in EXPLORATIONS:
        with suppress(UnsupportedError):
            offered.append(subject.component.exploration(name))
    for each in dict.fromkeys(offered):
        with noted(f"in {each.name} exploration"):
            _expect_exploration(subject, each)
    return subject.reference


def _expect_exploration(subject: SetSubject, found: Exploration) -> None:
    members, moment = subject.members, found.second_moment
    expect_array(moment, (members.shape[1],) * 2, "second_moment")
    if found.name == "uniform":
        expect_close(moment, members.T @ members / len(members), 1e-9, "the second moment")
    drawn = found.draw(np.random.default_rng(0).random((_DRAWS, found.uniforms_needed)))
    subject.find(drawn, "draw")
    expect_frequencies(drawn.T @ drawn, _DRAWS, moment, "a pair's frequency")
    rank = int(np.linalg.matrix_rank(members))
    if not rank:
        return
    values, vectors = np.linalg.eigh(moment)
    values, vectors = values[-rank:], vectors[:, -rank:]
    expect(values[0] > 1e-13, f"μ does not span the set, whose rank is {rank}")
    expect_close(found.lambda_min, values[0], 1e-6 * values[0] + 1e-13, "λ_min")
    leverage = ((members @ vectors) ** 2 / values).sum(axis=1).max()
    fault = f"max_leverage is {found.max_leverage:.9g}, but a member has {leverage:.9g}"
    expect(found.max_leverage >= leverage * (1 - 1e-6), fault)


def _potentials(subject: SetSubject) -> list[Potential]:
    taken = [p for p in (Entropy(), Polynomial()) if not subject.component.hull.refuses(p)]
    if not taken:
        raise CannotRunError("its hull refuses both built-in potentials")
    return list(taken)


def projection(subject: SetSubject) -> str | None:
    """Projections, cold, warm and by steps, lie in the hull, and no member improves on them."""
    hull, rng = subject.component.hull, np.random.default_rng(0)
    for potential in _potentials(subject):
        for spread in (1.0, 30.0, 1e3):
            dual, change = rng.normal(size=(2, 2, subject.component.dimension))
            dual *= spread
            where = f"for the potential {potential} and duals of about ±{spread:g}"
            with noted(where), untouched("the hull", dual=dual, change=change):
                found = hull.project(potential, dual)
                _expect_projection(subject, potential, dual, found)
                warm = hull.project(potential, dual + change, found.warm)
                _expect_projection(subject, potential, dual + change, warm)
                target = found.dual + change
                _expect_projection(subject, potential, target, hull.step(potential, found, change))
    return subject.reference


def _expect_projection(
    subject: SetSubject, potential: Potential, dual: Floats, found: Projection
) -> None:
    """A decomposition proves that the point is feasible, and the gradient that it is optimal."""
    members, used = subject.members, subject.members.any(axis=0)
    expect_array(found.point, dual.shape, "the projection's point")
    expect_array(found.dual, dual.shape, "the projection's dual")
    for point, gradient, target, warm in zip(
        found.point, found.dual, dual, found.warm, strict=True
    ):
        mixture = subject.component.hull.decompose(point, warm)
        subject.find(mixture.members, "decompose")
        expect((mixture.weights >= 0).all(), "decompose gave a negative weight")
        expect_close(mixture.weights.sum(), 1.0, 1e-7, "the sum of a decomposition's weights")
        expect_close(mixture.marginals(), point, 1e-6, "the mean of a decomposition")
        primal = [potential.primal(value) for value in gradient[used]]
        expect_close(primal, point[used], 1e-6, "ψ of the projection's dual")
        pull = np.where(used, target - gradient, 0.0)
        gain = ((members - point) @ pull).max()
        fault = f"the projection is not the nearest point: moving to a member gains {gain:.3g}"
        expect(gain <= 1e-6 * (1 + np.abs(pull).sum()), fault)


def hull_draws(subject: SetSubject) -> str | None:
    """Members drawn for a point of the hull have that point as their mean."""
    hull, rng, number = subject.component.hull, np.random.default_rng(0), _DRAWS // 2
    found = hull.project(_potentials(subject)[0], rng.normal(size=(1, subject.component.dimension)))
    points, warm = np.repeat(found.point, number, axis=0), np.repeat(found.warm, number, axis=0)
    uniforms = rng.random((number, hull.uniforms_needed))
    with untouched("the hull's draw", points=points, uniforms=uniforms, warm=warm):
        drawn, marginals = hull.draw(points, uniforms, warm)
    subject.find(drawn, "the hull's draw")
    expect_close(marginals, points, 1e-6, "a marginal of the hull's draw")
    expect_frequencies(drawn.sum(axis=0), number, points[0], "a coordinate's frequency")
    return subject.reference


def facets(subject: SetSubject) -> str | None:
    """Every member obeys the facets, and linear programmes over them end at members."""
    from scipy.optimize import linprog

    found, members = subject.component.facets, subject.members
    places = (members - found.origin) @ found.basis
    expect_close(found.origin + places @ found.basis.T, members, 1e-7, "a member in the basis")
    directions = np.linalg.matrix_rank(members - members[0])
    expect_close(found.basis.shape[1], directions, 0, "the number of basis vectors")
    expect((found.slacks > 0).all(), "the origin is not strictly inside the facets")
    expect((places @ found.normals.T <= found.slacks + 1e-7).all(), "a facet cuts off a member")
    for costs in np.random.default_rng(0).normal(size=(16 if directions else 0, directions)):
        solved = linprog(costs, found.normals, found.slacks, bounds=(None, None))
        tight = solved.success and solved.fun >= (places @ costs).min() - 1e-6
        expect(tight, "a facet is missing: the inequalities admit points outside the hull")
    return subject.reference


CHECKS = (
    Check(exploration, claims(Capability.EXPLORATION)),
    Check(projection, claims(Capability.PROJECTION)),
    Check(hull_draws, claims(Capability.PROJECTION)),
    Check(facets, claims(Capability.FACETS)),
)
