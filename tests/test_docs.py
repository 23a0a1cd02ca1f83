"""Every Python and shell block in the manual runs, a page at a time, against a copy of the demo's store.

A page's Python blocks share one namespace. A comment on the line before a block changes how it is run:
`<!-- exits 1 -->`, `<!-- file: name.py -->` to save it instead, or `<!-- run by: PATH -->` for a block that
needs another environment and that the named file runs.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:^<!-- (?P<note>.*?) -->\n)?^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$", re.M)
LINK = re.compile(r'\]\((?!https?:)(?P<path>[^)# ]*)(?:#(?P<heading>[^)]*))?(?: "(?P<test>\w+)")?\)')
RUN_SHELL = """
import subprocess as _subprocess
_status = _subprocess.run(["bash", "-e", "-c", {code!r}], stdin=_subprocess.DEVNULL).returncode
assert _status == {status}, (_status, {code!r})
"""


def program_of(page):
    for block in BLOCK.finditer(page.read_text("utf-8")):
        note, language, code = block["note"] or "", block["language"], block["code"]
        if note.startswith("run by: "):
            assert (ROOT / note.removeprefix("run by: ")).exists(), note
        elif note.startswith("file: "):
            yield f"__import__('pathlib').Path({note.removeprefix('file: ')!r}).write_text({code!r}, 'utf-8')"
        elif language == "python":
            yield code
        elif language == "sh":
            yield RUN_SHELL.format(code=code, status=int(note.removeprefix("exits ") or 0))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, demo_store, store_folder, tmp_path):
    shutil.copytree(demo_store, store_folder)
    (tmp_path / "page.py").write_text("\n".join(program_of(page)), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    def leads_somewhere(link):
        target = page.parent / link["path"] if link["path"] else page
        if link["heading"]:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            return link["heading"] in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
        return f"def {link['test']}(" in target.read_text("utf-8") if link["test"] else target.exists()

    prose = BLOCK.sub("", page.read_text("utf-8"))
    assert [link[0] for link in LINK.finditer(prose) if not leads_somewhere(link)] == []
