"""Which eigenvalues are wanted, in which order, and what each one's error is measured against.

The solvers work with μ, a power of the eigenvalue; see `EigenProblem.exponent`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float
from scipy.optimize import linear_sum_assignment

from oscjax.core.arrays import EPS
from oscjax.numerics.linalg import unit_columns

GUARDS = 2  # Eigenvalues that are computed beyond those wanted. They tell the spacing.
REPEATED = 1e-9  # Relatively closer values are one repeated value.

_VANISHING = 1e-4  # A value below this share of the next larger one is measured against that one.
_ON_AXIS = 1e-9  # A relatively smaller real or imaginary part comes from rounding, which may split a repeated value.
_MIRRORED = 1e-5  # How closely a value must match the image of another to be its partner.
_DEFECT_ROUNDING = 1e4 * EPS  # Rounding of this size splits a Jordan block of size m by its mth root.
_SPLIT_IN_ERRORS = 30.0  # A few random trials may move a value by much less than the worst case.
_NOISE_IN_ERRORS = 1e3  # The bound from the algebra leaves out the rounding of the matrices, and their conditioning.
_MAX_DEFECT_SPLIT = 1e-3  # That root for m = 4.
_PARALLEL = 1e-5  # One minus the cosine between the eigenvectors that come from one Jordan block.


class Spectrum(NamedTuple):
    """Values of μ, their vectors, and a bound on each value's error from the algebra alone."""

    values: Complex[np.ndarray, " modes"]
    vectors: Complex[np.ndarray, "size modes"]
    errors: Float[np.ndarray, " modes"]

    def take(self, index: np.ndarray | slice) -> "Spectrum":
        """Some of the modes."""
        return Spectrum(self.values[index], self.vectors[:, index], self.errors[index])


@dataclasses.dataclass(frozen=True)
class Target:
    """What to look for.

    Attributes:
        count: How many eigenvalues.
        near: The point that they are to be nearest to, unless there is a `direction`.
        exponent: μ is this power of the eigenvalue.
        is_real: Whether the problem is real, so that complex values come in conjugate pairs.
        is_mirrored: Whether the values come in pairs whose real parts are opposite.
        direction: 1 for the lowest values of a real spectrum, -1 for the highest, and 0 for the nearest.
    """

    count: int
    near: complex
    exponent: int = 1
    is_real: bool = True
    is_mirrored: bool = False
    direction: int = 0

    @property
    def folded_near(self) -> complex:
        """`near`, or its mirror image among the values that are given."""
        near = complex(self.eigenvalues(np.array([self.near**self.exponent]))[0]) if self.exponent > 1 else self.near
        return complex(abs(near.real) if self.is_mirrored else near.real, abs(near.imag) if self.is_real else near.imag)

    @property
    def centre(self) -> complex:
        """The value of μ at `near`, as a float if it is real."""
        centre = self.folded_near**self.exponent
        return centre if abs(centre.imag) > EPS * abs(centre) else centre.real

    def eigenvalues(self, values: Complex[np.ndarray, " modes"]) -> Complex[np.ndarray, " modes"]:
        """From μ to its principal root. Of two roots on the imaginary axis, that is the upper one."""
        if self.exponent == 1:
            return values
        is_negative = (values.real < 0) & (np.abs(values.imag) <= _ON_AXIS * np.abs(values))
        upper = np.where(is_negative, values.real + 1j * np.abs(values.imag), values) + 0j
        return np.sqrt(upper) if self.exponent == 2 else upper ** (1 / self.exponent)

    def distances(self, values: Complex[np.ndarray, " modes"]) -> Float[np.ndarray, " modes"]:
        """From `near` to the eigenvalues that belong to these μ."""
        return np.abs(self.eigenvalues(values) - self.folded_near)


def relative_scales(values: Complex[np.ndarray, " modes"]) -> Float[np.ndarray, " modes"]:
    """What each value's error is divided by: its magnitude, or if it vanishes beside the next larger one, that one's.

    >>> relative_scales(np.array([1e-15, 0.0, -2.0, 5.0])).tolist()
    [2.0, 2.0, 2.0, 5.0]
    """
    magnitudes = np.abs(values)
    rising = np.sort(magnitudes)
    after_gaps = rising[1:][rising[:-1] < _VANISHING * rising[1:]]
    return np.maximum(magnitudes, after_gaps[-1] if len(after_gaps) else 0.0)


def clusters(values: np.ndarray, gaps: Float[np.ndarray, " modes"]) -> list[np.ndarray]:
    """The modes in groups, each of those whose values lie within the first one's entry of `gaps` from its value."""
    groups = []
    is_left = np.ones(len(values), bool)
    for index, value in enumerate(values):
        if is_left[index]:
            groups.append(np.flatnonzero(is_left & (np.abs(values - value) <= gaps[index])))
            is_left[groups[-1]] = False
    return groups


def is_mirrored(values: Complex[np.ndarray, " modes"], among: Complex[np.ndarray, " all"]) -> bool:
    """Whether some of `values` lie off the imaginary axis, and each has a partner of opposite real part."""
    slack = _MIRRORED * relative_scales(values)
    if not np.any(np.abs(values.real) > slack):
        return False
    mirrors = (-values, -values.conj())
    return any(np.all(np.abs(images[:, None] - among).min(axis=1) <= slack) for images in mirrors)


