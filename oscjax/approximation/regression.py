"""The least-squares polynomial, by QR in the Chebyshev basis, and the choice of its degree by cross-validation."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev

from oscjax.approximation.base import shared_fields
from oscjax.approximation.polynomial import Polynomial, as_point, exponents_up_to, tensor_products, term_count
from oscjax.approximation.replicates import equal_rows, group_means
from oscjax.approximation.ridge import qr_factor
from oscjax.approximation.samples import Samples, from_unit, moments_of, to_unit
from oscjax.approximation.task import Task
from oscjax.core.arrays import EPS

_RANK_TOLERANCE = 1e-13  # Relative singular values below this are rounding errors.
_SAMPLES_PER_TERM_COUNTED = 100  # Distinct points are counted among the first few samples, as sorting all is slow.

# The search for a degree is one QR factorisation. These limits keep it below a second.
_MAX_SEARCHED_DEGREE = 60
_MAX_SEARCHED_TERMS = 500
_MAX_SEARCHED_SAMPLES = 4096
_ERROR_SLACK = 1.02  # The lowest degree whose error is within this factor of the least is taken.
_ROUNDING_ERROR = 1e-14  # Of standardised outputs. It is added to every degree's error, so that exact fits tie.
_MIN_FREEDOM = 1e-15  # Of one minus a sample's leverage, which rounding may take to zero.

# Outside the domain, a polynomial answers until its error may have grown by this factor...
_MAX_ERROR_GROWTH = 30.0
_NEGLIGIBLE_ERROR = 1e-6  # ...or to this share of the output's spread, if that is further.


def regress(task: Task, degree: int | None = None, centre: Any = None) -> Polynomial:
    """The least-squares polynomial; by default, of the degree that best predicts each sample from the others."""
    point = as_point(centre, task.inputs, task.domain)
    if degree is None:
        degree = _best_degree(task)
    exponents = _identifiable_exponents(task, degree)
    terms = len(exponents)
    distinct = len(np.unique(task.train.x[: _SAMPLES_PER_TERM_COUNTED * terms], axis=0))
    if terms > distinct:
        raise ValueError(
            f"Degree {degree} has {terms:,} terms, but there are only {distinct:,} distinct points to train on. "
            "Lower degree."
        )

    def fit(samples: Samples) -> Polynomial:
        factor = qr_factor(functools.partial(_features, task.domain, exponents), samples)
        coefficients = np.linalg.lstsq(factor[:, :terms], factor[:, terms:], rcond=_RANK_TOLERANCE)[0]
        fields = shared_fields(task, np.abs(coefficients).sum(axis=0).max())
        return Polynomial(
            **fields, degree=int(degree), taylor=False, centre=point, exponents=exponents, coefficients=coefficients
        )

    model = fit(task.train)
    model = fit(task.train_and_test()).checked(task, earlier=model) if task.held_out else model.checked(task)
    return model.replace(bounds=_reach(model, task))


def _reach(model: Polynomial, task: Task) -> Float[np.ndarray, "inputs 2"]:
    """The domain, widened for as far as the polynomial's error stays moderate.

    That error is mostly the first term left out, which grows as T_(degree+1) outside [-1, 1]. So an exact fit of low
    degree reaches far, and a rough one of high degree hardly at all.
    """
    relative_error = max(np.max(model.max_error / moments_of(task.train.y).spread), EPS)
    growth = max(_MAX_ERROR_GROWTH, _NEGLIGIBLE_ERROR / relative_error)
    reach = np.cosh(np.arccosh(growth) / (model.degree + 1))
    return from_unit(np.array([[-reach], [reach]]), task.domain).T


def _identifiable_exponents(task: Task, degree: int) -> Int[np.ndarray, "terms inputs"]:
    """The exponents up to `degree`, without those that an input with few values cannot tell from lower ones."""
    exponents = exponents_up_to(len(task.inputs), degree, "degree")
    if len(task.inputs) == 1:  # Too high a degree is then refused, not lowered.
        return exponents
    levels = np.array([len(np.unique(column)) for column in task.train.x.T])
    return exponents[(exponents < levels).all(axis=1)]


def _features(
    domain: Float[np.ndarray, "inputs 2"],
    exponents: Int[np.ndarray, "terms inputs"],
    x: Float[np.ndarray, "samples inputs"],
) -> Float[np.ndarray, "samples terms"]:
    return tensor_products(chebyshev.chebvander(to_unit(x, domain), exponents.max()), exponents)


def _best_degree(task: Task) -> int:
    """The lowest degree whose leave-one-out error is about the least. Replicates are left out as one, their mean."""
    samples = task.train
    if task.replicates is not None:
        labels = equal_rows(task.replicates[:, None])
        samples = Samples(group_means(samples.x, labels), group_means(samples.y, labels))
    samples = samples[:_MAX_SEARCHED_SAMPLES]
    distinct = len(np.unique(samples.x, axis=0))
    max_terms = min(_MAX_SEARCHED_TERMS, max(distinct - 1, 1))
    degrees = [degree for degree in range(_MAX_SEARCHED_DEGREE + 1) if term_count(samples.inputs, degree) <= max_terms]
    exponents = _identifiable_exponents(task, degrees[-1])
    features = _features(task.domain, exponents, samples.x)
    targets = moments_of(samples.y).standardised(samples.y)
    errors = leave_one_out_errors(features, exponents.sum(axis=1), targets) + _ROUNDING_ERROR
    return int(np.argmax(errors <= _ERROR_SLACK * errors.min()))


def leave_one_out_errors(
    features: Float[np.ndarray, "samples terms"],
    term_degrees: Int[np.ndarray, " terms"],
    targets: Float[np.ndarray, "samples outputs"],
) -> Float[np.ndarray, " degrees"]:
    """For each degree from zero, the mean absolute error in predicting each sample from the others.

    That error is the residual over one minus the leverage (Allen's PRESS, 1974). The terms come in order of degree, so
    one QR factorisation gives both for all degrees.
    """
    orthonormal = np.linalg.qr(features).Q
    residuals = targets
    leverages = np.zeros(len(targets))
    errors = []
    for degree in range(term_degrees.max() + 1):
        added = orthonormal[:, term_degrees == degree]
        residuals = residuals - added @ (added.T @ residuals)
        leverages = leverages + (added**2).sum(axis=1)
        errors.append(np.mean(np.abs(residuals) / np.maximum(1 - leverages, _MIN_FREEDOM)[:, None]))
    return np.array(errors)
