"""Physics-informed networks: `solve(..., method="pinn")`, and its loss for use in a loop of your own."""

from oscjax.solving.pinn.accuracy import measured
from oscjax.solving.pinn.api import solve_pinn
from oscjax.solving.pinn.losses import Loss, loss
from oscjax.solving.pinn.solution import PinnSolution

__all__ = ["Loss", "PinnSolution", "loss", "measured", "solve_pinn"]
