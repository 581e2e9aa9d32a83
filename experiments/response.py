"""Follow orbits or equilibria through a range of one parameter: a resonance curve or a bifurcation diagram.

    oscjax response --equation="y'' + 0.1*y' + y + 0.5*y^3 = 0.3*cos(w*t)" --params="w=0.8:2" --period="2*pi/w"

Prints the bifurcations. Writes response.csv, bifurcations.csv, and a figure with the unstable parts dashed.
"""

import dataclasses
import functools

import oscjax
from oscjax import Range, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    equation: str = setting(
        help="""One equation in the time t for each unknown, separated by ';': "x' = v; v' = -x"."""
    )
    params: dict[str, float | complex | Range] = setting(
        help='The parameters, one of them with a range: "c=0.1; w=0.5:2".'
    )
    period: str | None = setting(None, 'For a driven equation, the period of its forcing or a multiple: "2*pi/w".')
    guess: dict[str, float] | str | None = setting(None, 'Starts only from the solution near a state, such as "y=2".')
    follow: tuple[str, ...] = setting(
        ("hopf",), "Where to take new branches: hopf, branch, period_doubling, all, none."
    )
    depth: int = setting(4, "The most bifurcations between a branch and a starting solution.")
    unknown: str | None = setting(None, "The unknown that the figure shows. Default: the first.")
    tol: float = setting(1e-8, "The largest relative error of the extremes, the periods and the bifurcations.")


def run(settings: Settings) -> oscjax.Attempt:
    options = {name: getattr(settings, name) for name in ("period", "guess", "follow", "depth", "tol")}
    result = oscjax.attempt(oscjax.response, settings.equation, settings.params, **options)
    if settings.unknown not in (None, *result.result.names):
        raise ValueError(f"--unknown must be one of {', '.join(result.result.names)}, not {settings.unknown}.")
    return result


def report(settings: Settings, result: oscjax.Attempt) -> oscjax.Report:
    curve, failure = result
    return oscjax.Report(
        summary=curve.summary(),
        metrics={
            "bifurcations": [{"kind": each.kind, "parameter": each.parameter} for each in curve.bifurcations],
            "error": curve.error,
            "converged": curve.converged,
        },
        tables={"response": curve.table, "bifurcations": curve.bifurcation_table},
        figures={"response": functools.partial(curve.plot, settings.unknown)},
        models={"result": curve},
        objective="error",
        failure=failure,
    )
