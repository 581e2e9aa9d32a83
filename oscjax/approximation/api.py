"""The verb `approximate`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from oscjax.approximation import learning
from oscjax.approximation.base import Approximation
from oscjax.approximation.polynomial import regress
from oscjax.approximation.samples import from_arrays, from_function
from oscjax.approximation.taylor import taylor
from oscjax.core import precision
from oscjax.core.checks import nearest, require_choice, whole_number
from oscjax.equations.text import formula

OPTIONS = {
    "mlp": tuple(field.name for field in dataclasses.fields(learning.Options)),
    "polynomial": ("degree", "centre"),
    "taylor": ("order", "centre"),
}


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
        test: For samples, the share of them to hold out (0.15), or other samples `(x, y)` to measure the error on.
        seed: For the choice of points and the initial weights.
        **options: Those of the method. For "taylor", `order` and `centre`. For "polynomial", `degree` and `centre`.
            For "mlp", `widths`, `activation`, `initialisation`, `features` (powers of each input), `optimizer`
            ("lm", "lbfgs", "adam", "soap" or "momentum"), `steps`, `learning_rate` and `starts`.

    >>> model = approximate("x^2 + sin(5*x)", {"x": (0, 3)})
    >>> round(float(model(1.0)), 6), bool(model.max_error < 1e-6)
    (0.041076, True)
    """
    require_choice("method", method, OPTIONS)
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - OPTIONS[method]:
        owners = " or ".join(other for other, names in OPTIONS.items() if name in names)
        hint = f"It belongs to {owners}; this one has {', '.join(OPTIONS[method])}." if owners else ""
        raise ValueError(f"The method {method} has no option {name}. {hint or nearest(name, OPTIONS[method])}")
    if precision.tracing():
        raise ValueError(
            "approximate chooses its shapes from the data, so it cannot run inside jit, vmap or grad. Call it outside "
            "and use its result inside, or train an oscjax.MLP with oscjax.train."
        )
    seed = whole_number("seed", seed, 0, 2**32 - 1)
    if params is not None and not isinstance(source, str):
        raise ValueError("params gives values to the names in a formula, but the source is no text.")
    with precision.float64():
        if isinstance(source, str) or callable(source):
            if not isinstance(domain, Mapping) or not domain:
                raise ValueError("A function needs a domain that gives each input's range, such as {'x': (0, 1)}.")
            if test is not None or (method == "taylor" and samples is not None):
                raise ValueError("A function is tested at fresh points, so it takes no test, and taylor no samples.")
            function = formula(source, list(domain), params) if isinstance(source, str) else source
            task = from_function(function, domain, seed, samples)
        elif not isinstance(source, tuple | list) or len(source) != 2:
            raise ValueError("The source must be a function, a formula as text, or samples as a pair (x, y).")
        elif method == "taylor":
            raise ValueError("A Taylor series needs the function itself. For samples, use method='polynomial'.")
        elif domain is not None or samples is not None:
            raise ValueError("domain and samples say where to evaluate a function. Samples (x, y) take neither.")
        else:
            task = from_arrays((source[0], source[1]), test, seed)
        if method == "taylor":
            return taylor(task, function, **options)
        if method == "polynomial":
            return regress(task, **options)
        return learning.learn(task, learning.Options(**options), seed)
