"""`identify`: an ODE's constants from measurements of its solution.

The stages, each with its files:

1. The input is checked: `measured_data`, `ode_model`, `symmetry`.
2. Splines give a first estimate of the state on a grid: `smoothing`, `nodes`, `state_estimate`.
3. Starting points come from gradient matching and from random draws: `gradient_matching`, `starts`.
4. From each, penalised collocation finds a trajectory that nearly solves the equation, and the best is kept:
   `hermite_simpson`, `bordered`, `penalised_collocation`, `continuation`, `search`.
5. Multiple shooting finishes the fit on true solutions: `shooting`, `segments`, `multiple_shooting`, `optimum`.
6. The optimum is judged and reported: `verdicts`, `notes`, `reporting`, `result`, `figures`.
"""
