from . import baselines as baselines
from .api import solve_ode as solve_ode
from .bvp.callback import call_on_host as call_on_host
from .bvp.evaluation import in_batches as in_batches
from .ivp.driver import solve_initial as solve_initial
from .ivp.tracing import trajectory as trajectory
from .ode.solution import OdeSolution as OdeSolution
from .pde.api import solve_pde as solve_pde
