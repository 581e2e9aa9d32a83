"""`fit_resonance`: resonant frequencies and quality factors from a swept measurement.

`sweep` prepares the samples, `lines` and `model` describe them, `proposals` and `search` choose the model with the
tools of `multichannel`, for each of the `readings` of the values. `peaks` gives each peak one line, and `conversion`
builds the result.
"""

from oscjax.signals.resonance.api import fit_resonance
from oscjax.signals.resonance.result import Resonance

__all__ = ["Resonance", "fit_resonance"]
