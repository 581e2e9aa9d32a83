"""Many runs of one function, on every device.

Runs that differ only in vmapped settings form a group, which is traced and compiled once. A group runs in chunks: each
device takes a share of the chunk under `shard_map`, and runs its share under `vmap`.
"""

from oscjax.sweeps.api import sweep
from oscjax.sweeps.grid import MAX_RUNS, Point, points_of
from oscjax.sweeps.schedule import Options, fold
from oscjax.sweeps.table import column

__all__ = ["MAX_RUNS", "Options", "Point", "column", "fold", "points_of", "sweep"]
