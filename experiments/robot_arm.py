"""The inverse kinematics of a planar arm with two links of length 2, learnt from samples of its forward model.

    oscjax robot_arm
    oscjax robot_arm --variants=symmetric

Four networks are compared by how far the tip lands from its target, all the way round between radii 0.5 and 3.9:

- symmetric: turning the base turns the tip, so a network of the radius alone gives the elbow's angle and the base's
  offset from the bearing. The tip lands within 1e-5.
- raw: a network of (x, y). The base angle jumps by 2π along a curve, so it learns that angle's cosine and sine.
- wrapped: the same, but learning the angle itself. It misses along that curve.
- both_elbows: like symmetric, with samples of both elbow branches. Least squares learns their mean, a straight arm.
"""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting

LINK = 2.0
MIN_SAMPLES = 20
MAX_SAMPLES = 10**7
TARGET_RADII = 341  # With the default radii, a target every 0.01,
TARGET_BEARINGS = 361  # and at every degree.
INNER_MARGIN = 0.8  # The poses reach in to this part of the least radius, so that no target lies at their edge.
Variant = Literal["symmetric", "raw", "wrapped", "both_elbows"]
Inverse = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    variants: tuple[Variant, ...] = setting(
        ("symmetric", "raw", "wrapped", "both_elbows"), "Which of symmetric, raw, wrapped and both_elbows to train."
    )
    radii: Range = setting(Range(0.5, 3.9), "The targets' distances from the base, between 0 and 4.")
    samples: int = setting(2000, "Poses of the forward model to learn from.")
    seed: int = setting(0, "For the poses and the first weights.")

    def __post_init__(self) -> None:
        if not 0 < self.radii[0] < self.radii[1] < 2 * LINK:
            raise ValueError("--radii must lie strictly between 0 and 4, where the arm has an inverse.")
        if not self.variants or not MIN_SAMPLES <= self.samples <= MAX_SAMPLES:
            raise ValueError(
                f"--variants needs at least one value, and --samples must be from {MIN_SAMPLES} to {MAX_SAMPLES:,}."
            )


class Learnt(NamedTuple):
    model: "oscjax.Approximation"
    misses: np.ndarray  # [radii, bearings]: the tip's distance from each target.
    seconds: float


def tip(base: Any, elbow: Any) -> tuple[Any, Any]:
    """The forward model: where the tip is for these angles. The elbow's is measured from the first link."""
    x = LINK * (np.cos(base) + np.cos(base + elbow))
    y = LINK * (np.sin(base) + np.sin(base + elbow))
    return x, y


def run(settings: Settings) -> dict[str, Learnt]:
    x, y = _targets(settings.radii)
    learnt: dict[str, Learnt] = {}
    for variant in settings.variants:
        start = time.perf_counter()
        base, elbow = _poses(settings, both_elbows=variant == "both_elbows")
        if variant in ("raw", "wrapped"):
            model, inverse = _from_position(base, elbow, settings.seed, as_angle=variant == "wrapped")
        else:
            model, inverse = _from_radius(base, elbow, settings.seed)
        seconds = time.perf_counter() - start
        reached = tip(*inverse(x, y))
        learnt[variant] = Learnt(model, np.hypot(reached[0] - x, reached[1] - y), seconds)
    return learnt


def _targets(radii: Range) -> tuple[np.ndarray, np.ndarray]:
    radius = np.linspace(*radii, TARGET_RADII)[:, None]
    bearing = np.linspace(-np.pi, np.pi, TARGET_BEARINGS)
    return radius * np.cos(bearing), radius * np.sin(bearing)


def _poses(settings: Settings, both_elbows: bool) -> tuple[np.ndarray, np.ndarray]:
    """Random angles whose tips lie at the targets' radii or a little beyond them, with the elbow bent one way."""
    random = np.random.default_rng(settings.seed)
    low, high = settings.radii
    reached = [INNER_MARGIN * low, (high + 2 * LINK) / 2]
    bends = np.linspace(np.pi, 0, 1000)  # The forward model is inverted by a table, as if no formula were known.
    most_bent, least_bent = np.interp(reached, np.hypot(*tip(0, bends)), bends)
    base = random.uniform(-np.pi, np.pi, settings.samples)
    elbow = random.uniform(least_bent, most_bent, settings.samples)
    if both_elbows:
        elbow *= random.choice([-1, 1], settings.samples)
    return base, elbow


def _from_radius(base: np.ndarray, elbow: np.ndarray, seed: int) -> tuple["oscjax.Approximation", Inverse]:
    x, y = tip(base, elbow)
    offset = (base - np.arctan2(y, x) + np.pi) % (2 * np.pi) - np.pi
    model = oscjax.approximate(({"radius": np.hypot(x, y)}, {"offset": offset, "elbow": elbow}), seed=seed)

    def inverse(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = model(np.hypot(x, y), extrapolate=True)
        return np.arctan2(y, x) + angles[..., 0], angles[..., 1]

    return model, inverse


def _from_position(
    base: np.ndarray, elbow: np.ndarray, seed: int, as_angle: bool
) -> tuple["oscjax.Approximation", Inverse]:
    x, y = tip(base, elbow)
    outputs = {"base": base} if as_angle else {"cos_base": np.cos(base), "sin_base": np.sin(base)}
    model = oscjax.approximate(({"x": x, "y": y}, outputs | {"elbow": elbow}), seed=seed)

    def inverse(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = model(x, y, extrapolate=True)
        base = values[..., 0] if as_angle else np.arctan2(values[..., 1], values[..., 0])
        return base, values[..., -1]

    return model, inverse


def report(settings: Settings, result: dict[str, Learnt]) -> oscjax.Report:
    metrics = {
        name: {"max_miss": one.misses.max(), "mean_miss": one.misses.mean(), "training_seconds": one.seconds}
        for name, one in result.items()
    }
    lines = [
        f"{name}: the tip misses by {one.misses.max():.2g} at most and {one.misses.mean():.2g} on average, "
        f"after {one.seconds:.1f} s of training"
        for name, one in result.items()
    ]
    figures = {"misses": functools.partial(_draw_misses, settings.radii, result)}
    if "both_elbows" in result:
        figures["both_elbows"] = functools.partial(oscjax.Approximation.plot, result["both_elbows"].model)
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=metrics,
        figures=figures,
        models={name: one.model for name, one in result.items()},
        objective=f"{next(iter(result))}.max_miss",
    )


def _draw_misses(radii: Range, result: dict[str, Learnt]) -> Any:
    columns = 2 if len(result) == 4 else len(result)
    page, axes = oscjax.figure(len(result) // columns, columns, size=(4.8, 4))
    for panel, (name, one) in zip(axes, result.items(), strict=True):
        colours = panel.pcolormesh(*_targets(radii), one.misses + 1e-16, norm="log", cmap="magma_r", shading="gouraud")
        page.colorbar(colours, label="the tip's distance from its target")
        panel.set(title=name, xlabel="x", ylabel="y", aspect="equal")
    return page
