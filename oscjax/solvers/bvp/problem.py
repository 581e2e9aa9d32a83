"""A boundary-value problem as the solver sees it."""

import dataclasses
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray
from oscjax.core.records import static
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.structure import is_linear
from oscjax.equations.analysis.system import System, jet_indices_of
from oscjax.solvers.ode.collocation import END, START


class TermIndices(NamedTuple):
    """Where the conditions' terms lie in jets of the shape `[intervals, points, rows, unknowns]`."""

    intervals: Int[AnyArray, " terms"]
    points: Int[AnyArray, " terms"]
    rows: Int[np.ndarray, " terms"]
    unknowns: Int[np.ndarray, " terms"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class BoundaryProblem:
    """An ODE with conditions at any points of its domain. As a pytree, its leaves are the numbers in both.

    Attributes:
        system: The equations.
        conditions: The conditions' residuals, as a function of their terms and the system's parameters.
        domain: The ends of the axis.
        term_places: The place on the axis at which each term is taken.
        term_jet_indices: The row and column in a jet of each term.
        is_linear: Whether both the equations and the conditions are linear in the unknowns.
        homotopy: The factor by which the equations see the highest derivatives multiplied. At 1 this is the user's
            problem. A larger one widens layers and weakens nonlinear terms.
        held_modes: If given, the modes in which the switches are held in each interval of one mesh.
    """

    system: System
    conditions: Program
    domain: tuple[float, float] = static()
    term_places: tuple[float, ...] = static()
    term_jet_indices: tuple[tuple[int, int], ...] = static()
    is_linear: bool = static()
    homotopy: float = static(default=1.0)
    held_modes: Float[np.ndarray, "intervals switches"] | None = None

    @property
    def orders(self) -> tuple[int, ...]:
        """The order of each unknown's highest derivative."""
        return self.system.orders

    @property
    def is_infinite(self) -> bool:
        """Whether an end of the domain is."""
        return bool(np.isinf(self.domain).any())

    def condition_residuals(self, terms: Float[jax.Array, " terms"]) -> Float[jax.Array, " state"]:
        """The conditions' residuals where their terms have these values. They do not read the running coordinate."""
        return jnp.stack(self.conditions([0.0], list(terms), self.system.params))

    def term_indices(self, edges: Float[AnyArray, " edges"]) -> TermIndices:
        """On a mesh with an edge at each term's place: the start of the interval there, or the end of the last.

        An infinite place is the end of the mesh.
        """
        places = np.array(self.term_places)
        edges_before = ((edges[None] < places[:, None]) & (edges[None] < edges[-1])).sum(axis=1)
        at_domain_end = places >= self.domain[1]
        rows, unknowns = np.array(self.term_jet_indices).T
        return TermIndices(
            edges_before - at_domain_end.astype(int), np.where(at_domain_end, END, START), rows, unknowns
        )


def boundary_problem(form: Form, system: System, domain: tuple[float, float]) -> BoundaryProblem:
    """The problem with this form, whose equations are `system`."""
    return BoundaryProblem(
        system=system,
        conditions=form.conditions.program,
        domain=domain,
        term_places=tuple(cast(float, term.point[0]) for term in form.conditions.terms),
        term_jet_indices=jet_indices_of(form.conditions, system.orders),
        is_linear=is_linear(form.equation) and is_linear(form.conditions),
    )
