"""Writes docs/reference/ from the code: `make reference`. A test fails when the pages have fallen behind.

Each page is the template of the same name. Names, types, defaults and descriptions come from the code, and a
template holds the page's order and the rules that belong to no one name.
"""

from __future__ import annotations

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args
from unittest.mock import MagicMock

import click
import griffe
import jinja2
import msgspec
import yaml
from starlette.routing import Route

from otel_trajectory.cli.main import main
from otel_trajectory.cli.options import FilterOption
from otel_trajectory.model.query import State
from otel_trajectory.model.trajectory import Reason, Status
from otel_trajectory.server import middleware
from otel_trajectory.server import routes as served
from otel_trajectory.settings import DURATION_FIELDS, Settings

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs" / "reference"
NOTICE = "<!-- Made by `make reference` from the code and tools/reference/templates. Edit those. -->"
PACKAGE = "otel_trajectory"
SIGNATURE_WIDTH = 90
ALIASES = {"Reason": Reason, "State": State, "Status": Status}


def load(name: str) -> Any:
    """The object at a dotted name inside the package."""
    return resolve_name(f"{PACKAGE}.{name}")


def source(name: str) -> Any:
    """A module, a class or a function as its source has it, where fields have docstrings too."""
    found = load(name)
    if inspect.ismodule(found):
        return _parsed(found.__name__)
    return _parsed(found.__module__)[found.__name__]


@cache
def _parsed(module: str) -> griffe.Module:
    path = Path(inspect.getfile(resolve_name(module)))
    return griffe.visit(module, path, path.read_text("utf-8"))


def doc(documented: Any) -> str:
    """The docstring of a parsed or a live object."""
    if isinstance(documented, griffe.Object):
        return documented.docstring.value if documented.docstring else ""
    return inspect.getdoc(documented.func if isinstance(documented, partial) else documented) or ""


def details(name: str) -> str:
    """A docstring after its first paragraph, which is for those who read the code."""
    return doc(source(name)).partition("\n\n")[2]


def fields(name: str) -> list[griffe.Attribute]:
    """The fields that a class declares in its body."""
    owner = source(name)
    return [owner[field] for field in inspect.get_annotations(load(name)) if field[0] != "_"]


def signature(called: griffe.Function | griffe.Class) -> str:
    function = called.members.get("__init__") if called.is_class else called
    if not isinstance(function, griffe.Function):
        return f"class {called.name}({', '.join(map(str, called.bases))})".removesuffix("()")
    parts = []
    for each in (each for each in function.parameters if each.name not in ("self", "cls")):
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not any(part[0] == "*" for part in parts):
            parts.append("*")
        default = "" if stars or each.default is None else f" = {each.default}"
        parts.append(f"{stars}{each.name}: {each.annotation}{default}")
    name, returns = (
        (f"class {called.name}", "") if called.is_class else (called.name, f" -> {called.returns}")
    )
    if len(line := f"{name}({', '.join(parts)}){returns}") <= SIGNATURE_WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])


def default_of(setting: str) -> str | None:
    """A setting's default as it would be typed in its variable, or `None` if it has none."""
    value = msgspec.structs.asdict(Settings())[setting]
    if isinstance(value, bool):
        return "`on`" if value else "`off`"
    if value is None or value in ((), {}):
        return None
    if setting in DURATION_FIELDS:
        return f"`{value / 86_400:g}d`" if value % 86_400 == 0 else f"`{value / 60:g}m`"
    if setting.endswith("_bytes"):
        return f"`{value}` ({value >> 20:,} MiB)"
    return f"`{','.join(value) if isinstance(value, tuple) else value}`"


