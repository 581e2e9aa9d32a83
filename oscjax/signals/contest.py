"""Whether a signal is a ringdown or a plain sum of modes: each is chosen by its own search, and `evidence` decides."""

import numpy as np
from jaxtyping import Float

from oscjax.signals.candidates import Candidate
from oscjax.signals.evidence import noise_floor, noise_length, sum_of_modes_length
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import frequency_penalty, parameter_penalty, trend_penalty
from oscjax.signals.refinement import refine
from oscjax.signals.restarts import Selection, select_model
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.fitting import RingdownFit
from oscjax.signals.ringdowns.search import at_optimum, best_ringdown, parameter_length
from oscjax.signals.robust import select_robustly
from oscjax.signals.scaling import ScaledSignal, part_of
from oscjax.signals.search import Overlap

# A sum of modes takes many of them, and seconds, to imitate one nonlinear oscillation. So the first search stops once
# modes overlap, and a ringdown of few modes that beats it need only beat a second search, of bounded work.
_FEW_MODES = 3
_SECOND_MODES = 6
_SECOND_WORK = 3e7  # See `WorkBudget`. It takes a tenth of a second or two.

# Enough overlapping modes follow any envelope, and a precise record always departs a little from `laws`. So a cluster
# of four, or of three that leave a smooth misfit too, is no rival to a ringdown within this share of the ringing.
_MAX_OVERLAPS = 2
_CLOSE_FIT = 0.05

_DRIVE = FitOptions(trend=0, onset=False)
_DRIVE_MODES = 2  # The forced motion, and the transient with which it builds up.
_MIN_DRIVE_SAMPLES = 24
_FIRST_SWINGS = np.array([1 / 8, 1 / 4, 1 / 2, 1])  # In cycles. See `_with_first_swing_apart`.


def best_account(signal: ScaledSignal, options: FitOptions) -> Selection | RingdownFit:
    """The model of a signal. A ringdown is sought only where modes overlap, or leave structure in the residuals."""
    try:
        if options.robust:
            full = select_robustly(signal, options)
        else:
            full = select_model(signal, options, stops_at_overlap=options.may_vary)
    except Overlap as stopped:
        ringdown = _sought_ringdown(signal, stopped.best, options)
        if ringdown and _is_clear_winner(ringdown, stopped.best) and _needs_no_full_search(ringdown, options):
            final = at_optimum(ringdown, signal)
            return final if final.converged else select_model(signal, options)
        full = select_model(signal, options)
    else:
        is_suspect = options.may_vary and (full.best.overlaps or full.is_structured)
        ringdown = _sought_ringdown(full.search.signal, full.best, options) if is_suspect else None
    # Where constant modes do as well as the ringdown, they are no answer if the search has split them into several.
    wins = _is_shorter if full.best.overlaps else _is_clear_winner
    if not (ringdown and wins(ringdown, full.best)):
        return full
    final = at_optimum(ringdown, full.search.signal)
    return final if final.converged else full


def _sought_ringdown(signal: ScaledSignal, rival: Candidate, options: FitOptions) -> RingdownFit | None:
    """The best ringdown, unless it is only a sum of modes."""
    fit = best_ringdown(signal, options, noise_floor(rival.projection.residuals, signal))
    if fit is None:
        return None
    is_whole = len(fit.model.stretches) == 1 and len(fit.residuals) == len(fit.signal.y)
    if is_whole and not fit.model.is_free.is_nonlinear.any():
        return None
    return fit


def _is_clear_winner(ringdown: RingdownFit, rival: Candidate) -> bool:
    """Whether it beats `rival`, and also its own modes with constant frequencies and decays."""
    return _is_shorter(ringdown, rival) and _is_shorter(ringdown, _as_sum_of_modes(ringdown))


def _as_sum_of_modes(fit: RingdownFit) -> Candidate:
    """The same modes with constant frequencies and decays, ringing throughout the record."""
    values = fit.model.values
    typical = values.amplitude.max(axis=1) / 2
    frequencies = laws.polynomial(values.frequency, typical)
    decays = laws.polynomial(values.damping, typical) / typical
    modes = tuple(
        Mode(frequency, decay, damped=decay > 0)
        for frequency, decay in zip(frequencies.tolist(), decays.tolist(), strict=True)
    )
    return Candidate(refine(fit.signal, SignalModel(modes, fit.model.degree)).projection)


def _needs_no_full_search(ringdown: RingdownFit, options: FitOptions) -> bool:
    """Whether a ringdown leaves too little for more modes to pay their way, or else beats the second search."""
    if ringdown.model.mode_count > _FEW_MODES:
        return False
    signal = ringdown.signal
    residuals = signal.weights * ringdown.off_baseline
    residuals[ringdown.samples.rows] = ringdown.residuals
    misfit = noise_length(residuals, noise_floor(ringdown.residuals, signal)) - len(residuals)
    if misfit < _FEW_MODES * frequency_penalty(signal.times):
        return True
    return _is_shorter(ringdown, select_model(signal, options, _SECOND_MODES, _SECOND_WORK).best)


