"""Imports point one way, in the order that docs/architecture.md gives."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"


def layers():
    """Each package's place in the page's chain. Those between two arrows share one."""
    chain = next(line for line in (ROOT / "docs" / "architecture.md").read_text().splitlines() if "→ `data`" in line)
    return {name: place for place, step in enumerate(chain.split("→")) for name in re.findall(r"`(\w+)`", step)}


def module_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_of(path): path for path in SOURCE.glob("evenhand/**/*.py")}
INDEXES = "evenhand", "evenhand.registry"
"""They list public names, and load each when it is asked for."""


def imports(module):
    """Our modules that this one imports: at the top, in functions, for type checkers, or by an address in a string."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Constant) and (address := re.fullmatch(r"(evenhand[\w.]*):\w+", str(node.value))):
            if module not in INDEXES and not address[1].startswith("evenhand.report"):  # See `Reportable`.
                yield address[1]
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            if node.module in MODULES:
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in MODULES else node.module for name in named)


def package_of(module):
    return module.split(".")[1] if "." in module else ""


def test_the_page_names_every_package():
    assert set(layers()) == {path.parent.name for path in SOURCE.glob("evenhand/*/__init__.py")}


def test_no_import_points_to_the_right():
    place = layers()
    wrong = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imports(module)
        # A module outside the packages, such as `storage`, stands with `io`.
        if package_of(other) in place
        and place[package_of(other)] > place.get(package_of(module), place["io"])
        and module != "evenhand.__main__"
    ]
    assert not wrong


def test_no_modules_import_each_other():
    order = list(TopologicalSorter({module: set(imports(module)) for module in MODULES}).static_order())
    assert order.index("evenhand.data.ids") < order.index("evenhand.evaluation.audit")


def test_no_folder_is_a_heap():
    sizes = Counter(path.parent for path in MODULES.values() if path.name != "__init__.py")
    assert max(sizes.values()) <= 15


def test_no_code_asks_for_a_scorers_class():
    pattern = r"isinstance\(.*(Scorer|Embeddings)"
    assert not [module for module, path in MODULES.items() if re.search(pattern, path.read_text())]


def test_help_and_an_audit_load_nothing_that_they_do_not_need(python):
    loaded = python("""
import sys
from evenhand.cli.app import build
build()
print(sorted({"numpy", "polars"} & set(sys.modules)))
import evenhand as eh
parts = eh.split(eh.marketplace(50, 40, 900).interactions)
eh.audit(parts.test.with_columns(score=1.0), train=parts.train, test=parts.test)
print(sorted({"numba", "torch", "sklearn", "implicit", "pandas"} & set(sys.modules)))
""")
    assert loaded.split() == ["[]", "[]"]
