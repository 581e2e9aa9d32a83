"""The initial-value problems of equations.toml as first-order systems, for solvers that take a right-hand side."""

import math


def systems(m=math):
    """`{name: (state at 0, rates)}`, with the functions of module `m`. The first entry of a state is compared."""

    def spring(mass, damping, stiffness):
        return lambda t, y: (y[1], -(damping * y[1] + stiffness * y[0]) / mass)

    def van_der_pol(mu):
        return lambda t, y: (y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0])

    def lagaris1(x, y):
        ratio = (1 + 3 * x * x) / (1 + x + x**3)
        return (x**3 + 2 * x + x * x * ratio - (x + ratio) * y[0],)

    def lagaris4(x, y):
        sine = m.sin(x)
        return m.cos(x) + y[0] * y[0] + y[1] - (1 + x * x + sine * sine), 2 * x - (1 + x * x) * sine + y[0] * y[1]

    def duffing(t, y):
        return y[1], 0.53 * m.cos(t) - 0.2 * (y[0] * y[0] - 1) * y[1] + y[0] - y[0] ** 3

    def lorenz(t, y):
        return 10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 * y[2] / 3

    def predator_prey(t, y):
        return 2 * y[0] - 0.04 * y[0] * y[1], 0.02 * y[0] * y[1] - 1.06 * y[1]

    return {
        "lagaris1": ([1], lagaris1),
        "lagaris2": ([0], lambda t, y: (m.exp(-t / 5) * m.cos(t) - y[0] / 5,)),
        "lagaris3_initial": ([0, 1], lambda x, y: (y[1], -m.exp(-x / 5) * m.cos(x) / 5 - y[1] / 5 - y[0])),
        "lagaris4": ([0, 1], lagaris4),
        "oscillator20": ([1, 0], spring(1, 4, 400)),
        "oscillator80": ([1, 0], spring(1, 4, 6400)),
        "thousand_periods": ([0, 1], lambda t, y: (y[1], -y[0])),
        "start_in_the_middle": ([1, 0], lambda t, y: (y[1], -2 * y[0])),
        "rlc_in_si_units": ([1e-7, 0], spring(1e-2, 120, 4e7)),
        "resonance_from_rest": ([0, 0], lambda t, y: (y[1], m.sin(2 * t) - 4 * y[0])),
        "force_switched_on": ([1, 0], lambda t, y: (y[1], (t > 10) - y[0])),
        "logistic": ([0.01], lambda t, y: (y[0] * (1 - y[0]),)),
        "singular_at_the_start": (
            [1, 0],
            lambda r, y: (y[1], -2 * y[1] / (r + 1e-300) - y[0] ** 5 / (1 + 2 * (r == 0))),
        ),
        "pendulum": ([2.5, 0], lambda t, y: (y[1], -m.sin(y[0]))),
        "driven_duffing_van_der_pol": ([0.1, -0.2], duffing),
        "van_der_pol": ([2, 0], van_der_pol(10)),
        "van_der_pol_stiff": ([2, 0], van_der_pol(1000)),
        "predator_prey": ([100, 15], predator_prey),
        "lorenz": ([-8, 7, 27], lorenz),
    }
