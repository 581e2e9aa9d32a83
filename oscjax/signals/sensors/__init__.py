"""`fit` for sensors that share their modes, and for complex samples.

`channels`, `candidates`, `stepwise`, `uncertainty`, `diagnostics` and `fitted` know nothing of time, and `resonance`
builds on them too. The other files are the damped sinusoids: `recording`, `model`, `proposals`, `search`, `conversion`.
"""

from oscjax.signals.sensors.result import SharedOscillation

__all__ = ["SharedOscillation"]
