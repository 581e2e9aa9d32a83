"""`standard_form`: the steps in their order."""

from typing import Any, NamedTuple

import jax
import numpy as np

from oscjax.core import precision
from oscjax.equations.analysis.array_unknowns import with_scalar_unknowns
from oscjax.equations.analysis.forms import form_as_stated
from oscjax.equations.analysis.structure import fixed_coordinates
from oscjax.equations.analysis.terms import Term
from oscjax.equations.guess import Guess, as_guess
from oscjax.equations.problem import Problem
from oscjax.equations.standard_form.algebra import Statement
from oscjax.equations.standard_form.fixed_values import fixed_terms, with_local_equations
from oscjax.equations.standard_form.fluxes import with_fluxes
from oscjax.equations.standard_form.layers import in_layers
from oscjax.equations.standard_form.reading import Sources, regular_part, statement_of
from oscjax.equations.standard_form.singular_ends import with_regular_ends
from oscjax.numerics.folding import Layers


class StandardForm(NamedTuple):
    """A problem restated.

    Attributes:
        stated: As it was, with scalar unknowns.
        problem: As it is. Its first unknowns, or those of each layer, are the stated ones.
        constants: The terms for which the next unknowns stand. Any later ones are fluxes.
        layers: If the domain is cut into layers, where.
    """

    stated: Problem
    problem: Problem
    constants: tuple[Term, ...]
    layers: Layers | None

    def guess(self, guess: Any) -> Guess:
        """For a user's guess at the stated unknowns, one at all. Derivatives and fluxes are guessed to be zero."""
        stated = as_guess(guess, self.stated)
        layers = self.layers
        per_layer = len(self.problem.unknowns) // (layers.number if layers else 1)

        def in_one_layer(*coordinates: np.ndarray) -> np.ndarray:
            own = stated(*coordinates)
            values = np.zeros((*own.shape[:-1], per_layer))
            values[..., : own.shape[-1]] = own
            for column, term in enumerate(self.constants, start=own.shape[-1]):
                if not any(term.orders):
                    places = [x if at is None else at for x, at in zip(coordinates, term.point, strict=True)]
                    values[..., column] = stated(*map(np.asarray, places))[..., term.unknown]
            return values

        def in_all_layers(*coordinates: np.ndarray) -> np.ndarray:
            assert layers is not None
            before, (along, *after) = coordinates[: layers.axis], coordinates[layers.axis :]
            each = [in_one_layer(*before, layers.unfolded(layer, along), *after) for layer in range(layers.number)]
            return np.concatenate(each, axis=-1)

        return in_all_layers if layers else in_one_layer


def standard_form(problem: Problem, *, layered: bool = False) -> StandardForm | None:
    """`problem` restated, or None if none of the steps applies. Raises `ValueError` if it is badly stated.

    Jumps in space become fluxes, or with `layered`, interfaces between layers wherever they can.
    """
    stated = with_scalar_unknowns(problem)
    with precision.float64(), np.errstate(all="ignore"):
        form = form_as_stated(stated)
        with jax.core.eval_context():
            statement, sources = statement_of(stated, form)
            if sources and problem.has_arrays:
                raise ValueError(
                    "With arrays as unknowns, a differentiated function cannot jump, nor can there be a point load. "
                    "Make each entry an unknown."
                )
            constants = tuple(fixed_terms(statement, sources))
            statement, sources = with_local_equations(statement, sources)
            regular = [regular_part(statement, equation, sources) for equation in statement.equations]
            statement = with_regular_ends(statement, regular)
            if not (sources or len(statement.conditions) > form.conditions.size):
                return None
            statement, layers = _without_impulses(statement, sources, layered)
    return StandardForm(stated, statement.as_problem(), constants, layers)


def _without_impulses(statement: Statement, sources: Sources, layered: bool) -> tuple[Statement, Layers | None]:
    axes = sorted({source.axis for source in sources.values()})
    if len(axes) > 1:
        names = " and ".join(statement.axes[axis] for axis in axes)
        raise ValueError(
            f"The differentiated jumps and the delta functions lie along {names}. They must all lie along one axis, "
            "as flat layers and line loads do. For a point load in a plane, write a narrow pulse."
        )
    if not axes:
        return statement, None
    (axis,) = axes
    integrated = with_fluxes(statement, sources, axis)
    places = fixed_coordinates((term for condition in statement.conditions for term in condition.terms), axis)
    is_finite = np.isfinite(list(statement.domain.values())[axis]).all()
    folded = in_layers(statement, sources, integrated, axis) if layered and len(places) > 1 and is_finite else None
    return folded or (integrated.statement, None)
