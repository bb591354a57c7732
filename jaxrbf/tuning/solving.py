"""One fit, after any search for its bandwidths."""

from typing import Any

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import is_auto
from jaxrbf.problem import Solution
from jaxrbf.tuning.methods import method


def solve_problem(problem: Problem, bandwidth: Any, backend: str) -> Solution:
    """In the problem's centred coordinates."""
    chosen = method(problem.options.method)
    if is_auto(bandwidth) and not chosen.automatic:
        bandwidth = "loo"
    if isinstance(bandwidth, str) and not is_auto(bandwidth):
        from jaxrbf.tuning.choice import choose_bandwidth  # slow to import

        problem, bandwidth = choose_bandwidth(problem, bandwidth, backend)
    return chosen.run(problem, None if is_auto(bandwidth) else problem.bandwidth(bandwidth), backend)
