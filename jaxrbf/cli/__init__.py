"""The `jaxrbf` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import os

import click

from jaxrbf.cli.fit import fit
from jaxrbf.cli.linear import linear
from jaxrbf.cli.predict import predict
from jaxrbf.cli.reduce import reduce
from jaxrbf.cli.reporting import PlainGroup


@click.group(cls=PlainGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxrbf")
def main() -> None:
    """Robust additive models. Try: jaxrbf fit airquality "Ozone ~ Solar.R + Wind + Temp" """
    # A short run is mostly imports, whose objects the collector would scan again and again, and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # on small matrices more threads only spin


main.add_command(fit)
main.add_command(predict)
main.add_command(linear)
main.add_command(reduce)
