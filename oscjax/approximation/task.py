"""What is to be approximated, in the one form that every method takes."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from oscjax.approximation.holes import Holes
from oscjax.approximation.replicates import Labels
from oscjax.approximation.samples import Samples
from oscjax.approximation.warps import Warps

MIN_SAMPLES = 4  # The two outermost, one between them to train on, and one to test on.
MAX_NUMBERS = 10**8  # In all samples together: 800 MB, of which training makes a few copies.
MAX_VALUE = 1e250  # Output weights are larger than the values, and must not overflow.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """Samples to train on and to test on, with the names and shapes that the result will have.

    Attributes:
        inputs: The inputs' names.
        names: The outputs' names.
        scalar: Whether the one output has no axis of its own.
        domain: The box that the samples fill.
        train: What to learn from, in an order that makes any first few rows a fair sample.
        test: What the error is measured on.
        held_out: Whether `test` was taken from the user's samples, so that the final model may learn from it too.
        matrix: Whether the inputs came as a matrix.
        margin: How far outside the domain a network answers, as a share of each input's range.
        replicates: For a table, labels of the training samples that are equal for those at one input.
        holes: The parts of the domain in which a table has no samples, if any.
        notes: What was left out of a table.
        resampled: For a function whose samples are ours to choose: the same task with a given count of samples, which
            are evenly spread after the given warps.
    """

    inputs: tuple[str, ...]
    names: tuple[str, ...]
    scalar: bool
    domain: Float[np.ndarray, "inputs 2"]
    train: Samples
    test: Samples
    held_out: bool = False
    matrix: bool = False
    margin: float = 0.0
    replicates: Labels | None = None
    holes: Holes | None = None
    notes: tuple[str, ...] = ()
    resampled: Callable[[int, Warps | None], "Task"] | None = None

    def train_and_test(self) -> Samples:
        """The training samples, followed by the test samples."""
        return Samples(np.concatenate([self.train.x, self.test.x]), np.concatenate([self.train.y, self.test.y]))


def numbered_names(letter: str, count: int) -> tuple[str, ...]:
    """Names for columns that have none.

    >>> numbered_names("x", 1), numbered_names("x", 2)
    (('x',), ('x0', 'x1'))
    """
    if count == 1:
        return (letter,)
    return tuple(f"{letter}{index}" for index in range(count))
