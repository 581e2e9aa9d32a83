"""Training a family's networks window by window, outwards from the initial time."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.core.progress import Kept, resumable
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.system import initial_state
from oscjax.surrogates import flows
from oscjax.surrogates.family import Family, spread, switching_times
from oscjax.surrogates.layers import GatedLayer, new_layer, refitted
from oscjax.surrogates.windows import HELD_OUT, MAX_ROUNDS, Members, spanning, train_window

MAX_WINDOWS = 2000
_MEMBERS_PER_UNIT = 16
_ROUNDS, _FIRST_ROUNDS = 4, MAX_ROUNDS
_STAGES = 50
_STEADY = 30  # After so many windows of about one length, their number is foreseen.
_WORST_OVER_RMS = 25  # The worst error of a family is typically this many times its RMS error.


class Chain(NamedTuple):
    """The networks in one direction: their starts and signed lengths, `[K]`, and their layers and losses, stacked."""

    starts: Any
    lengths: Any
    layers: GatedLayer
    losses: Any


def begin(family: Family, form: Form, width: int, key: jax.Array) -> tuple[GatedLayer, GatedLayer, Members]:
    """The network from parameters to initial states, an untrained one for a window, and the members to train on."""
    inputs, size = len(family.names), sum(family.system.orders)

    @jax.jit
    def prepared(key: jax.Array) -> tuple[GatedLayer, GatedLayer, Members]:
        unit = spread(key, inputs, _MEMBERS_PER_UNIT * width + HELD_OUT)
        trained = (np.arange(unit.shape[1]) < _MEMBERS_PER_UNIT * width)[None]
        draws = family.draws(jnp.where(trained, jnp.sin(np.pi / 2 * unit) ** 2, unit))  # Fits are weakest at the edges.
        states = jax.vmap(lambda draw: initial_state(form, family.member(draw).params), 1, 1)(draws)
        sizes = abs(states).max(axis=1)
        stakes = jnp.diag(1 / jnp.where(sizes > 0, sizes, 1))
        opening = spanning(new_layer(key, inputs, width // 2, size), draws, 0)
        opening = jax.lax.fori_loop(
            0,
            _FIRST_ROUNDS,
            lambda n, layer: refitted(layer, jax.random.fold_in(key, n), draws, states, stakes),
            opening,
        )
        blank = new_layer(key, size + len(family.felt), width, len(family.system.orders) * flows.TERMS)
        return opening, blank, Members(draws, states, sizes)

    return prepared(key)


def even_chain(
    family: Family, blank: GatedLayer, members: Members, ends: tuple[float, float], count: int, key: jax.Array
) -> Chain:
    """`count` windows of one length. This can be traced."""
    starts, h = np.linspace(*ends, count + 1)[:-1], (ends[1] - ends[0]) / count

    def step(state: tuple[GatedLayer, Members], index: Any) -> tuple[tuple[GatedLayer, Members], Any]:
        rounds = _ROUNDS + (_FIRST_ROUNDS - _ROUNDS) * (index == 0)
        chance = jax.random.fold_in(key, index)
        layer, members, verdict = train_window(family, *state, ends[0] + index * h, h, chance, rounds)
        return (layer, members), (layer, verdict.losses)

    if precision.tracing():
        return Chain(starts, np.full(count, h), *jax.lax.scan(step, (blank, members), jnp.arange(count))[1])

    def advance(state: tuple[Any, Kept], index: int) -> tuple[Any, Kept]:
        carried, window = step(state[0], index)
        return carried, Kept([*state[1].value, precision.on_host(window)])

    _, done = resumable("surrogate", advance, ((blank, members), Kept([])), count)
    return Chain(starts, np.full(count, h), *_stacked(done.value))


class _March(NamedTuple):
    layer: GatedLayer
    members: Members
    t: float
    h: float
    done: Kept


def adaptive_chain(
    family: Family, blank: GatedLayer, members: Members, ends: tuple[float, float], tol: float, key: jax.Array
) -> Chain:
    """Windows as long as `tol` allows. Raises `ConvergenceError` where the members cannot be followed."""
    start, end = ends
    span = end - start
    stops = sorted([*switching_times(family, min(ends), max(ends)), end], reverse=span < 0)
    near = 1e-9 * abs(span) + 4 * np.spacing(max(map(abs, ends)))

    def one_window(march: _March) -> _March:
        index, stop = len(march.done.value), next(t for t in stops if (t - march.t) / span * abs(span) > near)
        steady = index >= _STEADY and 0.5 < march.h / march.done.value[-_STEADY][1] < 2
        if index == MAX_WINDOWS or (steady and (end - march.t) / march.h > 5 * MAX_WINDOWS):
            reach = march.t + (MAX_WINDOWS - index) * march.h / 2
            raise ConvergenceError(f"The family needs over {MAX_WINDOWS} windows. End the domain near {reach:.4g}.")
        wanted, rounds = march.h, _ROUNDS if index else _FIRST_ROUNDS
        while abs(wanted) > 1e-9 * abs(march.t - start) + 4 * np.spacing(max(abs(march.t), 1e-6 * abs(span))):
            h = (stop - march.t) / math.ceil(0.95 * (stop - march.t) / wanted)
            layer, members, verdict = train_window(
                family, *march[:2], march.t, h, jax.random.fold_in(key, index), rounds
            )
            misfit, tail, rate = map(float, verdict[:3])
            allowed = tol / _WORST_OVER_RMS * math.sqrt(h / span)
            # A window that is short beside the motion gains little by being shorter: a wider network must do the rest.
            fits = misfit <= allowed or (misfit < 0.02 and not abs(h) * rate > 1.5)
            smooth = tail <= max(allowed, misfit) or (tail < 0.02 and h / span < 1 / 256 and abs(h) * rate < 0.25)
            if fits and smooth:
                grows = max(misfit, tail) < allowed / 3 or (abs(h) * rate < 0.8 and tail < max(allowed, misfit) / 3)
                done = Kept([*march.done.value, precision.on_host((march.t, h, layer, verdict.losses))])
                return _March(layer, members, march.t + h, wanted * (1.3 if grows and h / wanted > 0.5 else 1), done)
            wanted = h * (0.7 if misfit + tail < 30 * allowed else 0.5 if misfit + tail < 0.02 else 0.3)
        raise ConvergenceError(
            f"Some members of the family cannot be followed past {march.t:.6g}: they blow up there, or the equation "
            "is not defined. Shorten the domain or narrow the ranges."
        )

    def advance(march: _March, stage: int) -> _March:
        while (march.t - start) / span < (stage + 1) / _STAGES - near / abs(span):
            march = one_window(march)
        return march

    name = f"surrogate of {len(blank.weights)} units"
    march = resumable(name, advance, _March(blank, members, start, span / 4, Kept([])), _STAGES)
    return Chain(*_stacked(march.done.value))


def _stacked(windows: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *windows)
