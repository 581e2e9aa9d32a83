"""Randomly drawn ODEs with closed-form solutions, over many scales of time and size.

Each family takes a generator and returns an equation, conditions, a range, parameters and the solution. The solutions
are worked out in extended precision, where NumPy has it.
"""

import numpy as np
from scipy import special

import oscjax

LONG = np.longdouble


def _spread(random, low, high):
    """Between 10^low and 10^high, evenly in the logarithm."""
    return LONG(10 ** random.uniform(low, high))


def _rounded(*values):
    """The numbers that the solver will be given."""
    return [LONG(float(value)) for value in values]


def spring(random):
    m, w, a, ratio = _spread(random, -9, 6), _spread(random, -6, 9), _spread(random, -12, 12), _spread(random, -4, 4)
    c, k, v, start = _rounded(2 * ratio * w * m, m * w * w, a * w * random.normal(), random.normal() * 30 / w)
    fast = -(c + np.sqrt(np.clongdouble(c * c - 4 * m * k))) / (2 * m)
    slow = k / m / fast
    share = (v - slow * a) / (fast - slow)
    return (
        "m*y'' + c*y' + k*y = 0",
        "y(s) = a; y'(s) = v",
        (start, start + _spread(random, -1, 3) / w),
        {"m": m, "c": c, "k": k, "a": a, "v": v, "s": start},
        lambda t: (
            (a * np.exp(slow * (t - start)) + share * (np.exp(fast * (t - start)) - np.exp(slow * (t - start)))).real
        ),
    )


def driven(random):
    w, force = _spread(random, -5, 8), _spread(random, -10, 10)
    (drive,) = _rounded(w * _spread(random, -1.5, 1.5))
    return (
        "y'' + w^2*y = f*cos(d*t)",
        "y(0) = 0; y'(0) = 0",
        (-random.integers(2) * 20 / w, _spread(random, 0, 2) / w),
        {"w": w, "f": force, "d": drive},
        lambda t: 2 * force * np.sin((w + drive) * t / 2) * np.sin((w - drive) * t / 2) / ((w - drive) * (w + drive)),
    )


def logistic(random):
    rate, size = _spread(random, -8, 8), _spread(random, -12, 12)
    (a,) = _rounded(size * _spread(random, -12, 3))
    return (
        "y' = r*y*(1 - y/K)",
        "y(0) = a",
        (0, _spread(random, -1, 3) / rate),
        {"r": rate, "K": size, "a": a},
        lambda t: size / (1 + (size / a - 1) * np.exp(-rate * t)),
    )


def duffing(random):
    import mpmath

    w, a = _spread(random, -5, 5), _spread(random, -8, 8)
    (b,) = _rounded(w * w / a**2 * _spread(random, -2, 3))
    rate = np.sqrt(w * w + b * a * a)
    shape = b * a * a / (2 * rate**2)
    period = 4 * LONG(str(mpmath.ellipk(mpmath.mpf(float(shape)))))
    return (
        "y'' + w^2*y + b*y^3 = 0",
        "y(0) = a; y'(0) = 0",
        (0, _spread(random, 0, 2) / rate),
        {"w": w, "b": b, "a": a},
        lambda t: a * special.ellipj((rate * t % period).astype(float), float(shape))[1],
    )


def stiff(random):
    w, a = _spread(random, -5, 5), _spread(random, -8, 8)
    (rate,) = _rounded(w * _spread(random, 0, 10))
    return (
        "y' = -r*(y - a*cos(w*t)) - a*w*sin(w*t)",
        "y(0) = 3*a",
        (0, _spread(random, 0, 2) / w),
        {"r": rate, "w": w, "a": a},
        lambda t: a * (np.cos(w * t) + 2 * np.exp(-rate * t)),
    )


