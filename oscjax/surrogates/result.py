"""A family of solutions as one function of time and parameters."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.figures import figure, plain
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.system import state_indices
from oscjax.surrogates import flows
from oscjax.surrogates.layers import GatedLayer
from oscjax.surrogates.windows import inputs_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK = 512  # Queries that pass through the windows together on a CPU.


class Surrogate(Solution):
    """Call it with the time and each ranged parameter: `family(t=t, c=0.2)`.

    Attributes:
        error: The worst error found against `solve`, relative to each unknown's largest magnitude in the family.
        rms_error: The RMS error on uniform draws, relative to the same.
        orders: Each unknown's order.
        felt: Which of the ranged parameters the windows' networks see.
        opening: The network from parameters to the initial state.
        starts: `[K]`, where each window begins: first those forwards from the initial time, then those backwards.
        lengths: `[K]`, their signed lengths.
        layers: Their networks, stacked.
        losses: `[K, rounds]`, each network's held-out loss at the start and after each round; zero after the last.
        profile: `[3, times]`: some times, and the RMS and worst error at each.
    """

    rms_error: Any
    orders: tuple[int, ...] = static()
    felt: tuple[int, ...] = static()
    opening: GatedLayer
    starts: Any
    lengths: Any
    layers: GatedLayer
    losses: Any
    profile: Any

    def evaluate(self, points: jax.Array) -> jax.Array:
        lows = jnp.minimum(self.starts, self.starts + self.lengths)
        rising = jnp.argsort(lows)
        windows = rising[jnp.searchsorted(lows[rising][1:], points[:, 0], side="right", method="compare_all")]
        ends = jax.vmap(lambda h: flows.grids(self.orders, h, [1.0])[0][state_indices(self.orders)])(self.lengths)
        count = len(points)
        if jax.default_backend() != "cpu" or not 4 * _BLOCK <= count < 2**31 // len(ends):
            found = self._composed(ends, points, windows)
        else:  # In order of their windows, most blocks can stop early. One key sorts far faster than `argsort`'s two.
            order = jax.lax.sort(
                windows.astype(jnp.int32) * count + jnp.arange(count, dtype=jnp.int32), is_stable=False
            )
            blocks = jnp.pad(order % count, (0, -count % _BLOCK), "edge").reshape(-1, _BLOCK)
            parts = jax.lax.map(lambda rows: self._composed(ends, points[rows], windows[rows]), blocks)
            parts = parts.reshape(-1, len(self.names))[:count]
            found = jnp.empty_like(parts).at[order % count].set(parts, unique_indices=True)
        return found[:, 0] if len(self.names) == 1 else found

    def _composed(self, ends: jax.Array, points: jax.Array, windows: jax.Array) -> jax.Array:
        """`[n, U]`: each point's state is handed from network to network until it reaches that point's window."""
        draws, last = points[:, 1:].T, windows.max(initial=0)
        initial = self.opening(draws)

        def through(carry: tuple[jax.Array, jax.Array], window: tuple[Any, ...]) -> tuple[Any, None]:
            index, start, layer, end = window

            def passed() -> tuple[jax.Array, jax.Array]:
                states = jnp.where(start == self.starts[0], initial, carry[0])
                flow = jnp.concatenate([states, layer(inputs_of(self.felt, draws, states))])
                return jnp.matmul(end, flow, precision="highest"), jnp.where((windows == index)[None], flow, carry[1])

            return jax.lax.cond(index <= last, passed, lambda: carry), None

        blank = jnp.zeros((ends.shape[2], len(points)), initial.dtype)
        (_, flow), _ = jax.lax.scan(through, (initial, blank), (jnp.arange(len(ends)), self.starts, self.layers, ends))
        h = self.lengths[windows]
        return flows.values(self.orders, h, (points[:, 0] - self.starts[windows]) / h, flow).T

    def summary(self) -> str:
        ranges = ", ".join(
            f"{name} {low:g}:{high:g}" for name, (low, high) in zip(self.inputs, self.bounds, strict=True)
        )
        count, width = np.shape(self.layers.weights)[:2]
        return (
            f"Surrogate for {', '.join(self.names)} over {ranges}\n"
            f"  {count} windows, each a network of {width} units\n"
            f"  error against solve, relative to the largest magnitude: RMS {float(self.rms_error):.1e}, "
            f"worst {float(self.error):.1e}{'' if self.converged else ' (not converged)'}"
        )

    def grid(self) -> tuple[np.ndarray, ...]:
        """The central member."""
        (low, high), *ranges = np.asarray(self.bounds)
        return np.linspace(low, high, 1001), *(np.mean(ends, keepdims=True) for ends in ranges)

    def plot(self) -> "Figure":
        """Six members, and the measured error over time."""
        page, panels = figure(len(self.names) + 1, size=(8, 2.8), sharex=True)
        t, bounds = self.grid()[0], np.asarray(self.bounds)
        for draw in np.random.default_rng(0).uniform(bounds[1:, 0], bounds[1:, 1], (6, len(bounds) - 1)):
            label = plain(", ".join(f"{name}={x:.3g}" for name, x in zip(self.inputs[1:], draw, strict=True)))
            for panel, name, values in zip(panels, self.names, self(t, *draw).reshape(len(t), -1).T, strict=False):
                panel.plot(t, values, linewidth=1, label=label)
                panel.set_ylabel(plain(name))
        page.legend(
            *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False, fontsize="small"
        )
        times, rms, worst = precision.on_host(self.profile)
        panels[-1].semilogy(times, np.maximum(worst, 1e-16), color="C3", label="worst")
        panels[-1].semilogy(times, np.maximum(rms, 1e-16), color="k", label="RMS")
        panels[-1].set(xlabel=plain(self.inputs[0]), ylabel="relative error against solve")
        panels[-1].legend(frameon=False)
        return page
