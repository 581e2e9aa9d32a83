"""The solution of an ODE with events."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray, Flag
from oscjax.core.formatting import counted
from oscjax.core.records import static
from oscjax.solvers.ode.solution import OdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TIMES_SHOWN = 3  # In a summary, besides the last.
_MAX_MARKED = 200  # More lines in a figure would hide its curves.


class EventSolution(OdeSolution):
    """What `solve` returns for a problem with events. At the time of one, it has the values after the reset.

    Attributes:
        event_times: The time of each event, in order. Under a trace they are padded with NaN.
        event_indices: Which of the problem's events each was, counted from 0. The padding is -1.
        stopped: Whether an event has ended the solution, so that its `bounds` end there too.
        events: The events as their text was understood, or "" for one that was not text.
    """

    event_times: Float[AnyArray, " times"]
    event_indices: Int[AnyArray, " times"]
    stopped: Flag
    events: tuple[str, ...] = static()

    def described(self) -> str:
        lines = [super().described()]
        for index, written in enumerate(self.events):
            times = [f"{t:.10g}" for t in np.asarray(self.event_times)[np.asarray(self.event_indices) == index]]
            shown = times if len(times) <= _TIMES_SHOWN + 1 else [*times[:_TIMES_SHOWN], "...", times[-1]]
            found = f"{counted(len(times), 'time')}, at {self.inputs[0]} = {', '.join(shown)}" if times else "never"
            lines.append(f"{written or f'event {index}'}  ({found})")
        return "\n  ".join(lines)

    def event_table(self) -> dict[str, np.ndarray]:
        """A row for each event: its time, its index, and each unknown just before it."""
        has_happened = np.asarray(self.event_indices) >= 0
        times = np.asarray(self.event_times)[has_happened]
        before = np.maximum(np.nextafter(times, -np.inf), float(self.bounds[0, 0]))
        values = self(before).reshape(len(times), len(self.names)).T
        index_name = "event" + "_" * ("event" in (*self.inputs, *self.names))
        indices = {index_name: np.asarray(self.event_indices)[has_happened]}
        return {self.inputs[0]: times} | indices | dict(zip(self.names, values, strict=True))

    def plot(self) -> "Figure":
        """As for any ODE, with a line at each event."""
        page = super().plot()
        times = np.asarray(self.event_times)[np.asarray(self.event_indices) >= 0]
        panel = page.axes[0]
        if len(times) <= _MAX_MARKED:
            panel.vlines(times, 0, 1, transform=panel.get_xaxis_transform(), color="0.85", linewidth=0.8, zorder=0)
        return page
