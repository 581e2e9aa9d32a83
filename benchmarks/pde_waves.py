"""Waves that carry kinks, with their exact solutions: by d'Alembert's formula, or by series of known modes."""

import numpy as np

UNIT = (0, 1)
ENDS = "u(0,t) = 0; u(1,t) = 0"
AT_REST = "u(x,0) = 0; u_t(x,0) = 0"
PLUCK = "min(x/0.3, (1 - x)/0.7)"
HINGED = f"{ENDS}; u_xx(0,t) = 0; u_xx(1,t) = 0"
SIDES = "u(0,y,t) = 0; u(1,y,t) = 0; u(x,0,t) = 0; u(x,1,t) = 0"


def case(equation, conditions, exact, tol=1e-8, **domain):
    return {"equation": equation, "conditions": conditions, "domain": domain, "exact": [exact], "tol": tol}


def pluck(x):
    return np.minimum(x / 0.3, (1 - x) / 0.7)


def parabola(x):
    return x * (1 - x)


def hat(x):
    return np.maximum(1 - abs(x - 0.3) / 0.1, 0)


def folded(s):
    """Into [-1, 1), with the period 2."""
    return (s + 1) % 2 - 1


def released(shape):
    """D'Alembert's solution for a string let go from `shape`."""
    return lambda x, t: sum(np.sign(s) * shape(abs(s)) for s in (folded(x + t), folded(x - t))) / 2


def struck(low, high):
    """The same for a straight string that is given a velocity of 1 between two places."""
    return lambda x, t: (abs(folded(x + t)).clip(low, high) - abs(folded(x - t)).clip(low, high)) / 2


def two_materials(x, t):
    """A `hat` runs into half its speed at x = 0.6, where two thirds pass and minus a third returns."""
    return np.where(x < 0.6, hat(x - t) - hat(1.2 - x - t) / 3, 2 / 3 * hat(2 * x - 0.6 - t))


def sine_series(terms, count):
    """The sum of terms(k, t) sin(k x) over the first odd multiples k of pi."""
    return lambda x, t: sum(terms(k, t) * np.sin(k * x) for k in np.pi * np.arange(1, 2 * count, 2))


def cantilever(x, t, count=600):
    """Let go from its deflection under a force of 3 at its tip. The modes are written so that nothing overflows."""
    order = np.arange(1, count + 1)
    roots = (order - 0.5) * np.pi
    for _ in range(60):  # A contraction for cos(b) cosh(b) = -1.
        roots = (order - 0.5) * np.pi - (-1) ** order * np.arcsin(2 * np.exp(-roots) / (1 + np.exp(-2 * roots)))

    def mode(b, x):
        small = np.exp(-b)
        denominator = 1 + small**2 + 2 * small * np.cos(b)
        ratio = (1 - small**2 - 2 * small * np.sin(b)) / denominator
        layers = (1 + ratio) / 2 * np.exp(-b * x) + (small + np.cos(b) + np.sin(b)) / denominator * np.exp(b * (x - 1))
        return layers - np.cos(b * x) + ratio * np.sin(b * x)

    return sum(3 * mode(b, 1.0) / b**4 * mode(b, x) * np.cos(b**2 * t) for b in roots)


def membrane_from_a_dome(x, y, t, count=150):
    wavenumbers = np.pi * np.arange(1, 2 * count, 2)
    return sum(
        64 / j**3 * np.sin(j * x) * sum(np.sin(k * y) / k**3 * np.cos(np.hypot(j, k) * t) for k in wavenumbers)
        for j in wavenumbers
    )


STRINGS = {
    "string from a parabola": case(
        "u_tt = u_xx", f"u(x,0) = x*(1 - x); u_t(x,0) = 0; {ENDS}", released(parabola), x=UNIT, t=UNIT
    ),
    "plucked string": case("u_tt = u_xx", f"u(x,0) = {PLUCK}; u_t(x,0) = 0; {ENDS}", released(pluck), x=UNIT, t=UNIT),
    "struck string": case(
        "u_tt = u_xx", f"u(x,0) = 0; u_t(x,0) = where(0.21 < x < 0.33, 1, 0); {ENDS}", struck(0.21, 0.33),
        x=UNIT, t=(0, 2),
    ),
    "damped string": case(
        "u_tt + u_t + u/4 = u_xx", f"u(x,0) = {PLUCK}; u_t(x,0) = -{PLUCK}/2; {ENDS}",
        lambda x, t: np.exp(-t / 2) * released(pluck)(x, t), x=UNIT, t=(0, 2),
    ),
    "weight switched on": case(
        "u_tt = u_xx - where(t > 0.37, 2, 0)", f"{AT_REST}; {ENDS}",
        lambda x, t: (t > 0.37) * (released(parabola)(x, t - 0.37) - parabola(x)), x=UNIT, t=(0, 3),
    ),
    "end shaken from rest": case(
        "u_tt = u_xx", f"{AT_REST}; u(0,t) = sin(5*t); u_t(1,t) + u_x(1,t) = 0",
        lambda x, t: (t > x) * np.sin(5 * (t - x)), x=UNIT, t=(0, 2),
    ),
    "two materials": case(
        "u_tt = where(x < 0.6, 1, 0.25)*u_xx",
        f"u(x,0) = max(1 - abs(x - 0.3)/0.1, 0); u_t(x,0) = where(0.2 < x < 0.4, 10*sign(x - 0.3), 0); {ENDS}",
        two_materials, x=UNIT, t=(0, 0.8),
    ),
    "hat in a varying flow": case(
        "u_t + (1 + x)*u_x = 0", "u(x,0) = max(1 - abs(x - 0.3)/0.1, 0); u(0,t) = 0",
        lambda x, t: hat((1 + x) * np.exp(-t) - 1), x=UNIT, t=UNIT,
    ),
}  # fmt: skip

BEAMS = {
    "beam under a sudden load": case(
        "u_tt + u_xxxx = 1", f"{AT_REST}; {HINGED}", sine_series(lambda k, t: 4 / k**5 * (1 - np.cos(k**2 * t)), 400),
        x=UNIT, t=UNIT,
    ),
    "cantilever let go": case(
        "u_tt + u_xxxx = 0",
        "u(x,0) = x^2*(3 - x)/2; u_t(x,0) = 0; u(0,t) = 0; u_x(0,t) = 0; u_xx(1,t) = 0; u_xxx(1,t) = 0",
        cantilever, x=UNIT, t=UNIT,
    ),
}  # fmt: skip

LONG = {
    "plucked string, 50 periods": STRINGS["plucked string"] | {"domain": {"x": UNIT, "t": (0, 100)}},
    "cantilever, 500 periods": BEAMS["cantilever let go"] | {"domain": {"x": UNIT, "t": (0, 894)}, "tol": 1e-7},
}

OUT_OF_REACH = {
    "beam from a parabola": case(
        "u_tt + u_xxxx = 0", f"u(x,0) = x*(1 - x); u_t(x,0) = 0; {HINGED}",
        sine_series(lambda k, t: 8 / k**3 * np.cos(k**2 * t), 2000), x=UNIT, t=UNIT,
    ),
    "membrane from a dome": case(
        "u_tt = u_xx + u_yy", f"u(x,y,0) = x*(1 - x)*y*(1 - y); u_t(x,y,0) = 0; {SIDES}", membrane_from_a_dome,
        x=UNIT, y=UNIT, t=UNIT,
    ),
}  # fmt: skip
