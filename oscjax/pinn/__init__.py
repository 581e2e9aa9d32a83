"""Physics-informed networks: `solve(..., method="pinn")`, its parts, and its loss for use in a loop of your own."""

from oscjax.pinn.api import solve_pinn
from oscjax.pinn.construction import loss
from oscjax.pinn.losses import Loss, PinnBatch
from oscjax.pinn.measuring import measured
from oscjax.pinn.sampling import ResidualSampler, UniformSampler
from oscjax.pinn.solution import PinnSolution
from oscjax.pinn.weighting import CausalWeights, GradientNormWeighting, NtkWeighting

__all__ = [
    "CausalWeights",
    "GradientNormWeighting",
    "Loss",
    "NtkWeighting",
    "PinnBatch",
    "PinnSolution",
    "ResidualSampler",
    "UniformSampler",
    "loss",
    "measured",
    "solve_pinn",
]
