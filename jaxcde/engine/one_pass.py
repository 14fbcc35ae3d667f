"""Sums over pairs whose gradient is taken in the same pass.

The derivative of a sum along one direction is another sum over the same pairs, with the same
exponentials. So while few numbers move, `pair` is extended by its own derivatives and run once.
When the rows or the weights move freely, JAX differentiates the tiles instead.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxcde.engine import dispatch, wide, xla
from jaxcde.engine.devices import sharded_map
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.problem import Pair, Problem, Terms
from jaxcde.engine.term import add, multiply

MAX_DIRECTIONS = 32
RATES = 1  # Their place among the leaves of a wide problem.

Tangents = dict[int, Any]  # A tangent, by the position of its leaf. Leaves at rest are left out.
Stage = Callable[[list[Array], Any], tuple[Problem, Any]]


def pair_sums(problem: Problem) -> list[Terms]:
    """Solve a problem. Scores are constants to JAX: the derivatives are all in the factors."""
    return staged_sums(lambda _, problem: (problem, None), [], problem)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def staged_sums(stage: Stage, scalars: list[Array], source: Any) -> tuple[list[Terms], Any]:
    """Solve the problem that `stage(scalars, source)` returns, and pass on its second result.

    Use this when the rows depend on a few `scalars`: their derivatives stay in the one pass.
    """
    problem, extra = stage(scalars, source)
    return dispatch.run(problem), extra


@functools.partial(staged_sums.defjvp, symbolic_zeros=True)
@usual_modes()
def _(stage: Stage, primals: Any, tangents: Any) -> Any:
    moving = {
        k: tangent
        for k, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }
    inputs, place = jax.tree.leaves(primals), {k: j for j, k in enumerate(moving)}
    (problem, extra), linear = jax.linearize(
        lambda moved: stage(*_replaced(primals, moved)), {k: inputs[k] for k in moving}
    )

    def pushed(sparse: Tangents) -> Tangents:
        origin = {k: jnp.zeros_like(inputs[k]) for k in moving}
        return _sparse_jvp(linear, origin, {place[k]: part for k, part in sparse.items()})

    leaves = jax.tree.leaves(problem)
    count = len(jax.tree.leaves(problem.queries))  # The queries come first, then the rows.
    paired = count + len(jax.tree.leaves(problem.rows))

    def within(sparse: Tangents, start: int, stop: float) -> Tangents:
        return {k - start: part for k, part in sparse.items() if start <= k < stop}

    # Scalars are pushed forward one by one, so that JAX never transposes what the stage computes.
    # One that moves rows is a direction of its own; so is each query leaf that still moves.
    directions: list[tuple[Tangents, Any]] = []
    scalars = within(moving, 0, len(primals[0]))
    total = pushed({k: tangent for k, tangent in moving.items() if k not in scalars})
    for scalar, tangent in scalars.items():
        sparse = pushed({scalar: 1.0})
        if within(sparse, count, paired):
            directions.append((within(sparse, 0, paired), tangent))
            sparse = {k: part for k, part in sparse.items() if k >= paired}
        total |= {k: add(total.get(k, 0.0), part * tangent) for k, part in sparse.items()}
    loose = within(total, 0, len(leaves))
    extra_change = _dense(extra, within(total, len(leaves), float("inf")))
    directions += [({k: 1.0}, tangent) for k, tangent in loose.items()]

    is_wide = wide.applies(problem)
    simple = all(k < count and (leaves[k].ndim == 1 or (is_wide and k == RATES)) for k in loose)
    if len(directions) <= MAX_DIRECTIONS and simple and not getattr(problem.pair, "squared", ()):
        sums, changes = _in_one_pass(problem, directions)
    else:
        sums, changes = _by_tiles(problem, within(pushed(moving), 0, len(leaves)))
    changes = [Terms(jnp.zeros_like(terms.score), change) for terms, change in zip(sums, changes)]
    return (sums, extra), (changes, extra_change)


def _in_one_pass(problem: Problem, directions: list[tuple[Tangents, Any]]) -> tuple[list, list]:
    whole, rates = problem, []
    if is_wide := wide.applies(problem):
        problem, count = wide.narrow(whole), len(jax.tree.leaves(whole.queries))
        rates = [tangent for d, tangent in directions if RATES in d]
        directions = [
            ({k - (2 if k < count else 3): part for k, part in d.items()}, tangent)
            for d, tangent in directions
            if RATES not in d
        ]
    count = len(jax.tree.leaves(problem.queries))
    arrays = [{k: s for k, s in d.items() if not isinstance(s, float)} for d, _ in directions]
    units = [{k: s for k, s in d.items() if isinstance(s, float)} for d, _ in directions]
    inner: Pair = problem.pair
    owners: list[list[tuple[int, int]]] = []  # The (direction, factor) behind each added factor.
    sizes: list[int] = []

    def pair(query: Any, row: Any) -> list[Terms]:
        point = (query[0], row[0])
        terms = inner(*point)
        out = [Terms(score, list(factors)) for score, factors in terms]
        owners[:], sizes[:] = [[] for _ in terms], [len(factors) for _, factors in terms]
        for d, parts in enumerate(zip(units, query[1], row[1])):
            sparse = _sparse_jvp(lambda p: inner(*p), point, parts[0] | parts[1] | parts[2])
            at = 0
            for g, (_, factors) in enumerate(terms):
                for f, factor in enumerate(factors):
                    change = sparse.get(at + 1 + f, 0.0)
                    if at in sparse:
                        change = add(change, multiply(sparse[at], factor))
                    if not isinstance(change, float):
                        out[g].factors.append(change)
                        owners[g].append((d, f))
                at += 1 + len(factors)
        return out

    extended = problem.replace(
        pair=pair,
        queries=(problem.queries, [{k: s for k, s in a.items() if k < count} for a in arrays]),
        rows=(problem.rows, [{k: s for k, s in a.items() if k >= count} for a in arrays]),
    )
    if is_wide:
        squared = tuple(len(terms.factors) for terms in problem.layout()) if rates else ()
        extended = extended.replace(
            pair=wide.WidePair(pair, squared),
            queries=(whole.queries[0], extended.queries),
            rows=(whole.rows[0], extended.rows),
        )
    sums, changes = [], []
    for (score, values), size, owner in zip(pair_sums(extended), sizes, owners):
        change = [jnp.zeros_like(score)] * size
        if rates:
            change = [(squares * rates[0]).sum(1) for squares in values[-size:]]
        for value, (d, f) in zip(values[size:], owner):
            change[f] = change[f] + value * directions[d][1]
        sums.append(Terms(score, values[:size]))
        changes.append(change)
    return sums, changes


def _by_tiles(problem: Problem, moving: Tangents) -> tuple[list, list]:
    problem = problem.replace(shortlist=None)
    sums = pair_sums(problem)
    shifts = jax.lax.stop_gradient([terms.score for terms in sums])

    def part(problem: Problem, items: Any) -> Any:
        return xla.sweep(problem.restricted(items[0]), items[1])

    sparse = _sparse_jvp(lambda p: sharded_map(part, p, (p.labelled(), shifts)), problem, moving)
    return sums, _dense([terms.factors for terms in sums], sparse)


def _replaced(tree: Any, moved: Tangents) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [moved.get(k, leaf) for k, leaf in enumerate(leaves)])


def _dense(tree: Any, sparse: Tangents) -> Any:
    return _replaced(jax.tree.map(zero_from_primal, tree), sparse)


def _sparse_jvp(function: Callable[[Any], Any], tree: Any, moving: Tangents) -> Tangents:
    """`jax.jvp` that leaves out the results which do not depend on what moves."""
    leaves = jax.tree.leaves(tree)
    found: list[int] = []

    @jax.custom_jvp
    def watch(results: Any, moved: Any) -> Any:  # With `moved`, no call of it is ever left over.
        return results

    @functools.partial(watch.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> Any:
        found.extend(k for k, t in enumerate(tangents[0]) if not isinstance(t, SymbolicZero))
        return primals[0], tangents[0]

    def restricted(moved: Tangents) -> Any:
        return watch(jax.tree.leaves(function(_replaced(tree, moved))), moved)

    if not moving:
        return {}
    tangents = {
        k: jnp.ones_like(leaves[k]) if isinstance(t, float) else t for k, t in moving.items()
    }
    _, sparse = jax.jvp(restricted, ({k: leaves[k] for k in moving},), (tangents,))
    return {k: sparse[k] for k in found}