def chain(random):
    unit, a, gain = _spread(random, -6, 6), _spread(random, -10, 10), _spread(random, -15, 15)
    p, q = _rounded(unit * _spread(random, -4, 4), unit * _spread(random, -4, 4))
    return (
        "x' = -p*x; y' = g*x - q*y",
        "x(0) = a; y(0) = 0",
        (0, _spread(random, -1, 3) / unit),
        {"p": p, "q": q, "g": gain, "a": a},
        lambda t: (
            a * np.stack([np.exp(-p * t), -gain * np.exp(-min(p, q) * t) * np.expm1(-abs(p - q) * t) / abs(p - q)], 1)
        ),
    )


def pulse(random):
    w, force = _spread(random, -6, 6), _spread(random, -8, 8)
    span = _spread(random, 0, 2) / w
    (on,) = _rounded(span * random.uniform(0.05, 0.8))
    (off,) = _rounded(on + span * _spread(random, -6, -1))

    def exact(t):
        now, until = np.maximum(t, on), np.clip(t, on, off)
        return 2 * force / w**2 * np.sin(w * (now - (on + until) / 2)) * np.sin(w * (until - on) / 2)

    params = {"w": w, "f": force, "on": on, "off": off}
    return "y'' + w^2*y = where(on < t < off, f, 0)", "y(0) = 0; y'(0) = 0", (0, span), params, exact


def friction(random):
    w, a = _spread(random, -4, 4), _spread(random, -8, 8)
    (force,) = _rounded(a * w * w * _spread(random, -2, 0.2))
    dead = force / w**2
    swings = max(np.ceil((a - dead) / (2 * dead)), 0)

    def exact(t):
        angle = np.minimum(w * t, swings * np.arccos(LONG(-1)))
        done = np.floor(angle / np.arccos(LONG(-1)))
        return (-1) ** done * dead + (a - (2 * done + 1) * dead) * np.cos(angle)

    params = {"w": w, "f": force, "a": a}
    return "y'' + f*sign(y') + w^2*y = 0", "y(0) = a; y'(0) = 0", (0, _spread(random, 0, 2.3) / w), params, exact


def thrown(random):
    g, drag = _spread(random, -6, 6), _spread(random, -6, 6)
    limit, rate = np.sqrt(g / drag), np.sqrt(g * drag)
    (v,) = _rounded(limit * _spread(random, -2, 2))
    top = np.arctan(v / limit)
    return (
        "v' = -g - c*v*abs(v)",
        "v(0) = u",
        (0, _spread(random, -0.5, 2) / rate),
        {"g": g, "c": drag, "u": v},
        lambda t: limit * np.where(rate * t < top, np.tan(top - rate * t), np.tanh(top - rate * t)),
    )


def tank(random):
    a, rate = _spread(random, -8, 8), _spread(random, -6, 6)
    empty = 2 * np.sqrt(a) / rate
    span = (0, empty * _spread(random, -0.3, 1))
    return "h' = -k*sqrt(h)", "h(0) = a", span, {"k": rate, "a": a}, lambda t: a * np.maximum(1 - t / empty, 0) ** 2


def emden(random):
    k, a = _spread(random, -8, 8), _spread(random, -10, 10)
    span = (0, _spread(random, -1, 2.3) / k)
    conditions = "y(0) = a; y'(0) = 0"
    return "t*y'' + 2*y' + k^2*t*y = 0", conditions, span, {"k": k, "a": a}, lambda t: a * _over(np.sin, k * t)


def _over(function, x):
    return function(x + 1e-300) / (x + 1e-300)


def implicit(random):
    w, a = _spread(random, -4, 4), _spread(random, -6, 6)
    return (
        "y'/(a*w) + b*(y'/(a*w))^3 + y/a = cos(w*t) + b*cos(w*t)^3 + sin(w*t)",
        "y(0) = 0",
        (0, _spread(random, 0, 1.7) / w),
        {"w": w, "a": a, "b": _spread(random, -2, 1)},
        lambda t: a * np.sin(w * t),
    )


