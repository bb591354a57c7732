"""From a formula and a table's headers to the model's terms."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxrbf.data.calendar import PERIODS, Calendar
from jaxrbf.data.columns import Column, as_frame, find_columns, headers
from jaxrbf.data.design import Design, Part
from jaxrbf.data.formula import Atom, Formula, WrittenTerm, parse_formula
from jaxrbf.data.tables import UNNAMED
from jaxrbf.smooth.terms import KINDS

TermAtoms = list[tuple[Atom, ...]]


class Selection(NamedTuple):
    covariates: pd.DataFrame
    response: pd.Series
    transform: str  # of the response
    terms: TermAtoms

    @property
    def kinds(self) -> dict[str, str] | None:
        """Those that the formula forces, or None if it says more than a kind for each column."""
        atoms = [atom for term in self.terms for atom in term]
        simple = len(atoms) == self.covariates.shape[1] == len(self.terms) and not self.transform
        if not simple or any(atom.transform or atom.second or atom.kind == "offset" for atom in atoms):
            return None
        return {atom.name: atom.kind for atom in atoms if atom.kind}

    def text(self, kinds: dict[str, str]) -> str:
        """The formula for `terms=`. Columns that stand alone in it get these kinds."""

        def written(atom: Atom) -> str:
            return atom._replace(kind=atom.kind or kinds.get(atom.name, "")).text()

        left = f"{Atom(str(self.response.name), self.transform).text()} ~ " if self.transform else ""
        return left + " + ".join(":".join(map(written, term)) for term in self.terms)


def select(text: str, data: Any, reserved: Collection[Any] = ()) -> Selection:
    """What a formula picks of a table. A dot leaves out the `reserved` columns."""
    formula, labels = parse_formula(text), headers(data)
    response: Any = formula.response
    named = [atom.name for term in formula.terms for atom in term.atoms]
    if response.name in named:
        raise ValueError(f"The formula names {response.name!r} twice.")
    label = find_columns([response.name, *named], labels)[0]
    terms = resolve(formula, labels, [label, *reserved])
    used = columns_of(terms, labels)
    frame = as_frame(data, [label, *used])
    return Selection(frame[used], frame[label], response.transform, terms)


def columns_of(terms: TermAtoms, labels: Sequence[Any]) -> list[Any]:
    """The labels of the columns that the terms use."""
    return find_columns(list(dict.fromkeys(atom.name for term in terms for atom in term)), labels)


def resolve(formula: Formula, labels: Sequence[Any], reserved: Collection[Any] = ()) -> TermAtoms:
    """Under the table's names, each term once, and each side as the term that it refers to."""
    named = [atom.name for term in (*formula.terms, *formula.removed) for atom in term.atoms]
    true = dict(zip(named, map(str, find_columns(named, labels)), strict=True))
    wanted, removed = (
        [
            WrittenTerm(tuple(atom._replace(name=true[atom.name]) for atom in atoms), implied)
            for atoms, implied in written
        ]
        for written in (formula.terms, formula.removed)
    )
    declared = [
        atom for term in sorted(wanted, key=lambda t: (len(t.atoms), t.implied)) for atom in term.atoms
    ]

    def meant(atom: Atom) -> Atom:
        """A column that stands alone in an interaction has the kind that it has elsewhere."""
        if atom.kind or WrittenTerm((atom,)) in wanted:
            return atom
        same = [
            other
            for other in declared
            if other._replace(kind="", second=other.period) == atom and other.kind != "offset"
        ]
        return min(same, key=lambda other: not other.kind, default=atom)

    found: dict[frozenset, tuple[Atom, ...]] = {}
    stated = set()
    for atoms, implied in wanted:
        atoms = tuple(map(meant, atoms))
        key = frozenset(map(_identity, atoms))
        if (
            len(key) < len(atoms)
            or found.setdefault(key, atoms) not in (atoms, atoms[::-1])
            or (not implied and key in stated)
        ):
            raise ValueError(f"The formula names {':'.join(dict.fromkeys(a.name for a in atoms))!r} twice.")
        stated |= set() if implied else {key}
    terms = list(found.values())
    if formula.others:
        terms = _with_others(terms, labels, reserved)
    terms = [term for term in terms if not any(_removes(one.atoms, term) for one in removed)]
    if not terms:
        raise ValueError("The formula leaves no covariate.")
    return terms


