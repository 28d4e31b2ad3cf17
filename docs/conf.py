"""Sphinx's settings. The site's source is the whole repository, so that links work in both."""

import re
from pathlib import Path
from typing import Any

project = "twinrl"
extensions = ["myst_parser", "sphinx_copybutton"]
root_doc = "README"
source_suffix = dict.fromkeys([".md", ".py"], "markdown")
include_patterns = ["*.md", "docs/*.md", "docs/algorithms/*.md", "algorithms/*.py", "examples/*.py"]
myst_heading_anchors = 4
myst_enable_extensions = ["html_image"]
# Flags start with two hyphens, which must not become a dash.
smartquotes = False
highlight_language = "text"
html_theme = "furo"
html_title = "twinrl"
html_show_copyright = False
html_copy_source = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_extra_path = ["index.html"]


def setup(app: Any) -> None:
    app.connect("source-read", _prepare)


def _prepare(app: Any, page: str, source: list[str]) -> None:
    """Add what the site needs, and plain Markdown cannot say."""
    if Path(app.env.doc2path(page)).suffix == ".py":
        hidden = "---\norphan: true\nnosearch: true\n---"
        source[0] = f"{hidden}\n# `{page}.py`\n\n````python\n{source[0]}````\n"
    elif page == root_doc:
        source[0] += _sidebar(source[0])
    elif page == "docs/choosing":
        source[0] += _toctree(re.findall(r"^\| \[`\w+`\]\((algorithms/\w+)\.md\)", source[0], re.M))


def _sidebar(readme: str) -> str:
    """Each row of the README's table of contents becomes a section."""
    rows = re.findall(r"^\| (.+?) \| (\[.+) \|$", readme.partition("## Manual")[2], re.M)
    return "".join(
        _toctree(re.findall(r"\(([\w/-]+)\.md\)", links), title) for title, links in rows
    )


def _toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])
