"""Learn one network for a whole family of initial-value problems, from the equation alone.

    oscjax surrogate --equation="y'' + c*y' + y + b*y^3 = 0" --conditions="y(0) = y0; y'(0) = 0" --domain="t=0:20" \\
        --params="c=0.1:0.5; b=0:1; y0=-1:1"

Prints its RMS and worst error against `solve`, about 1e-5 and 1e-3 here. `predict` evaluates the result.oscjax.
"""

import dataclasses

import oscjax
from oscjax import Range, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    equation: str = setting(help="""One equation for each unknown, separated by ';': "x' = v; v' = -k*x".""")
    conditions: str = setting(help="""The initial values, which may use parameters: "y(0) = y0; y'(0) = 0".""")
    domain: dict[str, Range] = setting(help='The range of the axis: "t=0:10".')
    params: dict[str, float | Range] = setting(help='A range or a value for each parameter: "c=0.1:0.5; k=4".')
    tol: float | None = setting(None, "A bound on the worst error, relative to each unknown's size. Default: 0.02.")
    width: int | None = setting(None, "Units in each window's network. Default: 128, then more if that misses.")
    windows: int | None = setting(None, "A number of even windows. Default: as many as the motion needs.")
    seed: int = setting(0, "Decides the units and the members that are trained on.", vmap=True)


def run(settings: Settings) -> oscjax.Attempt:
    return oscjax.attempt(oscjax.surrogate, **vars(settings))


def report(settings: Settings, result: oscjax.Attempt) -> oscjax.Report:
    family, failure = result
    return oscjax.Report(
        summary=family.summary(),
        metrics={"rms_error": family.rms_error, "error": family.error, "converged": family.converged},
        figures={"surrogate": family.plot},
        models={"result": family},
        objective="rms_error",
        failure=failure or (None if family.converged else "The surrogate missed its tolerance."),
    )
