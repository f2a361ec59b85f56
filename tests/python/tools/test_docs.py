"""Keeps the docs true: their commands run, their excerpts are real, their C++ compiles and their links lead somewhere.

tests/models/test_tutorial.py follows the tutorial, which needs PyTorch.
"""

import re
import subprocess
from collections import Counter

import numpy as np
import pytest
from doc_pages import CODE_BLOCK, ROOT, code_blocks, run_block

import ferrule

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def squeezed_lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def appears_in(excerpt, output):
    """Whether these lines follow each other in the output. "..." stands for part of a line or, alone, for any lines."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in squeezed_lines(excerpt)
    )
    return re.search("^" + pattern, "\n".join(squeezed_lines(output)) + "\n", re.MULTILINE) is not None


def test_each_excerpt_of_the_walkthrough_is_printed_by_the_command_before_it(tmp_path):
    blocks = code_blocks("walkthrough.md")
    assert {language for language, _ in blocks} == {"python", "sh", "text"}
    for language, code in blocks:
        if language != "text":
            output = run_block(language, code, tmp_path)
        else:
            assert appears_in(code, output), f"{code}\nis not in\n{output}"


def test_the_snippets_for_contributors_compile(tmp_path):
    snippets = [code for language, code in code_blocks("contributing.md") if language == "cpp"]
    [option] = [code for code in snippets if code.startswith("FERRULE_OPTION")]
    snippets.remove(option)
    (tmp_path / "ferrule").mkdir()
    (tmp_path / "ferrule/options.def").write_text((ROOT / "include/ferrule/options.def").read_text() + option)
    (tmp_path / "snippets.cpp").write_text("\n".join(snippets))

    flags = ["-std=c++20", "-fsyntax-only", "-DFMT_SHARED", f"-I{tmp_path}", "-Isrc", "-Iinclude"]
    result = subprocess.run(["c++", *flags, tmp_path / "snippets.cpp"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_cases_of_the_example_pass_run():
    [cases] = [code for language, code in code_blocks("contributing.md") if language == "python"]
    x = np.float32([-2, 0, 3])
    results = [ferrule.load(text.encode(), cache=False).run({"x": x}) for text in cases.split("\n\n\n")]
    assert [y.tolist() for result in results for y in result.values()] == [[2, 0, 3], [2, 0, 3], [-2, 0, -3]]


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings. One that repeats gets a number."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@every_page
def test_relative_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    assert [link for link in links if not leads_somewhere(link, page)] == []


@every_page
def test_named_paths_exist(page):
    """A placeholder, written NAME or <name>, must match some file."""
    paths = re.findall(r"`((?:src|tests|include|examples)/[^`\s:]*)", prose_of(page))
    assert [path for path in paths if not any(ROOT.glob(re.sub(r"NAME|<\w+>", "*", path)))] == []
