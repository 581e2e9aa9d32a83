"""The model of a signal, without its linear coefficients.

    y = Σ p_j P_j(2x - 1) + [x < onset] jump + [x >= onset] Σ exp(-g (x - anchor)) (a cos 2πfx + b sin 2πfx)

P_j are Legendre's polynomials. A mode's anchor is the end of the ringing at which it is largest.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float


class Mode(NamedTuple):
    """One damped sinusoid.

    Attributes:
        damped: Whether its decay is fitted. If not, the decay is 0.
        fixed: Whether the caller has set its frequency.
        cosine_only: Whether it lies at frequency 0 or at the Nyquist frequency, where the sine vanishes.
    """

    frequency: float
    decay: float = 0.0
    damped: bool = False
    fixed: bool = False
    cosine_only: bool = False

    @property
    def has_free_frequency(self) -> bool:
        return not (self.fixed or self.cosine_only)

    @property
    def parameter_count(self) -> int:
        amplitudes = 1 if self.cosine_only else 2
        return amplitudes + self.has_free_frequency + self.damped

    def steady(self) -> "Mode":
        """The same with no decay."""
        return self._replace(decay=0.0, damped=False)


class SignalModel(NamedTuple):
    """The modes, the degree of the trend, and the index of the first sample that rings."""

    modes: tuple[Mode, ...] = ()
    degree: int = 0
    onset: int = 0

    def without_mode(self, index: int) -> "SignalModel":
        return self._replace(modes=self.modes[:index] + self.modes[index + 1 :])

    def with_mode(self, mode: Mode) -> "SignalModel":
        return self._replace(modes=(*self.modes, mode))

    def replacing_mode(self, index: int, mode: Mode) -> "SignalModel":
        return self._replace(modes=(*self.modes[:index], mode, *self.modes[index + 1 :]))

    def with_rates(self, rates: Float[np.ndarray, " rates"]) -> "SignalModel":
        """The same with other `rates`."""
        frequencies, decays = rates.reshape(2, -1).tolist()
        modes = (
            Mode(frequency, decay, mode.damped, mode.fixed, mode.cosine_only)
            for mode, frequency, decay in zip(self.modes, frequencies, decays, strict=True)
        )
        return SignalModel(tuple(modes), self.degree, self.onset)

    @property
    def rates(self) -> Float[np.ndarray, " rates"]:
        """The nonlinear parameters: each frequency, and then each decay."""
        return np.array([mode.frequency for mode in self.modes] + [mode.decay for mode in self.modes])

    @property
    def is_free_rate(self) -> Bool[np.ndarray, " rates"]:
        """Which of the `rates` are fitted."""
        return np.array([mode.has_free_frequency for mode in self.modes] + [mode.damped for mode in self.modes], bool)

    @property
    def baseline_count(self) -> int:
        """The number of linear coefficients that belong to no mode: the trend's, and the jump if there is an onset."""
        return self.degree + (2 if self.onset else 1)

    @property
    def linear_count(self) -> int:
        """The number of linear coefficients: the baseline's, each mode's cosine, and each mode's sine."""
        return self.baseline_count + 2 * len(self.modes)

    @property
    def parameter_count(self) -> int:
        """The number of parameters that are fitted."""
        return self.baseline_count + sum(mode.parameter_count for mode in self.modes)
