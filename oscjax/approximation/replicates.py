"""Replicates: samples that were taken at the same input, exactly or nearly.

A test on a replicate of a training sample measures only the noise, and says nothing of the error between inputs. So
replicates are held out together, as in grouped cross-validation.

Samples are *near*-replicates when they form tight clusters, with a clear jump from the distances within a cluster to
the distance to the next. Evenly or randomly spread samples show no such jump for most of their points.
"""

import numpy as np
from jaxtyping import Float, Int

Labels = Int[np.ndarray, " samples"]  # Groups are numbered from zero, in the order of their first rows.
Points = Float[np.ndarray, "samples inputs"]

_PROBES = 48  # Samples whose distances to the others are examined.
_QUORUM = 0.75  # The share of them that must lie in clusters of one scale. By chance, far fewer than half do.
_MIN_JUMP = 3.0  # Of the distance from a cluster over the distances within it.
# A cluster with a large share of the samples may be a stretch that was sampled for its own sake, between two holes. So
# its jump must be at least this times its share.
_MIN_JUMP_OVER_SHARE = 40.0


def equal_rows(x: Points) -> Labels:
    """Labels that are equal just for equal rows.

    >>> equal_rows(np.array([[5.0, 1.0], [2.0, 1.0], [5.0, 1.0], [5.0, 0.0]])).tolist()
    [0, 1, 0, 2]
    """
    labels = np.zeros(len(x), int)
    for column in x.T:
        _, levels = np.unique(column, return_inverse=True)
        if levels.max() + 1 == len(x):
            return np.arange(len(x))
        _, labels = np.unique(labels * len(x) + levels, return_inverse=True)
    _, first_rows = np.unique(labels, return_index=True)
    ranks = first_rows.argsort().argsort()  # Of each group, by its first row.
    return ranks[labels]


def replicate_groups(points: Points, max_examined: int) -> Labels:
    """Labels that are equal for replicates and near-replicates. The inputs must be of comparable size.

    Whether there are near-replicates is decided on at most `max_examined` distinct points.
    """
    labels = equal_rows(points)
    distinct = group_means(points, labels)
    examined = np.random.default_rng(0).permutation(len(distinct))[:max_examined]
    radius = _cluster_radius(distinct[examined])
    return labels if radius is None else _leader_clusters(distinct, radius)[labels]


def group_means(values: Float[np.ndarray, "samples columns"], labels: Labels) -> Float[np.ndarray, "groups columns"]:
    """The mean row of each group."""
    sizes = np.bincount(labels)
    if len(sizes) == len(values):  # Each row is a group, and they are numbered in order.
        return values
    return np.column_stack([np.bincount(labels, column) / sizes for column in values.T])


def _cluster_radius(points: Points) -> float | None:
    """A distance that lies within the jump for most of these points, which are in random order. None if none does."""
    probes = points[:_PROBES]
    needed = _QUORUM * len(probes)
    jumps = []
    without_jump = 0
    for probe in probes:
        distances = np.sort(np.linalg.norm(points - probe, axis=1))
        jumps.append(_jumps(distances))
        if not len(jumps[-1]):
            without_jump += 1
        if len(probes) - without_jump < needed:
            return None

    upper_ends = np.concatenate(jumps)[:, 1]
    radii = np.sort(upper_ends / 2)[::-1]  # Each lies within its own jump. Of equally good ones, the largest wins.
    support = np.zeros(len(radii), int)
    for own in jumps:
        is_within = (own[:, :1] <= radii) & (radii < own[:, 1:])
        support += is_within.any(axis=0)
    return float(radii[support.argmax()]) if support.max() >= needed else None


def _jumps(distances: Float[np.ndarray, " samples"]) -> Float[np.ndarray, "jumps 2"]:
    """The pairs of consecutive sorted distances from a sample that could part its cluster from the rest."""
    sizes = np.arange(2, (len(distances) + 1) // 2)  # Of a cluster, which holds less than half of the samples.
    min_jumps = np.maximum(_MIN_JUMP, _MIN_JUMP_OVER_SHARE * sizes / len(distances))
    sizes = sizes[distances[sizes] > min_jumps * distances[sizes - 1]]
    return np.column_stack([distances[sizes - 1], distances[sizes]])


def _leader_clusters(points: Points, radius: float) -> Labels:
    """Each point that has no cluster yet founds one, with all such points within `radius` (Hartigan, 1975)."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    labels = np.full(len(points), -1)
    clusters = 0
    for leader, point in enumerate(points):
        if labels[leader] < 0:
            near = np.array(tree.query_ball_point(point, radius))
            labels[near[labels[near] < 0]] = clusters
            clusters += 1
    return labels
