"""A family of solutions as one function of time and parameters."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Scalar, namespace
from oscjax.core.figures import figure, plain
from oscjax.core.formatting import counted
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.system import state_indices
from oscjax.surrogates import trial
from oscjax.surrogates.gated_layer import GatedLayer
from oscjax.surrogates.members import window_inputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK = 512  # Points that pass through the windows together on a CPU: few enough to stay in its cache.
_MIN_BLOCKS = 4  # With fewer, sorting the points costs more than it saves.
_PLOTTED_TIMES = 1001
_PLOTTED_MEMBERS = 6
_MIN_PLOTTED_ERROR = 1e-16  # An error of zero has no place on a logarithmic axis.

Points = Float[jax.Array, "points inputs"]
WindowIndices = Int[jax.Array, " points"]
EndMatrices = Float[jax.Array, "windows state coefficients"]  # From a window's coefficients to its final state.


class Surrogate(Solution):
    """Call it with the time and each ranged parameter: `family(t=t, c=0.2)`.

    Attributes:
        error: The worst error found against `solve`, relative to each unknown's largest magnitude in the family.
        worst_point: The time and the ranged parameters at which it was found. None in a file of format version 1.
        rms_error: The RMS error on uniform draws, relative to the same.
        orders: Each unknown's order.
        used_params: The indices of the ranged parameters that the windows' networks see.
        initial_net: The network from the ranged parameters to the initial state.
        starts: Where each window begins: first those forwards from the initial time, then those backwards.
        lengths: Their signed lengths.
        layers: Their networks, stacked.
        losses: Each network's held-out loss at the start and after each round, and zero after the last.
        profile: Some times, and the RMS and the worst error of the random draws at each.
    """

    worst_point: Float[AnyArray, " inputs"] | None
    rms_error: Scalar
    orders: tuple[int, ...] = static()
    used_params: tuple[int, ...] = static()
    initial_net: GatedLayer
    starts: Float[AnyArray, " windows"]
    lengths: Float[AnyArray, " windows"]
    layers: GatedLayer
    losses: Float[AnyArray, "windows rounds"]
    profile: Float[AnyArray, "3 times"]

    def end_widths(self) -> Float[AnyArray, "inputs 2"]:
        """The first and the last window. The networks are no polynomials in the parameters, which have no limit."""
        xp = namespace(self.starts, self.lengths)
        middles = self.starts + self.lengths / 2
        outermost = xp.stack([middles.argmin(), middles.argmax()])
        return xp.vstack([abs(xp.asarray(self.lengths)[outermost]), np.full((len(self.inputs) - 1, 2), np.inf)])

    def evaluate(self, points: Points) -> jax.Array:
        windows = self._windows_of(points[:, 0])
        end_matrices = jax.vmap(self._end_matrix)(self.lengths)
        keys_fit_int32 = len(points) * len(self.starts) < np.iinfo(np.int32).max
        if jax.default_backend() == "cpu" and len(points) >= _MIN_BLOCKS * _BLOCK and keys_fit_int32:
            values = self._in_sorted_blocks(end_matrices, points, windows)
        else:
            values = self._through_windows(end_matrices, points, windows)
        return values[:, 0] if len(self.names) == 1 else values

    def _windows_of(self, times: Float[jax.Array, " points"]) -> WindowIndices:
        lows = jnp.minimum(self.starts, self.starts + self.lengths)
        rising = jnp.argsort(lows)
        return rising[jnp.searchsorted(lows[rising][1:], times, side="right", method="compare_all")]

    def _end_matrix(self, length: Scalar) -> Float[jax.Array, "state coefficients"]:
        (to_jet,) = trial.jet_matrices(self.orders, length, np.ones(1))
        return to_jet[state_indices(self.orders)]

    def _in_sorted_blocks(
        self, end_matrices: EndMatrices, points: Points, windows: WindowIndices
    ) -> Float[jax.Array, "points unknowns"]:
        """`_through_windows` for blocks of points in the order of their windows, so that most blocks can stop early."""
        count = len(points)
        keys = windows.astype(jnp.int32) * count + jnp.arange(count, dtype=jnp.int32)
        order = jax.lax.sort(keys, is_stable=False) % count  # One key sorts far faster than `argsort`'s two.
        blocks = jnp.pad(order, (0, -count % _BLOCK), "edge").reshape(-1, _BLOCK)
        by_block = jax.lax.map(lambda rows: self._through_windows(end_matrices, points[rows], windows[rows]), blocks)
        sorted_values = by_block.reshape(-1, len(self.names))[:count]
        return jnp.empty_like(sorted_values).at[order].set(sorted_values, unique_indices=True)

    def _through_windows(
        self, end_matrices: EndMatrices, points: Points, windows: WindowIndices
    ) -> Float[jax.Array, "points unknowns"]:
        """Hands each point's state from network to network, and evaluates the trial solution in the point's window."""
        params = points[:, 1:].T
        initial_states = self.initial_net(params)
        last_needed = windows.max(initial=0)
        Carry = tuple[jax.Array, jax.Array]  # The states, and each point's coefficients once its window is reached.

        def step(carry: Carry, window: tuple[Any, ...]) -> tuple[Carry, None]:
            index, start, layer, end_matrix = window

            def cross() -> Carry:
                states, kept = carry
                states = jnp.where(start == self.starts[0], initial_states, states)  # Each direction starts afresh.
                coefficients = jnp.concatenate([states, layer(window_inputs(self.used_params, params, states))])
                final_states = jnp.matmul(end_matrix, coefficients, precision="highest")
                return final_states, jnp.where((windows == index)[None], coefficients, kept)

            return jax.lax.cond(index <= last_needed, cross, lambda: carry), None

        none_kept = jnp.zeros((end_matrices.shape[2], len(points)), initial_states.dtype)
        each_window = (jnp.arange(len(end_matrices)), self.starts, self.layers, end_matrices)
        (_, coefficients), _ = jax.lax.scan(step, (initial_states, none_kept), each_window)
        lengths = self.lengths[windows]
        fractions = (points[:, 0] - self.starts[windows]) / lengths
        return trial.values(self.orders, lengths, fractions, coefficients).T

    def worst_member(self) -> str:
        """The parameters of `worst_point`, in words."""
        params = zip(self.inputs[1:], np.asarray(self.worst_point)[1:], strict=True)
        return ", ".join(f"{name} = {value:.6g}" for name, value in params)

    def summary(self) -> str:
        ranges = [f"{name} {low:g}:{high:g}" for name, (low, high) in zip(self.inputs, self.bounds, strict=True)]
        count, width = np.shape(self.layers.weights)[:2]
        where = "" if self.worst_point is None else f" at {self.worst_member()}"
        missed = "" if self.converged else " (not converged)"
        return (
            f"Surrogate for {', '.join(self.names)} over {', '.join(ranges)}\n"
            f"  {counted(count, 'window')}, each a network of {width} units\n"
            f"  error against solve, relative to the largest magnitude: RMS {float(self.rms_error):.1e}, "
            f"worst {float(self.error):.1e}{where}{missed}"
        )

    def grid(self) -> tuple[np.ndarray, ...]:
        """The central member."""
        (low, high), *ranges = np.asarray(self.bounds)
        centres = [np.mean(ends, keepdims=True) for ends in ranges]
        return np.linspace(low, high, _PLOTTED_TIMES), *centres

    def plot(self) -> "Figure":
        """A few members, and the measured error over time."""
        page, panels = figure(len(self.names) + 1, size=(8, 2.8), sharex=True)
        self._draw_members(panels[:-1])
        handles, labels = panels[0].get_legend_handles_labels()
        page.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False, fontsize="small")
        self._draw_errors(panels[-1])
        return page

    def _draw_members(self, panels: np.ndarray) -> None:
        times = self.grid()[0]
        lows, highs = np.asarray(self.bounds)[1:].T
        for params in np.random.default_rng(0).uniform(lows, highs, (_PLOTTED_MEMBERS, len(lows))):
            label = ", ".join(f"{name}={value:.3g}" for name, value in zip(self.inputs[1:], params, strict=True))
            unknowns = self(times, *params).reshape(len(times), -1).T
            for panel, values in zip(panels, unknowns, strict=True):
                panel.plot(times, values, linewidth=1, label=plain(label))
        for panel, name in zip(panels, self.names, strict=True):
            panel.set_ylabel(plain(name))

    def _draw_errors(self, panel: Any) -> None:
        times, rms, worst = precision.on_host(self.profile)
        panel.semilogy(times, np.maximum(worst, _MIN_PLOTTED_ERROR), color="C3", label="worst of the random members")
        panel.semilogy(times, np.maximum(rms, _MIN_PLOTTED_ERROR), color="k", label="RMS")
        if self.worst_point is not None:
            panel.semilogy(self.worst_point[0], self.error, "x", color="C3", label="worst found by search")
        panel.set(xlabel=plain(self.inputs[0]), ylabel="relative error against solve")
        panel.legend(frameon=False)
