"""The manual's examples run, its commands exist, and its links lead somewhere.

A page's `python` and `sh` blocks run in order in one folder, and the Python ones share a namespace. A comment
on the line before a block changes what is done with it:

- `<!-- exits 1 -->` gives a shell block's exit status.
- `<!-- file: NAME -->` saves the block, and `<!-- edit: NAME -->` applies its `-` and `+` lines to that file.
- `<!-- output -->` holds what the last shell block printed, with `…` for any text that is left out.
- `<!-- run by: PATH -->` names the file that runs a block which needs another environment.

A `console` block needs a key, a server or an installation, so its commands are only parsed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from otel_trajectory.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(set(ROOT.glob("docs/**/*.md")) - set(ROOT.glob("docs/reference/*.md"))),
]
STARTS_EMPTY = {"tutorial.md", "your-files.md"}  # the other pages get a copy of the demo's store
BLOCK = re.compile(r"(?:^<!-- (?P<note>.*?) -->\n)?^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$", re.M)
LINK = re.compile(r"\]\((?!https?:)(?P<path>[^)# ]*)(?:#(?P<heading>[^)]*))?\)")
INSTALLS = re.compile(r"\b(pip3?|uv|npm|apt|apt-get|make|docker|download)\b")
HELPERS = """
import pathlib as _pathlib, re as _re, subprocess as _subprocess

def _shell(code, status):
    global _printed
    done = _subprocess.run(["bash", "-ec", code], stdin=_subprocess.DEVNULL, capture_output=True, text=True)
    _printed = done.stdout + done.stderr
    assert done.returncode == status, (done.returncode, code, _printed)

def _output(text):
    pattern = ".*".join(_re.escape("".join(part.split())) for part in text.split("…"))
    assert _re.search(pattern, "".join(_printed.split())), (text, _printed)

def _save(name, text):
    _pathlib.Path(name).write_text(text, "utf-8")

def _edit(name, diff):
    old, new = ("\\n".join(_re.findall(f"^[{sign}](.*)", diff, _re.M)) for sign in "-+")
    before, after = _pathlib.Path(name).read_text("utf-8").split(old)
    _save(name, before + new + after)
"""


def name_of(page):
    return str(page.relative_to(ROOT))


def program_of(page):
    for block in BLOCK.finditer(page.read_text("utf-8")):
        language, code = block["language"], block["code"]
        note, _, argument = (block["note"] or "").partition(": ")
        if note == "run by":
            assert (ROOT / argument).exists(), argument
        elif note in ("file", "edit"):
            yield f"{'_save' if note == 'file' else '_edit'}({argument!r}, {code!r})"
        elif note == "output":
            yield f"_output({code!r})"
        elif language == "python":
            yield code
        elif language == "sh":
            assert not INSTALLS.search(code), f"Put this in a console block: {code}"
            yield f"_shell({code!r}, {int(note.removeprefix('exits ') or 0)})"


@pytest.mark.parametrize("page", [page for page in PAGES if any(program_of(page))], ids=name_of)
def test_the_examples_run(page, demo_store, store_folder, tmp_path):
    if page.name not in STARTS_EMPTY:
        shutil.copytree(demo_store, store_folder)
    (tmp_path / "page.py").write_text("\n".join([HELPERS, *program_of(page)]), "utf-8")
    result = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_commands_that_cannot_run_here_have_real_options(page):
    for line in re.findall(r"^\$ otel-trajectory (.*)", page.read_text("utf-8"), re.M):
        command, words = main, shlex.split(line.partition(" > ")[0], comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        command.make_parser(click.Context(command)).parse_args(words)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    def leads_somewhere(link):
        target = page.parent / link["path"] if link["path"] else page
        if link["heading"] and target.exists():
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            return link["heading"] in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
        return target.exists()

    prose = BLOCK.sub("", page.read_text("utf-8"))
    assert [link[0] for link in LINK.finditer(prose) if not leads_somewhere(link)] == []


def test_the_pages_that_the_code_names_exist():
    sources = [
        *ROOT.glob("otel_trajectory/**/*.py"),
        *ROOT.glob("otel_trajectory/**/*.html"),
        *ROOT.glob("*.yml"),
    ]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
