"""Fitting a `GatedLayer` to targets: its units by an evolutionary search, and its output layer by least squares.

Gradient steps on the hidden layer crawl long before an error of 1e-4. Instead, each generation makes a pool of the
present units, mutations of them and new ones, and thins it by forward selection: the orthogonal least squares method of
Chen, Cowan and Grant (1991).
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float, Int

from oscjax.core.arrays import Integer
from oscjax.surrogates.gated_layer import GatedLayer

_RIDGE = 1e-11  # Well above the rounding of a Gram matrix. It also keeps the output weights small enough for float32.
_IDLE_NORM = 1e20  # The norm given to a unit that only fills its place, so that its output weights vanish.


@dataclasses.dataclass(frozen=True)
class _Breeding:
    """How candidates are drawn. All frequencies are for inputs scaled to ±1.

    Attributes:
        offspring_per_unit: More of them improve a generation, at a cost that grows with the square of the pool.
        max_frequency: A new unit's frequencies are uniform up to this, times a scale of its own.
        lowest_log_scale: The scales are log-uniform from here, where a unit is nearly a polynomial...
        log_scale_span: ...over this span, to where it has about one cycle across an input's range.
        inputs_per_unit: How many inputs a new unit depends on, on average. An equation's terms couple only a few.
        max_input_chance: With few inputs, this keeps some units that depend on one or none.
        gate_choices_per_input: Choices beyond the inputs select the constant, so a third of the gates are left out.
        new_chance: The share of offspring that are new units, which explore. The rest are mutations, which refine.
        lowest_stretch: A mutation multiplies each frequency by a factor that is uniform from here...
        stretch_span: ...over this span, which centres it on 1.
        shift_chance: The chance that it also adds a new unit's frequencies, and so takes on further inputs...
        shift_size: ...times this.
        new_gate_chance: The chance that it replaces a gate.
    """

    offspring_per_unit: int = 3
    max_frequency: float = 2.0
    lowest_log_scale: float = -1.5
    log_scale_span: float = 2.2
    inputs_per_unit: float = 1.8
    max_input_chance: float = 0.5
    gate_choices_per_input: float = 1.5
    new_chance: float = 0.25
    lowest_stretch: float = 0.6
    stretch_span: float = 0.8
    shift_chance: float = 0.4
    shift_size: float = 0.5
    new_gate_chance: float = 0.25


_BREEDING = _Breeding()


class _Units(NamedTuple):
    weights: Float[jax.Array, "units inputs+1"]
    gates: Int[jax.Array, "units 2"]


def new_layer(key: jax.Array, inputs: int, width: int, outputs: int) -> GatedLayer:
    """Random units and a zero output layer. The first `inputs + 1` units are the inputs and a constant, and stay so."""
    units = _new_units(jax.random.uniform(key, (width, _draws_per_unit(inputs))), inputs)
    affine = np.arange(inputs + 1, dtype=np.int32)
    constant_sine = np.append(np.zeros(inputs), np.pi / 2)
    single_gates = np.column_stack([affine, np.full_like(affine, inputs)])
    return GatedLayer(
        centre=jnp.zeros(inputs),
        radius=jnp.ones(inputs),
        weights=units.weights.at[: inputs + 1].set(constant_sine[None]),
        gates=units.gates.at[: inputs + 1].set(single_gates),
        output=jnp.zeros((outputs, width)),
    )


def next_generation(
    layer: GatedLayer,
    key: jax.Array,
    inputs: Float[jax.Array, "inputs members"],
    targets: Float[jax.Array, "outputs members"],
    error_weights: Float[jax.Array, "errors outputs"],
) -> GatedLayer:
    """`layer` fitted to `targets`, with the units that best lower the norm of `error_weights @ (outputs - targets)`."""
    offspring = _offspring(layer, key)
    pool = layer.replace(
        weights=jnp.vstack([layer.weights, offspring.weights]), gates=jnp.vstack([layer.gates, offspring.gates])
    )
    hidden = pool.hidden(inputs)
    members = inputs.shape[1]
    gram = hidden @ hidden.T / members + _RIDGE * jnp.eye(len(hidden))
    moments = hidden @ targets.T / members
    chosen, cholesky = forward_selection(gram, moments @ error_weights.T, len(layer.weights), kept=len(inputs) + 1)
    output = solve_triangular(cholesky, solve_triangular(cholesky, moments[chosen], trans="T"))
    return layer.replace(weights=pool.weights[chosen], gates=pool.gates[chosen], output=output.T)


def _draws_per_unit(inputs: int) -> int:
    """The uniform numbers that make a new unit: two for each input, a scale, a phase and two gates."""
    return 2 * inputs + 4


def _new_units(uniform: Float[jax.Array, "units draws"], inputs: int) -> _Units:
    """Units that each depend on a few inputs, on a scale of their own."""
    columns = np.cumsum([inputs, inputs, 1, 1])
    frequency_draws, input_draws, scale_draws, phase_draws, gate_draws = jnp.split(uniform, columns, axis=1)
    input_chance = min(_BREEDING.max_input_chance, _BREEDING.inputs_per_unit / max(inputs, 1))
    scales = jnp.exp(_BREEDING.lowest_log_scale + _BREEDING.log_scale_span * scale_draws)
    frequencies = _BREEDING.max_frequency * (2 * frequency_draws - 1) * (input_draws < input_chance) * scales
    gates = (_BREEDING.gate_choices_per_input * inputs * gate_draws).astype(jnp.int32)
    return _Units(jnp.hstack([frequencies, 2 * np.pi * phase_draws]), jnp.minimum(gates, inputs))


def _offspring(layer: GatedLayer, key: jax.Array) -> _Units:
    """New units, and mutations of the layer's. A mutation always has a new phase."""
    width = len(layer.weights)
    inputs = len(layer.centre)
    columns = np.cumsum([_draws_per_unit(inputs), inputs, 1, 1, 1, 2])
    uniform = jax.random.uniform(key, (_BREEDING.offspring_per_unit * width, columns[-1]))
    unit_draws, stretch_draws, parent_draws, new_draws, shift_draws, gate_draws = jnp.split(uniform, columns[:-1], 1)
    new = _new_units(unit_draws, inputs)

    parents = (parent_draws[:, 0] * width).astype(jnp.int32)
    stretches = _BREEDING.lowest_stretch + _BREEDING.stretch_span * stretch_draws
    shifts = _BREEDING.shift_size * new.weights[:, :-1] * (shift_draws < _BREEDING.shift_chance)
    mutated = jnp.hstack([layer.weights[parents, :-1] * stretches + shifts, new.weights[:, -1:]])

    is_new = new_draws < _BREEDING.new_chance
    has_new_gate = is_new | (gate_draws < _BREEDING.new_gate_chance)
    return _Units(jnp.where(is_new, new.weights, mutated), jnp.where(has_new_gate, new.gates, layer.gates[parents]))