def layer(random):
    length, a, sign = _spread(random, -8, 8), _spread(random, -10, 10), random.choice([-1, 1])
    (width,) = _rounded(length * _spread(random, -6, 1))
    return (
        "e*y'' + s*y' = 0",
        "y(0) = a*(1 - s)/2; y(L) = a*(1 + s)/2",
        (0, length),
        {"e": width, "s": sign, "a": a, "L": length},
        lambda t: a * np.expm1(-(t if sign > 0 else length - t) / width) / np.expm1(-length / width),
    )


def standing_wave(random):
    length, a, phase = _spread(random, -8, 8), _spread(random, -10, 10), random.uniform(0, 6)
    k, h = _rounded(_spread(random, -1, 2.5) / length, _spread(random, -2, 2) / length)
    left, right = _rounded(
        a * k * np.cos(LONG(phase)), a * (k * np.cos(k * length + phase) + h * np.sin(k * length + phase))
    )
    sine = left / k
    cosine = (right - sine * (k * np.cos(k * length) + h * np.sin(k * length))) / (
        h * np.cos(k * length) - k * np.sin(k * length)
    )
    return (
        "y'' + k^2*y = 0",
        "y'(0) = p; y'(L) + h*y(L) = q",
        (0, length),
        {"k": k, "h": h, "p": left, "q": right, "L": length},
        lambda t: sine * np.sin(k * t) + cosine * np.cos(k * t),
    )


def periodic(random):
    period, force = _spread(random, -8, 8), _spread(random, -10, 10)
    w = 2 * np.arccos(LONG(-1)) / period
    c, k = _rounded(w * _spread(random, -2, 2), w * w * _spread(random, -2, 3))
    return (
        "y'' + c*y' + k*y = f*cos(2*pi*t/T)",
        "y(0) = y(T); y'(0) = y'(T)",
        (0, period),
        {"c": c, "k": k, "f": force, "T": period},
        lambda t: (force * np.exp(1j * w * t) / (k - w * w + 1j * c * w)).real,
    )


def beam(random):
    length, stiffness, load = _spread(random, -7, 4), _spread(random, -15, 12), _spread(random, -9, 9)
    return (
        "EI*w'''' = q",
        "w(0) = 0; w'(0) = 0; w(L) = 0; w''(L) = 0",
        (0, length),
        {"EI": stiffness, "q": load, "L": length},
        lambda t: load * t * t * (length - t) * (3 * length - 2 * t) / (48 * stiffness),
    )


def reaction(random):
    length, a, shift = _spread(random, -6, 6), _spread(random, -8, 8), _spread(random, -3, 1)
    rate, b = _rounded(6 / (a * (shift * length) ** 2), a / (1 + 1 / shift) ** 2)
    return (
        "y'' = r*y^2",
        "y(0) = a; y(L) = b",
        (0, length),
        {"r": rate, "a": a, "b": b, "L": length},
        lambda t: a / (1 + t / (shift * length)) ** 2,
    )


def pellet(random):
    radius, a = _spread(random, -8, 4), _spread(random, -10, 10)
    (k,) = _rounded(_spread(random, -1, 3) / radius)
    return (
        "y'' + 2*y'/t = k^2*y",
        "y'(0) = 0; y(R) = a",
        (0, radius),
        {"k": k, "a": a, "R": radius},
        lambda t: a * _over(np.sinh, k * t) / _over(np.sinh, k * radius),
    )


FAMILIES = (
    *(spring, driven, logistic, duffing, stiff, chain, pulse, friction, thrown, tank, emden, implicit),
    *(layer, standing_wave, periodic, beam, reaction, pellet),
)


def trial(family, seed, tol=1e-8):
    """Solves one draw. Returns the estimated error and the true one, at random points and in every window."""
    random = np.random.default_rng(seed)
    equation, conditions, span, params, exact = family(random)
    solution = oscjax.solve(equation, conditions, {"t": span}, params, tol=tol)
    edges = solution.edges
    t = np.concatenate([random.uniform(*map(float, span), 500), edges, edges[:-1] + 0.37 * np.diff(edges)])
    truth = exact(t.astype(LONG))
    return float(solution.error), float(np.max(abs(solution(t) - truth).max(axis=0) / abs(truth).max(axis=0)))
