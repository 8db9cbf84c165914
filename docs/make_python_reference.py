"""Write reference/python.md from the docstrings: python docs/make_python_reference.py"""

import inspect
import re
from annotationlib import Format
from pathlib import Path

import evenhand as eh
from evenhand import registry
from evenhand.experiments.comparison.result import Comparison
from evenhand.experiments.run import Run
from evenhand.experiments.simulation.result import Simulation
from evenhand.models.trainer import Trainer
from evenhand.repairs.repair import Repair

PAGE = Path(__file__).with_name("reference") / "python.md"
_START = """# Python

Made from the docstrings by `docs/make_python_reference.py`. The examples assume `import evenhand as eh`, a `market`
from `eh.marketplace()`, its `split`, a `model` trained on that, and the `result` of an audit. Each model and repair is
a class whose arguments are its settings; `evenhand methods NAME` and `help()` explain them. [Spark](spark.md) has its
own page.
"""


def markdown(docstring):
    parts = re.split(r"^(Args|Attributes|Returns|Example):\n", inspect.cleandoc(docstring), flags=re.M)
    blocks = [parts[0].strip()]
    for heading, text in zip(parts[1::2], map(inspect.cleandoc, ("\n" + part for part in parts[2::2])), strict=True):
        if heading == "Example":
            blocks.append(f"```pycon\n{text.replace('  # doctest: +SKIP', '')}\n```")
        elif heading == "Returns":
            blocks.append(f"**Returns:** {text}")
        else:
            blocks.append(re.sub(r"^(\S[^:\n]*):", r"- `\1`:", text, flags=re.M))
    return "\n\n".join(blocks)


def call(name, function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`\n\n{markdown(function.__doc__)}"


def of_class(kind):
    """With the calls that have an example, which are those for users."""
    calls = [
        f"### {kind.__name__}.{name}\n\n{call(name, member)}"
        for name, member in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_") and "Example:" in (member.__doc__ or "")
    ]
    text = kind.__doc__ or f"What every {'model' if kind is Trainer else 'repair'}'s class has."
    return "\n\n".join([call(kind.__name__, kind) if "Args:" in text else markdown(text), *calls])


def page():
    methods = {name: registry.method_class(name).__name__ for name in registry.METHODS}
    public = {name: getattr(eh, name) for name in sorted(eh.__all__, key=str.lower) if name not in methods.values()}
    public |= {kind.__name__: kind for kind in (Run, Comparison, Simulation, Trainer, Repair)}
    classes = ", ".join(f"`{kind}` ({name})" for name, kind in methods.items())
    entries = (
        f"## {name}\n\n{of_class(one) if inspect.isclass(one) else call(name, one)}" for name, one in public.items()
    )
    return "\n\n".join([_START.strip(), f"The methods: {classes}.", *entries]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