class _Selection(NamedTuple):
    """A pivoted Cholesky factorisation of the Gram matrix, part of the way.

    Attributes:
        chosen: The pivots so far.
        rows: The factor's rows so far.
        moments: The candidates' inner products with what the chosen ones leave of the targets.
        pivots: The squared norm of each candidate's part that is orthogonal to the chosen ones; -∞ once it is chosen.
    """

    chosen: Int[jax.Array, " count"]
    rows: Float[jax.Array, "count candidates"]
    moments: Float[jax.Array, "candidates targets"]
    pivots: Float[jax.Array, " candidates"]


def forward_selection(
    gram: Float[jax.Array, "candidates candidates"],
    moments: Float[jax.Array, "candidates targets"],
    count: int,
    kept: int,
) -> tuple[Int[jax.Array, " count"], Float[jax.Array, "count count"]]:
    """The first `kept` candidates, then each time the one that explains most; and their upper Cholesky factor."""

    def choose(index: Integer, selection: _Selection) -> _Selection:
        chosen, rows, moments, pivots = selection
        is_independent = pivots > _RIDGE / 2  # The ridge keeps every pivot above this, unless rounding has taken over.
        last_resort = jnp.where(pivots > -jnp.inf, -1, -2)  # A dependent candidate still beats a repeated one.
        gains = jnp.where(is_independent, jnp.sum(moments**2, axis=1) / pivots, last_resort)
        best = jnp.where(index < kept, index, jnp.argmax(gains)).astype(jnp.int32)

        norm = jnp.where(is_independent[best], jnp.sqrt(pivots[best]), _IDLE_NORM)
        row = (gram[best] - rows[:, best] @ rows) / norm
        row = row.at[best].set(norm)
        return _Selection(
            chosen=chosen.at[index].set(best),
            rows=rows.at[index].set(row),
            moments=moments - jnp.outer(row, moments[best] / norm),
            pivots=(pivots - row**2).at[best].set(-jnp.inf),
        )

    start = _Selection(jnp.zeros(count, jnp.int32), jnp.zeros((count, len(gram))), moments, jnp.diagonal(gram))
    selection = jax.lax.fori_loop(0, count, choose, start)
    return selection.chosen, selection.rows[:, selection.chosen]
