"""The verb `approximate`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from oscjax.approximation.base import Approximation
from oscjax.approximation.from_function import function_task
from oscjax.approximation.from_table import table_task
from oscjax.approximation.options import NetworkOptions, network_options
from oscjax.approximation.regression import regress
from oscjax.approximation.search import learn_network
from oscjax.approximation.task import Task
from oscjax.approximation.taylor import taylor
from oscjax.core import precision
from oscjax.core.checks import nearest, require_choice, whole_number
from oscjax.core.threads import one_blas_thread
from oscjax.equations.formulas import parse_formulas
from oscjax.equations.problem import require_known_parameters
from oscjax.equations.text import formula
from oscjax.equations.trees import bare_names

OPTIONS = {
    "mlp": tuple(field.name for field in dataclasses.fields(NetworkOptions)),
    "polynomial": ("degree", "centre"),
    "taylor": ("order", "centre"),
}
_MAX_SEED = 2**32 - 1


def approximate(
    source: Callable[..., Any] | str | tuple[Any, Any],
    domain: Mapping[str, tuple[float, float]] | None = None,
    *,
    method: str = "mlp",
    params: Mapping[str, float] | None = None,
    samples: int | None = None,
    test: float | tuple[Any, Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> Approximation:
    """A differentiable approximation of a function or of samples, with its error on points that it did not train on.

    Args:
        source: A function of the inputs; a formula as text, with `;` between outputs; or samples `(x, y)`, each an
            array with a row for each sample, or a mapping of named columns.
        domain: For a function or formula, the range of each input by name.
        method: "mlp", "polynomial" or "taylor".
        params: The values of a formula's other names.
        samples: How many values of a function to learn from.
        test: For samples, the share of their inputs to hold out (0.15), or other samples `(x, y)` to test on.
        seed: For the choice of points and the initial weights.
        **options: Those of the method. For "taylor", `order` and `centre`. For "polynomial", `degree` and `centre`.
            For "mlp", `widths`, `activation`, `initialisation`, `features` (powers of each input), `optimizer`
            (such as "lm", "lbfgs", "adam" or "soap"), `steps`, `learning_rate` and `starts`.

    >>> model = approximate("x^2 + sin(5*x)", {"x": (0, 3)})
    >>> round(float(model(1.0)), 6), bool(model.max_error < 1e-6)
    (0.041076, True)
    """
    require_choice("method", method, OPTIONS)
    options = {name: value for name, value in options.items() if value is not None}
    _require_own_options(method, options)
    if precision.tracing():
        raise ValueError(
            "approximate chooses its shapes from the data, so it cannot run inside jit, vmap or grad. Call it outside "
            "and use its result inside, or train an oscjax.MLP with oscjax.train."
        )
    seed = whole_number("seed", seed, 0, _MAX_SEED)
    if params is not None and not isinstance(source, str):
        raise ValueError("params gives values to the names in a formula, but the source is no text.")

    with precision.float64(), one_blas_thread():
        if isinstance(source, str) or callable(source):
            if not isinstance(domain, Mapping) or not domain:
                raise ValueError("A function needs a domain that gives each input's range, such as {'x': (0, 1)}.")
            if test is not None or (method == "taylor" and samples is not None):
                raise ValueError("A function is tested at fresh points, so it takes no test, and taylor no samples.")
            function = _formula(source, list(domain), params or {}) if isinstance(source, str) else source
            task = function_task(function, domain, seed, samples)
            if method == "taylor":
                return taylor(task, function, **options)
            return _fit(task, method, options, seed)

        if not isinstance(source, tuple | list) or len(source) != 2:
            raise ValueError("The source must be a function, a formula as text, or samples as a pair (x, y).")
        if method == "taylor":
            raise ValueError("A Taylor series needs the function itself. For samples, use method='polynomial'.")
        if domain is not None or samples is not None:
            raise ValueError("domain and samples say where to evaluate a function. Samples (x, y) take neither.")
        x, y = source
        return _fit(table_task(x, y, test, seed), method, options, seed)


def _formula(text: str, inputs: list[str], params: Mapping[str, float]) -> Callable[..., Any]:
    """The function that `text` states, which must use each of `params`."""
    function = formula(text, inputs, params)
    expressions = [expression for (expression,) in parse_formulas(text, [*inputs, *params])]
    used = set(bare_names(*expressions)) - set(inputs)
    require_known_parameters(params, sorted(used))
    return function


def _fit(task: Task, method: str, options: Mapping[str, Any], seed: int) -> Approximation:
    """One of the methods that learn from samples."""
    if method == "polynomial":
        return regress(task, **options)
    return learn_network(task, network_options(**options), seed)


def _require_own_options(method: str, names: Iterable[str]) -> None:
    for name in names:
        if name in OPTIONS[method]:
            continue
        owners = [other for other, known in OPTIONS.items() if name in known]
        if owners:
            hint = f"It belongs to {' or '.join(owners)}; this one has {', '.join(OPTIONS[method])}."
        else:
            hint = nearest(name, OPTIONS[method])
        raise ValueError(f"The method {method} has no option {name}. {hint}")