def commands(name: str, parent: click.Context | None = None) -> Iterator[dict[str, Any]]:
    """A command and then its subcommands, each with its usage, its own options and its filters."""
    parent = parent or click.Context(main, info_name="otel-trajectory")
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name, terminal_width=200)
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    records = {each: each.get_help_record(context) for each in options if each.name != "store"}
    text = inspect.cleandoc(command.help)
    yield {
        "path": context.command_path.partition(" ")[2],
        "usage": command.get_usage(context).removeprefix("Usage: "),
        "help": re.sub(r"\x08\n((?:.+\n?)+)", _fenced, text),
        "options": [record for each, record in records.items() if not isinstance(each, FilterOption)],
        "filters": [record for each, record in records.items() if isinstance(each, FilterOption)],
    }
    for subcommand in getattr(command, "commands", ()):
        yield from commands(subcommand, context)


def _fenced(verbatim: re.Match[str]) -> str:
    return f"```text\n{textwrap.dedent(verbatim[1]).strip()}\n```\n"


def routes() -> Iterator[dict[str, str]]:
    """Each of the server's routes, with the tokens that may use it."""
    makers = (served.otlp_routes, served.api_routes, served.page_routes, served.monitoring_routes)
    made = (
        route for make in makers for route in make(*(MagicMock() for _ in inspect.signature(make).parameters))
    )
    for route in (each for each in made if isinstance(each, Route)):
        methods = sorted(route.methods - {"HEAD"})
        roles = middleware.ROLES.get(middleware._action_of(methods[0], route.path), ["none"])
        path = re.sub(r"\{(\w+):\w+\}", lambda match: match[1].upper(), route.path)
        about = doc(route.endpoint).partition("\n\n")[0]
        yield {"methods": ", ".join(methods), "path": path, "tokens": ", ".join(roles), "about": about}


def registry() -> list[dict[str, Any]]:
    """The groups of the registry in semconv/."""
    files = sorted(ROOT.glob("semconv/*.yaml"))
    return [group for path in files for group in yaml.safe_load(path.read_text("utf-8")).get("groups", ())]


def cell(text: Any) -> str:
    """Text on one line of a table. A bar would end the cell, and not every renderer unescapes one in code."""
    return " ".join(str(text).split()).replace("|", "&#124;")


def option(text: Any) -> str:
    """An option in a table's cell, with its choices apart, since a bar would end the cell."""
    flag, *choices = re.split(r"[\[|\]]+", str(text).removesuffix("]"))
    if str(text).endswith("]"):
        return f"`{flag.strip()}` with one of `{'`, `'.join(choices)}`"
    return " or ".join(f"`{part}`" for part in (flag, *choices))


def json_type(annotation: Any) -> str:
    """A field's type as JSON has it, with a literal as its values."""
    text = re.sub(r"Annotated\[(.*), Field\(.*\)\]", r"\1", str(annotation)).replace(" | ", " or ")
    if (alias := ALIASES.get(text)) is not None:
        text = f"Literal{list(get_args(alias))}"
    text = re.sub(r"Literal\[(.*?)\]", lambda match: re.sub(r"'?(\w+)'?", r"`\1`", match[1]), text)
    text = re.sub(r"(?:list|tuple)\[(.*?)(?:, (?:\.\.\.|float))?\]", r"list of \1", text)
    text = re.sub(r"dict\[str, (.*?)\]", r"map of \1", text)
    words = {"str": "text", "int": "integer", "float": "number", "bool": "boolean", "datetime": "time"}
    words |= {"None": "null", "Any": "any"}
    return re.sub(r"\w+", lambda match: words.get(match[0], match[0]), text)


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    readers = (load, source, doc, details, fields, signature, default_of, commands, routes, registry)
    environment.globals |= {each.__name__: each for each in readers}
    environment.filters |= {each.__name__: each for each in (cell, option, json_type)}
    texts = {name: environment.get_template(name).render() for name in environment.list_templates(["md"])}
    return {name: re.sub(r"\n{3,}", "\n\n", f"{text}\n\n{NOTICE}\n").lstrip() for name, text in texts.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else PAGES
    for name, text in pages().items():
        (folder / name).write_text(text, "utf-8", newline="\n")
