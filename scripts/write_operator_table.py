"""Rewrites the table at the end of docs/onnx-operators.md from the converters that the built Ferrule has."""

import re
import subprocess
import sys
from pathlib import Path

import onnx

PAGE = Path(__file__).parents[1] / "docs" / "onnx-operators.md"
HEADING = "## Supported\n"
LISTED = re.compile(r"(\S+) +(\S+) \(from opset (\d+)\)")


def supported() -> dict[tuple[str, str], str]:
    """The first opset of each domain and name."""
    listing = subprocess.check_output([sys.executable, "-m", "ferrule", "list", "ops"], text=True)
    return {(domain, name): opset for domain, name, opset in LISTED.findall(listing)}


def current_page() -> str:
    operators = supported()
    standard = {(schema.domain or "ai.onnx", schema.name) for schema in onnx.defs.get_all_schemas()}
    lines = ["| Domain | Operator | From opset |", "| --- | --- | --- |"]
    lines += [f"| {domain} | {name} | {opset} |" for (domain, name), opset in operators.items()]
    lines += ["", "## Not supported", "", "| Domain | Operator |", "| --- | --- |"]
    lines += [f"| {domain} | {name} |" for domain, name in sorted(standard - operators.keys())]
    introduction = PAGE.read_text().partition(HEADING)[0]
    return "\n".join([introduction + HEADING, *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(current_page())
