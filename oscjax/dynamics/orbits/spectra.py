"""Stability: the Floquet multipliers of a cycle and the eigenvalues of an equilibrium, in one form.

The monodromy matrix is the product of the intervals' propagators, and is never used as a whole, so that tiny and huge
multipliers keep their digits. An autonomous cycle has the *trivial* multiplier 1, along its own direction. That is
projected out of every factor, or it would blur a second multiplier near 1, which is what marks a fold.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from oscjax.core.arrays import EPS, TINY
from oscjax.dynamics.orbits.collocation import Evaluation, following
from oscjax.dynamics.orbits.cycles import END, NO_EVENT, START, Cycle
from oscjax.dynamics.orbits.meshes import active_exponents
from oscjax.dynamics.orbits.solver import max_intervals
from oscjax.numerics.matrix_products import log_eigenvalues

Modes = Complex[np.ndarray, " modes"]

# With up to this many e-foldings or radians for each node of an interval, a mode is accurate to about 1e-12.
_EXPONENT_PER_NODE = 0.35
# The most intervals that are added to follow decay. A mode that needs more has a multiplier that underflows, and these
# intervals damp it to zero too. For stability alone, it need only be small.
_DECAY_INTERVALS_FOR_VALUES = 400
_DECAY_INTERVALS_FOR_STABILITY = 8
_NEGLIGIBLE_FOR_STABILITY = -5.0  # The logarithm of a multiplier.

NEUTRAL_GROWTH = 1e-8  # In a period. A multiplier this near to the unit circle is on it, as in a conservative system.
_NEUTRAL_SHARE = 1e-11  # The same for the real part of an eigenvalue, as a share of its modulus.
_EIGENVALUE_ROUNDOFFS = 100.0
_MAX_LOG = 300.0  # Test functions saturate long before a multiplier overflows.

# In one step, a mode may move this share of its distance from where it would make the equations singular. So steps are
# short at a sharp resonance. But to pass a fold, distances count as at least the second number.
_MOVE_SHARE = 0.4
_MIN_DISTANCE = 0.15


class Spectrum(NamedTuple):
    """The modes of small disturbances of a solution, without a trivial one.

    Attributes:
        exponents: The multipliers' logarithms, or the eigenvalues over a typical rate, by falling real part.
        margins: A mode whose exponent's real part is no further than this from zero is neutral.
        offsets: Each mode's signed distance from the multiplier 1 or the eigenvalue 0, in a bounded measure.
        unit_test: It changes sign where a real multiplier passes 1, or a real eigenvalue passes 0.
        flip_test: It changes sign where a multiplier passes -1.
    """

    exponents: Modes
    margins: Float[np.ndarray, " modes"]
    offsets: Modes
    unit_test: float
    flip_test: float

    @property
    def unstable_count(self) -> int:
        return int(np.count_nonzero(self.exponents.real > self.margins))

    def movement(self, other: "Spectrum") -> float:
        """How far the modes are from those of `other`, over how far one step should move them."""
        allowed = _MOVE_SHARE * np.maximum(abs(self.offsets), _MIN_DISTANCE)
        distances = abs(self.offsets[:, None] - other.offsets).min(axis=1, initial=np.inf)
        return float((distances / allowed).max(initial=0))


def rest_spectrum(eigenvalues: Modes, rate: float) -> Spectrum:
    """That of an equilibrium. `rate` is a typical modulus, which is the same along a branch."""
    exponents = eigenvalues[np.argsort(-eigenvalues.real, kind="stable")].astype(complex) / rate
    margins = _NEUTRAL_SHARE * abs(exponents) + _EIGENVALUE_ROUNDOFFS * EPS * abs(exponents).max()
    unit_test = np.prod(-exponents / np.hypot(1, abs(exponents))).real
    return Spectrum(exponents, margins, exponents, float(unit_test), 1.0)


def cycle_spectrum(at: Evaluation) -> Spectrum:
    """That of a cycle. It is accurate for all multipliers but the small ones, which cannot bear on its stability."""
    exponents = log_multipliers(at, _DECAY_INTERVALS_FOR_STABILITY, _NEGLIGIBLE_FOR_STABILITY)
    multipliers = np.exp(np.minimum(exponents.real, _MAX_LOG) + 1j * exponents.imag)
    inside = np.exp(-abs(exponents.real) + 1j * exponents.imag)  # Reflected into the unit circle.
    weights = 1 / np.sqrt(1 + abs(multipliers) ** 2)
    return Spectrum(
        exponents=exponents,
        margins=np.full(len(exponents), NEUTRAL_GROWTH),
        offsets=inside - 1,
        unit_test=float(np.prod((1 - multipliers) * weights).real),
        flip_test=float(np.prod((1 + multipliers) * weights).real),
    )


def log_multipliers(
    at: Evaluation, decay_intervals: int = _DECAY_INTERVALS_FOR_VALUES, negligible: float = -np.inf
) -> Modes:
    """The logarithms of all multipliers but a trivial one, by falling modulus. Any below `negligible` may be wrong."""
    if sum(at.cycle.orders) - (not at.problem.is_driven) == 1:
        return np.array([_log_determinant(at)])
    return log_eigenvalues(_propagators(at, decay_intervals), negligible)


def _log_determinant(at: Evaluation) -> complex:
    """That of the monodromy matrix, by Liouville's formula. A single multiplier is this, however stiff its mode."""
    cycle = at.cycle
    nodes = cycle.rule.count
    matrices = at.problem.model.state_matrices(at.equation.residuals.by_jet[:, :nodes])
    weights = cycle.to_jets[:, END, 1, :nodes]  # The first row of a jet is integrated to give the second.
    total = (weights * np.trace(matrices, axis1=2, axis2=3)).sum()
    if (cycle.events == NO_EVENT).all():
        return complex(total)
    return total + np.log(np.linalg.det(_saltations(at)).prod() + TINY + 0j)


