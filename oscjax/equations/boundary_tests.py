"""The test after "on", which picks out a part of the boundary.

A point of the boundary is known only to rounding. So two sides of a comparison count as equal if they differ by less
than a small step along the axes would change them: x = 1 then holds all over that edge, and x < 1 nowhere on it.
"""

from typing import Any

from oscjax.equations.formulas import Builder, Expression, Scope, value_of
from oscjax.equations.syntax import EQUALS
from oscjax.equations.trees import Node

_STEPS = "steps along the axes"  # Their key in a scope, which no name in a text can be.


def boundary_test(builder: Builder, node: Node) -> Expression:
    """The function of a scope `with_slack` that says whether the test holds."""
    return builder.test(node, "u = 0 on x = 1, or u = 0 on boundary", _holds_to_rounding)


def with_slack(scope: Scope, region: Any) -> Scope:
    """`scope` with the steps within which points of the `region` count as the same."""
    return scope._replace(values={**scope.values, _STEPS: dict(zip(region.axes, region.slack(), strict=True))})


def _holds_to_rounding(sign: str, left: Expression, right: Expression, scope: Scope) -> Any:
    def excess(**moved: Any) -> Any:
        at = scope._replace(values={**scope.values, **moved})
        return value_of(left, at) - value_of(right, at)

    here = excess()
    changes = [abs(excess(**{axis: scope.values[axis] + step}) - here) for axis, step in scope.values[_STEPS].items()]
    slack = sum(changes)
    return {
        EQUALS: abs(here) <= slack,
        "<": here < -slack,
        "<=": here <= slack,
        ">": here > slack,
        ">=": here >= -slack,
    }[sign]