def design_of(terms: TermAtoms, column_of: Callable[[Atom], tuple[int, Column]], width: int = 0) -> Design:
    """`column_of` gives an atom's covariate and its place, among `width` or else as many as are used."""
    mains = [term for term in terms if len(term) == 1]
    hidden = list(dict.fromkeys((atom,) for term in terms for atom in term if (atom,) not in mains))
    every = [*terms, *hidden]
    short = {
        atom: (atom if atom.kind == "offset" else Atom(*atom[:2])).text(quote=False)
        for (atom,) in (*mains, *hidden)
    }
    uses = Counter(short.values())
    names = {atom: name if uses[name] == 1 else atom.text(quote=False) for atom, name in short.items()}
    parts = []
    for term in every:
        places, columns = zip(*map(column_of, term), strict=True)
        name, atom = ":".join(names[atom] for atom in term), term[0]
        if len(term) == 2:
            parts.append(
                Part(name, "interaction", places, sides=tuple(every.index((side,)) for side in term))
            )
            continue
        period, calendar = _cycle(atom, columns[0])
        kind = atom.kind or ("factor" if columns[0].levels else "smooth")
        levels = int(atom.second) if KINDS[kind].has_levels else 0
        parts.append(Part(name, kind, places, atom.transform, period, calendar, (), term in hidden, levels))
    if repeated := [name for name, count in Counter(part.name for part in parts).items() if count > 1]:
        raise ValueError(f"Two terms would be called {repeated[0]!r}: rename the column.")
    return Design(tuple(parts), width or 1 + max(max(part.columns) for part in parts))


def design_of_array(text: str, width: int) -> Design:
    formula, names = parse_formula(text, needs_response=False), [f"x{j}" for j in range(width)]
    if formula.transform:
        raise ValueError("The array functions take the response as it is: transform y before the call.")
    return design_of(resolve(formula, names), lambda atom: (names.index(atom.name), Column(atom.name)), width)


def _identity(atom: Atom) -> tuple:
    return atom.name, atom.transform, atom.period, atom.kind * (atom.kind in ("random", "offset"))


def _removes(removed: tuple[Atom, ...], term: tuple[Atom, ...]) -> bool:
    """A column's name alone stands for any term of it."""

    def matches(one: Atom, other: Atom) -> bool:
        return one == Atom(other.name) or _identity(one) == _identity(other)

    return len(removed) == len(term) and any(
        all(map(matches, removed, order)) for order in (term, term[::-1])
    )


def _with_others(terms: TermAtoms, labels: Sequence[Any], reserved: Collection[Any]) -> TermAtoms:
    """In the table's order, with the interactions last."""
    sides = {atom.name: atom for term in terms for atom in term}
    mains = {term[0].name for term in terms if len(term) == 1}
    rest = [str(label) for label in labels if str(label) not in mains and label not in reserved]
    if unnamed := [name for name in rest if re.fullmatch(UNNAMED, name) and name not in sides]:
        warnings.warn(f"The dot leaves out the columns with no header: {unnamed}.", stacklevel=5)
    terms = terms + [(sides.get(name, Atom(name)),) for name in rest if name not in unnamed]
    place = {str(label): index for index, label in enumerate(labels)}
    return sorted(terms, key=lambda term: place[term[0].name] if len(term) == 1 else len(labels))


def _cycle(atom: Atom, column: Column) -> tuple[float, Calendar | None]:
    if atom.transform and column.holds != "number":
        raise ValueError(f"{atom.text()} needs numbers, but the column holds dates or times.")
    if not isinstance(atom.period, str):
        return atom.period, None
    if column.holds == "number":
        raise ValueError(f"{atom.text()} needs dates. For numbers, give the period: cyclic({atom.name}, 12).")
    return PERIODS[atom.period], None if column.holds == "duration" else Calendar(atom.period, column.zone)
