"""Physics-informed networks: `solve(..., method="pinn")`, and its loss for use in a loop of your own."""

from oscjax.pinn.accuracy import measured
from oscjax.pinn.api import solve_pinn
from oscjax.pinn.losses import Loss, loss
from oscjax.pinn.solution import PinnSolution

__all__ = ["Loss", "PinnSolution", "loss", "measured", "solve_pinn"]
