"""The Python examples of the README and the manual run, and their links lead somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from markdown_it import MarkdownIt

from ssdmm.features.networks import MissingExtraError

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Return the blocks fenced as ``python``; those fenced as ``python notest`` need real data."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [token for token in tokens if token.type == "fence" and token.info.strip() == "python"]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        for block in examples(page):
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
    except MissingExtraError as error:
        pytest.skip(str(error))
    finally:
        plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_lead_somewhere(page):
    targets = re.findall(
        r'(?:href|src)="([^":#]+)[#"]', MarkdownIt().render(page.read_text("utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
