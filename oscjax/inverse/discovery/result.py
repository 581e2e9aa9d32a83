"""What `discover` returns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from oscjax.core.arrays import Scalar
from oscjax.core.formatting import counted
from oscjax.core.records import Record, static
from oscjax.inverse.discovery.figures import FrontPoint, front_figure
from oscjax.inverse.result import Identified

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CandidateEquation(Record):
    """An equation that was fitted and judged.

    Attributes:
        equation: Its text, which `solve` and `identify` accept.
        params: Its constants.
        size: How many terms it has or, if it was given whole, how many constants were estimated.
        error: Its solution's root-mean-square residual, as a share of the data's standard deviation.
        score: Its criterion less that of the best equation: twice the logarithm of the odds against it.
    """

    equation: str = static()
    params: dict[str, Any]
    size: int = static()
    error: Scalar
    score: Scalar

    def __repr__(self) -> str:
        try:
            return f"{self.equation}{_listed(self.params)}"
        except TypeError:  # Transforms put tracers or batches in place of the numbers.
            return super().__repr__()


class Discovered(Identified):
    """The equation that explains some measurements best for its size. It has all that an `Identified` has.

    Attributes:
        terms: For each left side, such as "y''", each term's coefficient with its sign. Empty for whole equations.
        alternatives: The other equations that the data cannot tell from this one, likeliest first.
        ranking: This equation, and then the others that were judged last and could be fitted, by their scores.
    """

    terms: dict[str, dict[str, Scalar]]
    alternatives: tuple[CandidateEquation, ...]
    ranking: tuple[CandidateEquation, ...]

    def summary(self) -> str:
        lines = [*str(self.equation).split("; "), super().summary()]
        if self.alternatives:
            lines.append(f"The data cannot tell this equation from {counted(len(self.alternatives), 'other')}:")
            lines += [f"  {other}  (odds {np.exp(-other.score / 2):.2g} to 1)" for other in self.alternatives]
        if not self.terms:
            lines.append("All equations, with their errors and their scores, of which lower is better:")
            lines += [f"  {other.error:9.2%} {other.score:9.1f}  {other.equation}" for other in self.ranking]
        return "\n".join(lines)

    def plot(self) -> "Figure":
        """The error against the number of terms."""
        rivals = {other.equation for other in self.alternatives}
        points = [FrontPoint(one.size, float(one.error), one.equation in rivals) for one in self.ranking]
        return front_figure(str(self.equation), points, "terms" if self.terms else "constants")

    def plot_fit(self) -> "Figure":
        """The data with the solution, and the residuals."""
        return super().plot()


def _listed(params: Mapping[str, Any]) -> str:
    with np.printoptions(formatter={"float": "{:.4g}".format}):
        values = [f"{name} = {np.array2string(np.asarray(x, float))}" for name, x in params.items()]
    return f" with {', '.join(values)}" if values else ""
