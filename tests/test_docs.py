"""The manual stays true: its tutorial runs, its reference is complete, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import scrapy_history
from example_project.shop.server import PORT, Shop
from scrapy_history import History, signals
from scrapy_history.cli.commands import build_registry
from scrapy_history.recording.summary import FIGURES
from scrapy_history.settings import DEFAULTS
from tests.support.viewer_process import served

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE = "\n".join(file.read_text() for file in ROOT.glob("scrapy_history/**/*.py"))


def test_the_tutorial_on_a_project_fresh_from_startproject(project):
    text = (ROOT / "docs" / "tutorial.md").read_text()
    (project.path / "scrapy.cfg").unlink()
    assert project.scrapy("startproject", "watch", ".").exit_code == 0
    quiet = "\nTELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False\n"
    with Shop() as shop:
        # The shop is still up at the last step. If the viewer asks for its port, it does so here too.
        [words] = re.findall(r"^\$ scrapy history (serve.*)", text, re.MULTILINE)
        port = build_registry("scrapy history").parser.parse_args(shlex.split(words)).port
        assert f"The viewer is at http://127.0.0.1:{port}/" in text
        text = text.replace(f"http://127.0.0.1:{PORT}", shop.url)
        for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
            before = (project.path / name).read_text() + quiet if name.endswith("settings.py") else ""
            project.write(name, before + code)
        for day in (1, 2):
            shop.show(day)
            project.crawl("shop")
        with served(project, port=shop.server_port if port == PORT else 0) as read:
            assert "€18.00" in read("item?key=P000001").get()
    assert 'pip install ".[viewer]"' in text

    outputs = {}
    for command in re.findall(r"^scrapy history (.*)", text, re.MULTILINE):
        result = project.command(*shlex.split(command))
        assert result.exit_code == 0, result.stderr
        outputs[command.split()[0]] = result.stdout
    assert all("€18.00" in outputs[name] for name in ("changes", "log", "raw"))
    assert "P000001" in (project.path / "prices.csv").read_text()


@pytest.mark.parametrize(
    "names",
    [
        {*DEFAULTS, *re.findall(r"\bHISTORY_[A-Z_]*[A-Z]\b(?![_*{])", SOURCE)},
        {"dont_history", *re.findall(r'meta(?:\.get\(|\[)"(history_\w+)"', SOURCE)},
        {f"history/{name}" for name in (*FIGURES, *re.findall(r'\.count\("(\w+)"', SOURCE))},
        {name for name, value in vars(signals).items() if type(value) is object},
        set(scrapy_history.__all__),
        {name for name in dir(History) if not name.startswith("_")},
    ],
    ids=["settings", "meta keys", "stats", "signals", "names", "methods"],
)
def test_the_reference_is_complete(names):
    listed = set(re.findall(r"`([\w/]+)[`(]", (ROOT / "docs" / "reference.md").read_text()))
    assert names
    assert names - listed == set()


def test_the_architecture_names_what_exists():
    text = (ROOT / "docs" / "architecture.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", text)
    names = re.findall(r"`([A-Z][A-Za-z_]+)`", text)
    assert paths
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "scrapy_history" / p).exists())] == []
    assert names
    assert [name for name in names if not re.search(rf"^(class )?{name}\b", SOURCE, re.MULTILINE)] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
