"""Kronecker products applied one factor at a time (sum factorisation; Orszag, 1980)."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

Matrix: TypeAlias = csr_array | np.ndarray


def apply_along(matrix: Matrix, array: np.ndarray, axis: int) -> np.ndarray:
    """`matrix` applied along one axis of `array`."""
    moved = array.swapaxes(0, axis)
    columns = np.ascontiguousarray(moved).reshape(len(moved), -1)
    if columns.dtype == complex and matrix.dtype == float:  # A quarter of the work of a complex product.
        product = (matrix @ columns.view(float)).view(complex)
    else:
        product = matrix @ columns
    return product.reshape(matrix.shape[0], *moved.shape[1:]).swapaxes(0, axis)


def apply_kronecker(matrices: Sequence[Matrix], array: np.ndarray) -> np.ndarray:
    """One matrix applied along each leading axis of `array`. Those that shrink it most go first.

    >>> apply_kronecker([np.ones((1, 2)), np.eye(3)], np.arange(6.0).reshape(2, 3)).tolist()
    [[3.0, 5.0, 7.0]]
    """
    growths = [matrix.shape[0] / matrix.shape[1] for matrix in matrices]
    for axis in sorted(range(len(matrices)), key=growths.__getitem__):
        array = apply_along(matrices[axis], array, axis)
    return array


def with_block_length(array: np.ndarray, axis: int, old: int, new: int) -> np.ndarray:
    """Each run of `old` entries along `axis`, cut or padded with zeros to `new`.

    >>> with_block_length(np.arange(1.0, 5), 0, 2, 3).tolist()
    [1.0, 2.0, 0.0, 3.0, 4.0, 0.0]
    """
    before = array.shape[:axis]
    after = array.shape[axis + 1 :]
    blocks = array.reshape(-1, old, math.prod(after))
    resized = np.zeros((len(blocks), new, blocks.shape[2]), array.dtype)
    resized[:, :old] = blocks[:, :new]
    return resized.reshape(*before, -1, *after)


def replaced(items: Sequence, index: int, item: object) -> tuple:
    """`items` with `item` at `index`: one factor of a product, or one slice of an index, changed."""
    return (*items[:index], item, *items[index + 1 :])
