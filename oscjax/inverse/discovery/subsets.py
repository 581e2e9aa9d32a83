"""The subsets of a linear regression's columns that score best.

The columns fall into one block for each equation. A beam search (Miller, Subset Selection in Regression, 2002) chooses
within one block while the others keep their columns, and the blocks take turns until none changes.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from oscjax.inverse.discovery.criterion import WINDOW, Criterion
from oscjax.inverse.discovery.library import Support

_BEAM_WIDTH = 120  # Subsets of each size that are carried on. Up to nine terms, that is nearly all of them.
_KEPT_PER_SIZE = 4  # Those of them that are reported.
_MAX_TERMS = 12  # In one equation. More are no longer a law that a person reads.
_MAX_SWEEPS = 4
_DEPENDENT = 1e-9  # A column of unit length that leaves less than this outside a span lies in it.


class Subsets:
    """The regression whose `rows` are as in `Regression.residuals`, with the first row that of no candidates at all."""

    def __init__(self, rows: Float[np.ndarray, "1+candidates rows"], criterion: Criterion, equations: int) -> None:
        factor = np.linalg.qr(np.vstack([rows[1:], rows[:1]]).T, mode="r") / np.sqrt(criterion.dispersion)
        norms = np.linalg.norm(factor[:, :-1], axis=0)
        self.columns = factor[:, :-1] / np.where(norms > 0, norms, 1)
        self.target = factor[:, -1]
        self.prices = criterion.prices
        self.blocks = np.split(np.arange(len(norms)), equations)

    def score(self, support: Support) -> float:
        """The criterion of one subset."""
        left = self._outside(support, self.target)
        return float(left @ left + self.prices[list(support)].sum())

    def best_extension(self, support: Support) -> Support:
        """The subset with the one further column that scores best."""
        left = self._outside(support, self.columns)
        gains = (self.target @ left) ** 2 / np.maximum(np.sum(left**2, axis=0), _DEPENDENT**2) - self.prices
        gains[list(support)] = -np.inf
        return tuple(sorted((*support, int(np.argmax(gains)))))

    def promising(self, start: Support) -> dict[Support, float]:
        """Many good subsets with their scores, best first.

        The blocks take turns from `start`, and again from the choice that each makes while the others have all columns.
        """
        scores = {start: self.score(start)}
        searched: dict[tuple[int, Support], Support] = {}

        def best_of_block(index: int, support: Support) -> Support:
            others = tuple(np.setdiff1d(support, self.blocks[index]).astype(int).tolist())
            if (index, others) not in searched:
                found = dict(self._beam(self.blocks[index], others))
                scores.update(found)
                searched[index, others] = min(found, key=found.__getitem__)
            return searched[index, others]

        everything = tuple(range(len(self.prices)))
        alone = [np.intersect1d(best_of_block(index, everything), block) for index, block in enumerate(self.blocks)]
        for support in (start, tuple(np.concatenate(alone).astype(int).tolist())):
            for _ in range(_MAX_SWEEPS):
                before = support
                for index in range(len(self.blocks)):
                    support = best_of_block(index, support)
                if support == before:
                    break
        return dict(sorted(scores.items(), key=lambda item: item[1]))

    def _outside(self, support: Support, vectors: np.ndarray) -> np.ndarray:
        """What a subset's span leaves of `vectors`."""
        basis, singular_values, _ = np.linalg.svd(self.columns[:, list(support)], full_matrices=False)
        basis = basis[:, singular_values > _DEPENDENT]
        return vectors - basis @ (basis.T @ vectors)

    def _beam(self, block: Int[np.ndarray, " terms"], others: Support) -> Iterator[tuple[Support, float]]:
        """The best subsets of each size within `block`, each joined to the `others`, with their scores.

        Each subset in the beam holds what its span leaves of the block's columns and of the target, so that one step of
        modified Gram-Schmidt extends it.
        """
        left = self._outside(others, np.column_stack([self.columns[:, block], self.target]))
        remainders = np.asarray(np.linalg.qr(left, mode="r")).T[None]
        members = np.zeros((1, len(block)), bool)
        prices = self.prices[block]
        paid = self.prices[list(others)].sum(keepdims=True)
        least_squares = np.sum(self._outside((*others, *block), self.target) ** 2)
        best = float(remainders[0, -1] @ remainders[0, -1] + paid[0])
        yield others, best

        for _ in range(min(len(block), _MAX_TERMS)):
            if least_squares + paid.min() + prices.min() > best + WINDOW:
                return
            squares = np.einsum("bcr,bcr->bc", remainders, remainders)
            products = (remainders[:, :-1] @ remainders[:, -1, :, None])[..., 0]
            is_open = ~members & (squares[:, :-1] > _DEPENDENT**2)
            gains = np.where(is_open, products**2 / np.maximum(squares[:, :-1], _DEPENDENT**2), -np.inf)
            parents, added, members = _best_extensions(members, squares[:, -1:] - gains + paid[:, None] + prices)
            if not len(parents):
                return
            paid = paid[parents] + prices[added]
            directions = remainders[parents, added] / np.sqrt(squares[parents, added])[:, None]
            remainders = remainders[parents]
            remainders -= (remainders @ directions[:, :, None]) * directions[:, None]

            scores = np.sum(remainders[:_KEPT_PER_SIZE, -1] ** 2, axis=1) + paid[:_KEPT_PER_SIZE]
            best = min(best, scores.min())
            for chosen, score in zip(members, scores, strict=False):
                yield tuple(sorted((*others, *block[chosen].tolist()))), float(score)


def _best_extensions(
    members: np.ndarray, scores: Float[np.ndarray, "beam terms"]
) -> tuple[Int[np.ndarray, " kept"], Int[np.ndarray, " kept"], np.ndarray]:
    """The best distinct subsets with one more term: which each extends, by what, and its own members."""
    ways = members[0].sum() + 1  # In which one subset can be reached.
    order = np.argsort(scores, axis=None)[: _BEAM_WIDTH * ways]
    parents, added = np.unravel_index(order[np.isfinite(scores.flat[order])], scores.shape)
    extended = members[parents]
    extended[np.arange(len(parents)), added] = True
    packed = np.packbits(extended, axis=1)
    _, firsts = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)
    kept = np.sort(firsts)[:_BEAM_WIDTH]
    return parents[kept], added[kept], extended[kept]
