"""Find the periodic orbit of a self-excited or driven equation.

    oscjax periodic --equation="y'' = mu*(1 - y^2)*y' - y" --params="mu=10"

Prints the period and the Floquet multipliers. Writes orbit.csv, multipliers.csv, and a figure of the orbit in time and
in the phase plane.
"""

import dataclasses

import oscjax
from oscjax import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    equation: str = setting(
        help="""One equation in the time t for each unknown, separated by ';': "x' = v; v' = -x"."""
    )
    params: dict[str, float | complex] = setting({}, 'The values of named parameters: "k=4; c=0.1".')
    period: str | None = setting(None, 'For a driven equation, the period of its forcing or a multiple: "2*pi/w".')
    guess: dict[str, float] | str | None = setting(None, """Picks the orbit near a state, "y=2; y'=0", or a formula.""")
    tol: float = setting(1e-8, "The largest error, relative to each unknown's size and to the period.")


def run(settings: Settings) -> oscjax.Attempt:
    options = {"period": settings.period, "guess": settings.guess, "tol": settings.tol}
    return oscjax.attempt(oscjax.periodic, settings.equation, settings.params, **options)


def report(settings: Settings, result: oscjax.Attempt) -> oscjax.Report:
    orbit, failure = result
    multipliers = orbit.multipliers
    return oscjax.Report(
        summary=orbit.summary(),
        metrics={name: getattr(orbit, name) for name in ("period", "amplitude", "stable", "error", "converged")}
        | {"maximum": dict(zip(orbit.names, orbit.maximum, strict=True)), "multiplier_moduli": abs(multipliers)},
        tables={
            "orbit": orbit.table,
            "multipliers": {"real": multipliers.real, "imag": multipliers.imag, "modulus": abs(multipliers)},
        },
        figures={"orbit": orbit.plot},
        models={"result": orbit},
        objective="error",
        failure=failure,
    )
