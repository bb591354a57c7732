"""The layout that docs/contributing.md describes."""

import ast
from collections import Counter
from pathlib import Path

import jaxrbf

PACKAGE = Path(jaxrbf.__file__).parent
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
LAYERS = (
    ("cli",),
    ("additive", "companions", "simulation"),
    ("plots",),
    ("tuning",),
    ("rbf",),
    ("data", "datasets"),
    ("smooth",),
    ("robust", "problem"),
    ("runtime",),
)
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_down():
    upward = [
        (str(path), name[1])
        for path, tree in TREES.items()
        for name in imports(tree)
        if name[0] == "jaxrbf" and DEPTH.get(name[1], -1) < DEPTH.get(Path(path.parts[0]).stem, -1)
    ]
    assert upward == []


def test_the_default_method_does_not_import_jax():
    trees = (tree for path, tree in TREES.items() if path.parts[0] == "smooth")
    assert "jax" not in {name[0] for tree in trees for name in imports(tree)}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
