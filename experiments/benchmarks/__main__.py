from importlib import import_module

import click

NAMES = (
    "first_fit",
    "scaling",
    "terms",
    "families",
    "release",
    "tuning",
    "batches",
    "cache",
    "binning",
    "rbf",
    "simulation",
    "companions",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all, beside the peers that are installed."""
    for name in names or NAMES:
        click.echo(f"## {name}\n")
        import_module(f"experiments.benchmarks.{name}").main()


if __name__ == "__main__":
    main()
