"""How the searches for bandwidths compare with the automatic fit: the ratio of their median RMSEs."""

import warnings

import click
import numpy as np

import jaxrbf
from experiments.benchmarks.harness import once, print_table
from experiments.designs import MAIN, SimulatedData, draw, main_curves

AWKWARD = ("wild x", "8 cycles")  # "skewed" has a lognormal x
SEARCHES = ("auto", "loo", "gradient")


def sample_of(design: str, replicate: int) -> SimulatedData:
    sample = draw("shift10" if design in AWKWARD else design, replicate)
    if design == "wild x":
        sample.x[0, 0] = 9999
    elif design == "8 cycles":
        curves = main_curves(sample.x, cycles=8)
        sample = sample._replace(y=sample.y - sample.truth + curves.sum(axis=1), components=curves)
    return sample


def error_and_seconds(sample: SimulatedData, search: str) -> tuple[float, float]:
    """Without the first row, whose x may be wild."""
    model = jaxrbf.AdditiveRegressor(bandwidth=search)
    with warnings.catch_warnings(action="ignore"):
        seconds = once(lambda: model.fit(sample.x, sample.y))
    return np.sqrt(np.mean((model.fitted_ - sample.truth)[1:] ** 2)), seconds


def compare(design: str, replicates: int) -> list[object]:
    samples = [sample_of(design, replicate) for replicate in range(replicates)]
    errors, seconds = np.median([[error_and_seconds(s, how) for how in SEARCHES] for s in samples], axis=0).T
    return [design, *errors[1:] / errors[0], *seconds[1:]]


@click.command(help=__doc__)
@click.option("--replicates", default=16, show_default=True)
def main(replicates: int) -> None:
    header = ["design", '`"loo"`', '`"gradient"`', '`"loo"` s', '`"gradient"` s']
    print_table(header, (compare(design, replicates) for design in MAIN + AWKWARD))


if __name__ == "__main__":
    main()
