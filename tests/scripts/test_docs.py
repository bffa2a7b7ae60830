"""The manual's examples run, its links lead somewhere, and what is generated is up to date."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import numba_act as na

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "perf" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    page: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE) for page in PAGES
}


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES[page]], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """They check themselves, with assert."""
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLES[page]
    if any("dask" in example for example in examples):
        pytest.importorskip("dask")
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples), "utf-8")
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize(
    "name",
    [
        "",
        *"scan rms_norm group_norm logsumexp cross_entropy rotary".split(),
        *"relu prelu reglu silu_and_mul clamped_swiglu glu softmax gated packed activation anti_aliased".split(),
    ],
)
def test_each_kind_of_op_has_an_example_in_its_help(name):
    text = (getattr(na, name) if name else na).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "na": na, "__name__": "example"}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)", prose_of(page))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("## What `fuse` won't do\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    good, bad = ["#top", "other.md", "other.md#what-fuse-wont-do"], ["#bottom", "gone.md", "other.md#comment"]
    page.write_text("# Top\n" + " ".join(f"[text]({link})" for link in good + bad))
    assert broken_links(page) == bad


def test_the_readme_lists_every_page():
    listed = set(links_of(ROOT / "README.md"))
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - listed == set()


def test_the_stub_and_the_table_of_ops_are_current(monkeypatch):
    pytest.importorskip("ruff")
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import api_page

    assert api_page.stub() == api_page.STUB.read_text("utf-8"), "run scripts/api_page.py"
    assert api_page.table() in (ROOT / "docs" / "api.md").read_text("utf-8"), "run scripts/api_page.py"
