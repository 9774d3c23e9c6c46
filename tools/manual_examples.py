"""Hooks for MkDocs: the examples become pages, so that one link works in the repository and in the manual."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

EXAMPLES = Path(__file__).parents[1] / "examples"


def on_files(files, config):
    for example in EXAMPLES.glob("*.py"):
        page = f"# {example.name}\n\n````python\n{example.read_text()}````\n"
        files.append(
            File.generated(config, f"examples/{example.stem}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV)
        )


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