def _arriving_velocities(cycle: Cycle) -> Float[np.ndarray, "edges state"]:
    return cycle.velocities_of(np.roll(cycle.jets[:, END], 1, axis=0))


def _propagators(at: Evaluation, decay_intervals: int) -> Float[np.ndarray, "intervals modes modes"]:
    """The factors of the monodromy matrix, for a state that is scaled by its sizes."""
    parts = _parts_for_modes(at, decay_intervals)
    if parts.max() > 1:
        at = Evaluation(at.problem, at.cycle.split(parts))
    cycle = at.cycle
    sizes = cycle.states_of(cycle.sizes)
    factors = at.intervals.end_states[:, :, : len(sizes)]
    if (cycle.events != NO_EVENT).any():
        factors = factors @ _saltations(at)
    factors = factors * sizes / sizes[:, None]
    if at.problem.is_driven:
        return factors
    across = np.linalg.qr((_arriving_velocities(cycle) / sizes)[..., None], mode="complete").Q[:, :, 1:]
    return following(across).swapaxes(1, 2) @ factors @ across


def _parts_for_modes(at: Evaluation, decay_intervals: int) -> np.ndarray:
    """Into how many parts to cut each interval, so as to follow the modes that the orbit itself does not excite."""
    resolved = _EXPONENT_PER_NODE * at.cycle.rule.count
    for_growth = active_exponents(at) / resolved
    decays = np.maximum(-np.sort(at.exponents.real).min(axis=1), 0)  # For each interval and each mode, by rank.
    # What grows in one part of a cycle, as along a canard, can make up for as much decay in another.
    budget = min(decay_intervals + 2 * for_growth.sum(), max_intervals(at.cycle))
    for_decay = (decays / np.maximum(resolved, decays.sum(axis=0) / budget)).max(axis=1)
    return np.ceil(np.maximum(for_growth, for_decay) + TINY).astype(int)


def _saltations(at: Evaluation) -> Float[np.ndarray, "edges state state"]:
    """The saltation matrices (Aizerman and Gantmakher, 1958). A disturbed motion meets a switch early or late, and
    meanwhile moves with the other side's velocity."""
    cycle = at.cycle
    arriving = _arriving_velocities(cycle)
    gradients = cycle.states_of(at.of_events(at.equation.events.by_jet))
    approach = (gradients * arriving).sum(axis=1) + at.of_events(at.equation.events.by_time)
    jumps = cycle.velocities_of(cycle.jets[:, START]) - arriving
    advances = gradients / np.where(approach == 0, 1, approach)[:, None]
    return np.eye(arriving.shape[1]) + jumps[:, :, None] * advances[:, None]
