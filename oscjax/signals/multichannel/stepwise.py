"""Choosing a model by stepwise selection: add modes one at a time, revise the best model so found, and repeat."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from oscjax.signals.multichannel.candidates import AnyModel, Candidate

# Additions that only the white score favours. Until the last mode is in, the rest may pass for coloured noise.
_PATIENCE = 6
_MIN_IMPROVEMENT = 0.5  # In χ². Descents are not more exact than this.
_MAX_ROUNDS = 6
_MAX_STEPS = 60  # Of additions, and of revisions, in one round.


class Revisions(Protocol[AnyModel]):
    """The changes that a search may make. Each comes fitted, likeliest first, and only when it is asked for."""

    def lacking(self, model: AnyModel) -> int:
        """How many more modes the caller has asked for."""

    def revisions(self, candidate: Candidate[AnyModel]) -> Iterable[Candidate[AnyModel] | None]: ...


class Moves(Revisions[AnyModel], Protocol[AnyModel]):
    """The same, with additions of a mode, which are followed for a while even if they do not pay at once."""

    def additions(self, candidate: Candidate[AnyModel]) -> Iterable[Candidate[AnyModel] | None]: ...


def stepwise(start: Candidate[AnyModel], moves: Moves[AnyModel]) -> Candidate[AnyModel]:
    """The model that no move improves."""
    best = _grown(start, moves)
    for _ in range(_MAX_ROUNDS):
        after_revision = revised(best, moves)
        if after_revision is best:
            break
        best = _grown(after_revision, moves)
        if best is after_revision:
            break
    return best


def is_better(new: Candidate[AnyModel], old: Candidate[AnyModel], moves: Revisions[AnyModel]) -> bool:
    return (moves.lacking(new.model), new.score + _MIN_IMPROVEMENT) < (moves.lacking(old.model), old.score)


def revised(best: Candidate[AnyModel], moves: Revisions[AnyModel]) -> Candidate[AnyModel]:
    """`best` after every revision that improves it."""
    for _ in range(_MAX_STEPS):
        better = next((new for new in _fitted(moves.revisions(best)) if is_better(new, best, moves)), None)
        if better is None:
            break
        best = better
    return best


def _grown(best: Candidate[AnyModel], moves: Moves[AnyModel]) -> Candidate[AnyModel]:
    latest = best
    misses = 0
    for _ in range(_MAX_STEPS):
        larger = _next_addition(latest, moves)
        if larger is None:
            break
        latest = larger
        if is_better(latest, best, moves):
            best = latest
            misses = 0
        else:
            misses += 1
        if misses == _PATIENCE:
            break
    return best


def _next_addition(current: Candidate[AnyModel], moves: Moves[AnyModel]) -> Candidate[AnyModel] | None:
    """The first that lowers the score. Else the best of those that are called for, or lower the white score."""
    reserves = []
    for larger in _fitted(moves.additions(current)):
        if larger.score < current.score:
            return larger
        if larger.white_score < current.white_score or moves.lacking(larger.model) < moves.lacking(current.model):
            reserves.append(larger)
    return min(reserves, key=lambda candidate: candidate.white_score, default=None)


def _fitted(candidates: Iterable[Candidate[AnyModel] | None]) -> Iterator[Candidate[AnyModel]]:
    return (candidate for candidate in candidates if candidate is not None)