def _is_shorter(ringdown: RingdownFit, rival: Candidate) -> bool:
    """Whether `ringdown` describes the whole record more briefly than both `rival` and noise alone do."""
    signal = ringdown.signal
    residuals = rival.projection.residuals
    if len(residuals) > len(signal.y):  # The ringdown was sought in a thinned record.
        residuals = residuals[rival.projection.signal.times.x.searchsorted(signal.times.x)]
    floor = min(noise_floor(ringdown.residuals, signal), noise_floor(residuals, signal))
    edges = np.array([0, *ringdown.model.stretches.ravel(), len(signal.y)])
    gaps = [np.arange(start, stop) for start, stop in edges.reshape(-1, 2) if stop > start]
    if _is_shorter_in_pieces(ringdown, rival, residuals, gaps, floor):
        return True
    finer = [piece for rows in gaps for piece in _with_first_swing_apart(ringdown, rows, floor)]
    return len(finer) > len(gaps) and _is_shorter_in_pieces(ringdown, rival, residuals, finer, floor)


def _is_shorter_in_pieces(
    ringdown: RingdownFit,
    rival: Candidate,
    residuals: Float[np.ndarray, " samples"],
    gaps: list[np.ndarray],
    floor: float,
) -> bool:
    """The same, if the rows outside the ringing are described as these `gaps`. `residuals` are the rival's.

    Cutting a record lets the noise differ between the pieces, so the rival may use the same cuts.
    """
    signal = ringdown.signal
    off_baseline = signal.weights * ringdown.off_baseline
    of_cuts = parameter_penalty(signal.count) * (len(ringdown.model.stretches) + len(gaps) - 1)

    in_pieces = sum(noise_length(residuals[rows], floor) for rows in [ringdown.samples.rows, *gaps]) + of_cuts
    of_rival = min(noise_length(residuals, floor), in_pieces) + sum_of_modes_length(rival)
    misfit = np.mean(ringdown.residuals**2) - noise_floor(ringdown.residuals, signal)
    is_imitation = rival.overlaps + (rival.correlation > 0) > _MAX_OVERLAPS
    if is_imitation and misfit < _CLOSE_FIT**2 * ringdown.energies.sum() / len(ringdown.residuals):
        of_rival = np.inf
    of_noise = noise_length(off_baseline, floor) + trend_penalty(signal.count, ringdown.model.degree)

    # A harmonic pays as much as a mode, so that the partials of a string stay modes. A plain fit wins a tie.
    is_plain = not (rival.overlaps or rival.correlation)
    harmonics = ringdown.model.is_free.harmonics.any(axis=(2, 3)).sum()
    surcharge = harmonics * frequency_penalty(signal.times) + parameter_penalty(signal.count) * (len(gaps) + is_plain)
    of_ringing = noise_length(ringdown.residuals, floor) + parameter_length(ringdown) + of_cuts + surcharge
    allowance = min(of_rival, of_noise) - of_ringing
    of_gaps = [_length_about_level(off_baseline[rows], floor) for rows in gaps]
    for index, rows in enumerate(gaps):
        if sum(map(len, gaps)) / 2 < allowance < sum(of_gaps) and len(rows) >= _MIN_DRIVE_SAMPLES:
            of_gaps[index] = min(of_gaps[index], _length_as_drive(signal, rows, off_baseline[rows], floor))
    return bool(sum(of_gaps) < allowance)


def _with_first_swing_apart(ringdown: RingdownFit, gap: np.ndarray, floor: float) -> list[np.ndarray]:
    """The rows of a gap, with up to a cycle before the next stretch as a second piece if that is shorter to describe.

    The first swing after a release may follow the laws too poorly to count as ringing. Left at the end of a slow pull,
    it would make all of that pass for broadband noise.
    """
    signal = ringdown.signal
    x = signal.times.x
    if gap[-1] == len(x) - 1:
        return [gap]
    off_baseline = signal.weights * ringdown.off_baseline
    of_piece = 2 * parameter_penalty(signal.count)  # For its cut and its level.

    def length(pieces: list[np.ndarray]) -> float:
        return sum(_length_about_level(off_baseline[rows], floor) + of_piece for rows in pieces)

    period = 1 / ringdown.model.values.frequency[0, 0]
    cuts = x[gap].searchsorted(x[gap[-1] + 1] - period * _FIRST_SWINGS)
    in_two = [np.split(gap, [cut]) for cut in cuts if 0 < cut < len(gap)]
    return min([[gap], *in_two], key=length)


def _length_about_level(values: Float[np.ndarray, " rows"], floor: float) -> float:
    return float(noise_length(values - values.mean(), floor))


def _length_as_drive(signal: ScaledSignal, rows: np.ndarray, values: Float[np.ndarray, " rows"], floor: float) -> float:
    """That of some samples outside the free ringing, as a forced oscillation and noise."""
    part = part_of(signal, rows, values)
    drive = select_model(part, _DRIVE, _DRIVE_MODES, _SECOND_WORK).best
    own_floor = floor / part.scale**2
    return float(noise_length(drive.projection.residuals, own_floor) + sum_of_modes_length(drive))