def ranked(spectrum: Spectrum, target: Target, knows_sensitivity: bool = False) -> Spectrum:
    """One value of each pair, the most wanted first.

    `knows_sensitivity` says that the errors already hold all that rounding can do, such as splitting a Jordan block.
    """
    spectrum = _with_defects_merged(spectrum, knows_sensitivity)
    if target.is_real:
        spectrum = _with_real_repeats(spectrum)
    values = spectrum.values
    is_given = np.ones(len(values), bool)
    if target.is_real:
        is_given &= values.imag >= 0
    if target.is_mirrored:
        is_given &= _is_right_of_axis(values)
    given = spectrum.take(is_given)
    keys = target.direction * given.values.real if target.direction else target.distances(given.values)
    return given.take(np.argsort(keys, kind="stable"))


def _is_right_of_axis(values: Complex[np.ndarray, " modes"]) -> Bool[np.ndarray, " modes"]:
    """Of a pair on the imaginary axis the upper counts, and a value there without a partner does too."""
    slack = _MIRRORED * relative_scales(values)
    has_partner = np.abs(values[:, None] + values).min(axis=1, initial=np.inf) <= slack
    is_lower_partner = has_partner & (values.imag < -slack)
    return (values.real > slack) | ((values.real >= -slack) & ~is_lower_partner)


def _with_defects_merged(spectrum: Spectrum, knows_sensitivity: bool) -> Spectrum:
    """Rounding splits a Jordan block, as at critical damping, but leaves its mean accurate.

    The double zero of a rigid motion is a ± pair, and so is given once.
    """
    values = spectrum.values.astype(complex)
    scales = relative_scales(values)
    is_close = np.abs(values[:, None] - values) <= _MAX_DEFECT_SPLIT * scales
    errors = spectrum.errors.copy()
    directions = spectrum.vectors / np.linalg.norm(spectrum.vectors, axis=0)
    is_kept = np.ones(len(values), bool)
    is_merged = np.zeros(len(values), bool)
    for index in np.flatnonzero(is_close.sum(axis=1) > 1):
        neighbours = np.flatnonzero(is_close[index] & ~is_merged)
        cosines = np.abs(directions[:, index].conj() @ directions[:, neighbours])
        block = neighbours[cosines >= 1 - _PARALLEL]
        if len(block) < 2:
            continue
        mean = values[block].mean()
        widest_split = _DEFECT_ROUNDING ** (1 / len(block)) * scales[index]
        if knows_sensitivity:
            widest_split = min(widest_split, _SPLIT_IN_ERRORS * errors[block].max())
        if np.abs(values[block] - mean).max() <= widest_split:
            errors[block] = np.minimum(errors[block], _DEFECT_ROUNDING * scales[index])
            values[block] = mean if abs(mean.imag) > _ON_AXIS * scales[index] else mean.real
            is_merged[block] = True
            is_kept[block[1::2]] = abs(mean) > _ON_AXIS * scales[index]
    return spectrum._replace(values=values, errors=errors).take(is_kept)


def _with_real_repeats(spectrum: Spectrum) -> Spectrum:
    """A repeated real value that came out as a conjugate pair has that pair's real and imaginary part as vectors."""
    values, vectors, errors = spectrum
    is_converged = errors <= _ON_AXIS * relative_scales(values)
    is_real = np.abs(values.imag) <= np.maximum(_ON_AXIS * np.abs(values), _NOISE_IN_ERRORS * errors * is_converged)
    turned = unit_columns(vectors)
    real_vectors = np.where(values.imag < 0, turned.imag, turned.real)
    return Spectrum(
        np.where(is_real, values.real, values),
        np.where(is_real, real_vectors, vectors),
        errors + is_real * np.abs(values.imag),
    )


def matched(
    values: Complex[np.ndarray, " modes"], others: Complex[np.ndarray, " others"]
) -> Complex[np.ndarray, " modes"]:
    """For each value, a different one of `others`, so that they are as close as can be; infinity if none is left."""
    rows, columns = linear_sum_assignment(np.abs(values[:, None] - others))
    partners = np.full(len(values), np.inf, complex)
    partners[rows] = others[columns]
    return partners


class Eigenvalues(NamedTuple):
    """The eigenvalues themselves as they are reported, with absolute errors; and the largest relative error."""

    values: np.ndarray
    errors: Float[np.ndarray, " modes"]
    error: float
    order: np.ndarray  # The place of each in the spectrum that it came from.


def reported(values: np.ndarray, errors: np.ndarray, scales: np.ndarray, target: Target, tol: float) -> Eigenvalues:
    """From values of μ. A real or imaginary part that is within its error is zero, and a real spectrum is sorted.

    An error is relative to its own value, unless that is too near zero for `tol`. Then it is relative to `scales`.
    """
    real, imaginary = (np.where(np.abs(part) > errors, part, 0) for part in (values.real, values.imag))
    cleaned = np.where(np.isfinite(errors), real + 1j * imaginary, values)
    roots = target.eigenvalues(cleaned)

    scales = np.where(scales > 0, scales, 1.0)
    root_scales = scales ** (1 / target.exponent)
    is_zero = cleaned == 0
    slopes = np.where(is_zero, root_scales / scales, np.abs(roots / np.where(is_zero, 1, cleaned)) / target.exponent)
    root_errors = errors * slopes
    is_own_scale = ~is_zero & (root_errors <= tol * np.abs(roots))
    relative_errors = root_errors / np.where(is_own_scale, np.abs(roots), root_scales)

    is_real = not roots.imag.any()
    order = np.argsort(roots.real, kind="stable") if is_real and not target.direction else np.arange(len(roots))
    final = roots.real if is_real else roots
    return Eigenvalues(final[order], root_errors[order], float(relative_errors.max(initial=0.0)), order)
