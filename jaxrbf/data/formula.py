"""Model formulas such as `y ~ a + linear(b) + factor(c)`. They name columns and never evaluate code."""

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxrbf.data.columns import as_frame, find_columns
from jaxrbf.data.tables import UNNAMED

_KINDS = {"s": "smooth", "smooth": "smooth", "linear": "linear", "factor": "factor"}
_NAME = r"`[^`]+`|[^\s`~+\-*:/^|(),=]+"
_TERM = rf"\s*(?:(?P<function>\w+)\s*\(\s*(?P<argument>{_NAME})\s*\)|(?P<name>{_NAME}))\s*"
_RESPONSE = re.compile(rf"\s*({_NAME})\s*~")
_SIGNED_TERM = re.compile(rf"(?P<sign>[+-]){_TERM}(?=[+-]|\Z)")
_GRAMMAR = (
    "Write 'y ~ a + b' or 'y ~ . - c', where a term is a column, linear(column) or factor(column). "
    "Put a name with spaces or signs in `back quotes`, and compute transformed columns beforehand."
)


@dataclass(frozen=True)
class Formula:
    response: str
    terms: dict[str, str | None]  # each named column's kind, or None where its type decides
    others: bool  # whether a dot asks for every other column
    removed: tuple[str, ...]

    def select(
        self, data: Any, reserved: Collection[Any] = ()
    ) -> tuple[pd.DataFrame, pd.Series, dict[str, str]]:
        """The covariates, the response and the kinds that the formula forces, under the data's names.

        A dot leaves out the `reserved` columns.
        """
        frame = as_frame(data)
        named = [self.response, *self.terms, *self.removed]
        label = dict(zip(named, find_columns(named, frame.columns), strict=True))
        chosen = [label[name] for name in self.terms if name not in self.removed]
        if self.others:
            rest = [column for column in frame.columns if column not in (*label.values(), *reserved)]
            if unnamed := [column for column in rest if re.fullmatch(UNNAMED, str(column))]:
                warnings.warn(f"The dot leaves out the columns with no header: {unnamed}.", stacklevel=3)
            wanted = {*chosen, *rest} - {*unnamed}
            chosen = find_columns([str(c) for c in frame.columns if c in wanted], frame.columns)
        if not chosen:
            raise ValueError("The formula leaves no covariate.")
        kinds = {
            str(label[name]): kind for name, kind in self.terms.items() if kind and label[name] in chosen
        }
        return frame[chosen], frame[label[self.response]], kinds


def parse_formula(text: str) -> Formula:
    if not isinstance(text, str):
        raise TypeError(f"A formula is text such as 'y ~ a + b', not a {type(text).__name__}.")
    if not (start := _RESPONSE.match(text)):
        raise ValueError(f"The formula {text!r} does not start with one column and '~'. {_GRAMMAR}")
    response, rest = start[1].strip("`"), "+" + text[start.end() :]
    terms: dict[str, str | None] = {}
    others, removed = False, []
    while rest:
        term = _SIGNED_TERM.match(rest)
        if not term or (term["function"] and term["function"] not in _KINDS):
            raise ValueError(f"Cannot read the formula at {rest[1:].strip() or text!r}. {_GRAMMAR}")
        rest, name = rest[term.end() :], (term["name"] or term["argument"]).strip("`")
        if term["name"] == "." and term["sign"] == "+":
            others = True
        elif term["sign"] == "-":
            removed.append(name)
        elif name == response or name in terms:
            raise ValueError(f"The formula names {name!r} twice.")
        else:
            terms[name] = _KINDS.get(term["function"])
    return Formula(response, terms, others, tuple(removed))
