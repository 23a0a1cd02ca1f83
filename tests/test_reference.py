"""The committed reference is what the code gives today, and it describes everything that it lists."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import otel_trajectory
from otel_trajectory import semconv, testing
from otel_trajectory.analysis.checks.runner import BUILT_IN
from otel_trajectory.cli.catalog import COMMANDS
from otel_trajectory.settings import Settings
from support.span_files import CHAT, json_lines

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """They are made in another process, since importing the demo would register its tools in this one."""
    folder = tmp_path_factory.mktemp("reference")
    subprocess.run([sys.executable, ROOT / "tools" / "reference" / "generate.py", folder], check=True)
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


def test_the_pages_are_current(pages):
    committed = {path.name: path.read_text("utf-8") for path in ROOT.glob("docs/reference/*.md")}
    stale = [name for name in {*pages, *committed} if pages.get(name) != committed.get(name)]
    assert not stale, "run `make reference`"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("python.md", [*otel_trajectory.__all__, *testing.__all__]),
        ("commands.md", COMMANDS),
        ("settings.md", Settings.__struct_fields__),
        ("checks.md", BUILT_IN),
    ],
)
def test_every_name_has_a_section_with_a_description(pages, page, names):
    sections = dict(re.findall(r"^#+ `(.*)`\n\n(?:```(?s:.*?)```\n\n)?(.*)", pages[page], re.M))
    assert [name for name in names if not sections.get(name) or re.match("#|Its var", sections[name])] == []


def test_every_attribute_is_named(pages):
    names = [value for name, value in vars(semconv).items() if name.isupper() and "." in value]
    assert [name for name in names if f"`{name.rstrip('.')}" not in pages["attributes.md"]] == []


def test_every_stored_table_is_named(pages, cli, store_folder):
    cli("ingest", input=json_lines({"id": "a", "messages": CHAT}))
    with closing(sqlite3.connect(store_folder / "trajectories.sqlite3")) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    assert "chunks" in names and [name for name in names if f"`{name}`" not in pages["storage.md"]] == []


def test_no_field_option_or_route_lacks_its_description(pages):
    assert [row for page in pages.values() for row in re.findall(r"^.*\|  \|.*", page, re.M)] == []


def test_the_sites_menu_has_every_page_and_no_other():
    listed = re.findall(r"- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(
        p.relative_to(ROOT / "docs").as_posix() for p in ROOT.glob("docs/**/*.md")
    )
