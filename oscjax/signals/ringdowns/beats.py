"""A first model of two modes that beat, as coupled pendulums do. Their envelope falls and rises with no strike."""

import numpy as np

from oscjax.signals.evidence import cosine_transform
from oscjax.signals.options import FitOptions
from oscjax.signals.restarts import select_model
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.envelope import CARRIER_BAND, Envelope
from oscjax.signals.ringdowns.fields import Oscillators
from oscjax.signals.ringdowns.fitting import RingdownModel
from oscjax.signals.ringdowns.start import whole_model
from oscjax.signals.scaling import ScaledSignal, part_of

_TWO_MODES = FitOptions(modes=2, damped=True, trend=0)
_WORK = 3e6  # See `WorkBudget`. It is enough to find two strong modes.
_LONGEST_FALL = 0.5  # Of the record. The envelope falls for half of a beat.
_MIN_BEATS = 1.0  # In the record. Two modes that are closer can imitate any smooth fall.
# What is left near the modes, over the weaker one's energy. Repeated strikes have sidebands on both sides of their
# frequency, so two modes leave about as much as the weaker one holds.
_MAX_REMAINDER = 0.2


def beating_model(signal: ScaledSignal, falls: list[Envelope], options: FitOptions) -> RingdownModel | None:
    """Two modes that ring to the end of the record, if their beat explains the `falls` of the envelope."""
    if options.modes == 1 or any(np.ptp(fall.x) > _LONGEST_FALL for fall in falls):
        return None
    x = signal.times.x
    first = int(x.searchsorted(falls[0].x[0])) if len(falls) > 1 else 0  # A pull may come before the first of several.
    rows = np.arange(first, len(x))
    part = part_of(signal, rows, signal.y[rows])
    pair = select_model(part, _TWO_MODES, work=_WORK).best
    if len(pair.model.modes) < 2 or not np.isfinite(pair.cost):
        return None
    cycles, e_foldings = pair.model.rates.reshape(2, -1)
    is_resolved = np.ptp(cycles) > _MIN_BEATS + abs(e_foldings).sum() / (2 * np.pi)
    if not is_resolved or cycles.max() > CARRIER_BAND * cycles.min():
        return None
    coefficients = cosine_transform(pair.projection.residuals)  # There are two for each cycle.
    near = coefficients[int(2 * cycles.min() / CARRIER_BAND) : int(2 * cycles.max() * CARRIER_BAND)]
    if near @ near > _MAX_REMAINDER * pair.energies.min():
        return None

    rows = rows[pair.model.onset :]
    first = int(rows[0])
    frequencies = cycles / part.times.span
    decays = np.maximum(e_foldings, 0) / part.times.span
    waves = np.exp(np.outer(x[rows] - x[first], 2j * np.pi * frequencies - decays))
    columns = np.hstack([waves.real, -waves.imag, np.ones((len(rows), 1))])
    cosines, sines = np.linalg.lstsq(columns, signal.y[rows])[0][:-1].reshape(2, 2, 1)

    values = Oscillators.zeros(modes=2, stretches=1, baseline_terms=len(signal.polynomials))
    values.amplitude[:] = np.hypot(cosines, sines)
    values.phase[:] = np.arctan2(sines, cosines)
    values.frequency[:, 0] = frequencies
    values.damping[:, laws.VISCOUS] = decays
    return whole_model(signal, np.array([[first, len(x)]]), values, options)
