"""Simulation studies: many fits in one call, ways to contaminate their data, and summaries of results."""

from jaxrbf.simulation.contamination import Sample, clustered, compose, heavy_tailed, leverage, shifted
from jaxrbf.simulation.processes import join_processes
from jaxrbf.simulation.results import FailedReplicatesWarning, by_value, failed
from jaxrbf.simulation.stored import load
from jaxrbf.simulation.study import simulate
from jaxrbf.simulation.summaries import average, bias, coverage, integrated_squared_error

__all__ = [
    "FailedReplicatesWarning",
    "Sample",
    "average",
    "bias",
    "by_value",
    "clustered",
    "compose",
    "coverage",
    "failed",
    "heavy_tailed",
    "integrated_squared_error",
    "join_processes",
    "leverage",
    "load",
    "shifted",
    "simulate",
]
