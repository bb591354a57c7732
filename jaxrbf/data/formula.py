"""Reading model formulas such as `y ~ a * b + random(c)`. They name columns and never evaluate code."""

import re
from typing import NamedTuple

from jaxrbf.data.calendar import PERIODS
from jaxrbf.data.transforms import TRANSFORMS
from jaxrbf.smooth.terms import KINDS

_ALIASES = {"s": "smooth"}
_BARE = r"[^\s`~+\-*:/^|(),=]+"
_NAME = rf"(?:`(?:[^`]|``)*`|{_BARE})"  # a back quote within a name is doubled
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def _call(function: str, arguments: str) -> str:
    return rf"{function}\s*\(\s*{arguments}\s*\)"


_TRANSFORM = f"(?:{'|'.join(TRANSFORMS)})"
_SECOND = rf"(?:{_NUMBER}|['\"]?(?:{'|'.join(PERIODS)})['\"]?)"
_VALUE = f"(?:{_call(_TRANSFORM, _NAME)}|{_NAME})"
# Most terms are a name alone, and the whole pattern takes longer to compile than a small summary to write.
_SIGNED_NAME = rf"(?P<sign>[+-])\s*(?P<first>{_NAME})\s*(?=[+-]|\Z)"
# What other packages write, and our spelling.
_SPELLINGS = {
    r"\b(te|t2)\s*\(": "For te(a, b), write a * b.",
    r"\bti\s*\(": "For ti(a, b), write a:b.",
    r"\bbs\s*=\s*['\"]c[cp]": 'For bs = "cc", write cyclic(x, period).',
    r"\bbs\s*=\s*['\"]re|\|": "For a random effect, write random(g).",
    r"\bbs\s*=\s*['\"](?!c[cp]|re)": "Leave out bs =: write s(x), or increasing(x) or decreasing(x).",
    r"\bby\s*=": "For s(x, by = g), write x * g.",
    r"\bk\s*=": "Leave out k =: the size of the basis is automatic, so write s(x) or x.",
    r"[*:][^+]*[*:]|\bs\s*\([^()=]*,[^()=]*,[^()=]*\)": "An interaction has two sides, not more.",
}


def _written() -> list[str]:
    return [name for name, kind in KINDS.items() if kind.is_written]


def _signed_term() -> str:
    with_second = "|".join(name for name in _written() if KINDS[name].takes_argument)
    calls = _call(f"(?:{with_second})", rf"{_VALUE}\s*,\s*{_SECOND}"), _call(_any_kind(), _VALUE)
    atom = f"(?:{calls[0]}|{calls[1]}|{_VALUE})"
    both = _call("(?:s|smooth)", rf"(?P<left>{atom})\s*,\s*(?P<right>{atom})")
    term = rf"(?:(?P<first>{atom})(?:\s*(?P<join>[*:])\s*(?P<second>{atom}))?|{both})"
    return rf"(?P<sign>[+-])\s*{term}\s*(?=[+-]|\Z)"


def _any_kind() -> str:
    return f"(?:{'|'.join([*_ALIASES, *_written()])})"


def _grammar() -> str:
    kinds = ", ".join(name for name in _written() if name not in ("smooth", "cyclic"))
    return (
        f"Write 'y ~ a + b' or 'y ~ . - c'. A term is a column; {kinds}, log, log1p or sqrt of one; "
        "cyclic(column, period); or a * b or a:b of two of these. "
        "Put a name with spaces or signs in `back quotes`."
    )


class Atom(NamedTuple):
    """A column, and what is done with it."""

    name: str
    transform: str = ""
    kind: str = ""  # or else the column's type decides
    second: float | str = 0  # the period, or the number of levels

    @property
    def period(self) -> float | str:
        return self.second if self.kind and KINDS[self.kind].periodic else 0

    def text(self, quote: bool = True) -> str:
        bare = not quote or re.fullmatch(rf"(?!\.\Z){_BARE}", self.name)
        text = self.name if bare else f"`{self.name.replace('`', '``')}`"
        text = f"{self.transform}({text})" if self.transform else text
        second = f", {self.second}".removesuffix(".0") if self.second else ""
        return f"{self.kind}({text}{second})" if self.kind else text


class WrittenTerm(NamedTuple):
    atoms: tuple[Atom, ...]  # one, or an interaction's two
    implied: bool = False  # by `a * b`, so that the formula may also name it


class Formula(NamedTuple):
    response: Atom | None
    terms: tuple[WrittenTerm, ...]
    others: bool = False  # whether a dot asks for every other column
    removed: tuple[WrittenTerm, ...] = ()

    @property
    def transform(self) -> str:
        """Of the response."""
        return self.response.transform if self.response else ""


def parse_formula(text: str, needs_response: bool = True) -> Formula:
    if not isinstance(text, str):
        raise TypeError(f"A formula is text such as 'y ~ a + b', not a {type(text).__name__}.")
    start = re.match(rf"\s*({_VALUE})?\s*~", text)
    response = _atom(start[1]) if start and start[1] else None
    if needs_response and not response:
        raise ValueError(f"The formula {text!r} does not start with one column and '~'. {_grammar()}")
    rest, others = "+" + text[start.end() if start else 0 :], False
    terms: dict[str, list[WrittenTerm]] = {"+": [], "-": []}
    while rest:
        if not (found := re.match(_SIGNED_NAME, rest) or re.match(_signed_term(), rest)):
            advice = " ".join(ours for theirs, ours in _SPELLINGS.items() if re.search(theirs, rest))
            raise ValueError(
                f"Cannot read the formula at {rest[1:].strip() or text!r}. {advice or _grammar()}"
            )
        rest = rest[found.end() :]
        if found[0].split() in (["+", "."], ["+."]):
            others = True
        else:
            terms[found["sign"]] += _expanded(found)
    return Formula(response, tuple(terms["+"]), others, tuple(terms["-"]))


def _expanded(found: re.Match[str]) -> list[WrittenTerm]:
    parts = map(found.groupdict().get, ("first", "second", "left", "right"))
    atoms = tuple(_atom(text) for text in parts if text)
    with_main_effects = found.groupdict().get("join") != ":"
    for atom in atoms if len(atoms) == 2 else ():
        if atom.kind and (refusal := KINDS[atom.kind].crossing_refusal(atom.text(), with_main_effects)):
            raise ValueError(refusal)
    if len(atoms) == 1 or not with_main_effects:
        return [WrittenTerm(atoms)]
    return [WrittenTerm(atoms[:1], True), WrittenTerm(atoms[1:], True), WrittenTerm(atoms, True)]


def _atom(text: str) -> Atom:
    if not text.endswith(")"):
        return Atom(text[1:-1].replace("``", "`") if text.startswith("`") else text)
    if found := re.fullmatch(_call(f"({_any_kind()})", rf"({_VALUE})(?:\s*,\s*({_SECOND}))?"), text):
        kind, second = _ALIASES.get(found[1], found[1]), (found[3] or "0").strip("'\"")
        atom = _atom(found[2])._replace(kind=kind, second=second if second in PERIODS else float(second))
        if refusal := KINDS[kind].refusal(text, atom.name, atom.transform, atom.second):
            raise ValueError(refusal)
        return atom
    transform, _, name = text[:-1].partition("(")
    return _atom(name.strip())._replace(transform=transform.strip())
