"""Landmarks for a problem whose numbers may be traced. Then they are sought in a callback to the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.callbacks import call_on_host
from oscjax.equations.analysis.code import dependence
from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.programs import Program, trace
from oscjax.pinn.landmarks import data_features, landmarks_of, thinned
from oscjax.pinn.points import Bounds, Points, spread

_COUNT = 64  # Enough for a few dozen pulses, and few beside the other candidates for a point.


def loss_landmarks(form: Form, bounds: Bounds, of_conditions: bool) -> Points | None:
    """A fixed number of points on the narrow pulses of the problem's data, or None if it is known to have none."""
    leaves, structure = jax.tree.flatten(form)
    traced = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
    is_float32 = not precision.x64()

    def form_with(values: dict[int, Any]) -> Form:
        whole = jax.tree.unflatten(structure, [values.get(index, leaf) for index, leaf in enumerate(leaves)])
        return _in_float64(whole) if is_float32 else whole

    def search(values: dict[int, Any]) -> Points:
        found = landmarks_of(form_with(values), bounds, of_conditions)
        return thinned(found, _COUNT) if len(found) else spread(bounds, _COUNT)

    with jax.core.eval_context(), precision.float64(host=True), np.errstate(all="ignore"):
        unknown_numbers = {index: np.full(leaf.shape, np.nan, leaf.dtype) for index, leaf in traced.items()}
        marked = form_with(unknown_numbers)
        if not traced or not any(_reads_nan(each.program) for each in data_features(marked, bounds, of_conditions)):
            found = landmarks_of(marked, bounds, of_conditions)
            return thinned(found, _COUNT) if len(found) else None
    return call_on_host(search, traced, like=np.zeros((_COUNT, len(bounds))))


def _reads_nan(program: Program) -> bool:
    """Whether a result is computed from one of the NaNs that stand in for traced numbers."""
    marked = [slot for slot, value in program.constants().items() if np.isnan(value).any()]
    return not dependence(program.code, marked).keys().isdisjoint(program.code.outputs)


def _in_float64(form: Form) -> Form:
    """A form that was traced in float32, with programs that take float64, as the search needs."""
    scalar = jax.ShapeDtypeStruct((), np.float64)
    params = {name: jax.ShapeDtypeStruct(np.shape(value), np.float64) for name, value in form.params.items()}

    def widened(relation: Relation) -> Relation:
        def residuals(*args: Any) -> list[jax.Array]:
            narrow = jax.tree.map(lambda leaf: jnp.asarray(leaf, np.float32), args)
            return [jnp.asarray(result, np.float64) for result in relation.program(*narrow)]

        coordinates = [scalar] * len(form.orders[0])
        program = trace(residuals, coordinates, [scalar] * len(relation.terms), params, watched=True)
        return relation._replace(program=program)

    return form._replace(equation=widened(form.equation), conditions=widened(form.conditions))
