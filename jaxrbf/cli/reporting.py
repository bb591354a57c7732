"""What a command says: errors and warnings as plain lines, results as strict JSON."""

import json
import math
import warnings
from typing import Any

import click


class Refusal(click.ClickException):
    exit_code = 2


class PlainGroup(click.Group):
    """Bad input ends in one sentence and exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly, as `| head` expects
            except (ValueError, OSError, MemoryError, FloatingPointError) as error:
                raise Refusal(str(error) or "There is not enough memory.") from None


def echo_json(record: dict[str, Any]) -> None:
    """Print one object. Arrays become lists, and a number that is not finite becomes null."""
    click.echo(json.dumps(_plain(record), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
