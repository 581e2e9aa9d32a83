"""`fit` for sensors that share their modes, and for complex samples.

`recording` prepares the samples and `model` describes them. `proposals`, `onsets` and `search` choose the model with
the tools of `multichannel`, and `conversion` builds the result.
"""

from oscjax.signals.sensors.result import SharedOscillation

__all__ = ["SharedOscillation"]
