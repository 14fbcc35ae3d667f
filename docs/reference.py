"""Writes reference.md from the docstrings: python docs/reference.py"""

import inspect
import re
import textwrap
from pathlib import Path

import jaxcde as cde

MODULES = (
    "diagnostics",
    "plot",
    "sklearn",
    "numpyro",
    "kernels",
    "rules",
    "simulate",
    "asymptotics",
)
INTERNAL = {"each", "runnable"}
PATH = Path(__file__).with_suffix(".md")


def prose(thing):
    """The docstring, with its example and its list of attributes in Markdown."""
    text = inspect.cleandoc(thing.__doc__ or "")
    text, _, attributes = text.partition("Attributes:\n")
    text += re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(attributes))
    return re.sub(r"(?s)>>> .*", lambda example: f"```pycon\n{example[0]}\n```", text)


def call(function):
    """The signature without its types."""
    parameters = [
        p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()
    ]
    text = str(inspect.Signature([p for p in parameters if p.name != "self"]))
    return re.sub(r"<(?:Pjit\w+ of <)?function (\w+) at \w+>+", r"\1", text)


def entries(name, thing):
    if not inspect.isclass(thing):
        return [f"### `{name}{call(thing)}`", prose(thing)]
    if hasattr(thing, "_fields"):
        return [f"### `{name}`", prose(thing), f"Fields: `{'`, `'.join(thing._fields)}`."]
    if name not in ("ConditionalDensity", "Distribution"):
        return [f"### `{name}`", prose(thing)]
    methods = {k: v for k, v in vars(thing).items() if k[0] != "_" and k not in INTERNAL}
    lines = [
        f"- `{k}{call(v)}`: {' '.join(prose(v).split())}"
        for k, v in methods.items()
        if inspect.isfunction(v) and v.__doc__
    ]
    arguments = "" if thing is cde.Distribution else call(thing.__init__)
    return [f"### `{name}{arguments}`", prose(thing), "\n".join(lines)]


def reference():
    parts = ["# Reference", "Written from the docstrings by `python docs/reference.py`."]
    for module in (cde, *(getattr(cde, name) for name in MODULES)):
        parts += [f"## `{module.__name__}`", prose(module)]
        for name in module.__all__:
            if callable(thing := getattr(module, name)):
                parts += entries(name, thing)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
