"""Rewrites the list at the end of docs/pytorch.md from the converters that the built Ferrule has."""

import textwrap
from pathlib import Path

from ferrule import _core

PAGE = Path(__file__).parents[1] / "docs" / "pytorch.md"
HEADING = "### The list\n"


def current_page() -> str:
    families: dict[str, set[str]] = {}
    for name in _core.aten_operators():
        family, operator, *_ = name.split(".")
        families.setdefault(family, set()).add(operator)
    paragraphs = [
        textwrap.fill(f"**`{family}`:** " + ", ".join(f"`{name}`" for name in sorted(names)), width=120)
        for family, names in sorted(families.items(), key=lambda entry: (-len(entry[1]), entry[0]))
    ]
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "\n" + "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
