"""The theory's links reach their headings, every erratum runs a counterexample, and every lemma ends in exercises."""

import json
import re
from pathlib import Path

import pytest

NBS = Path(__file__).resolve().parent.parent / "nbs"
PATTERNS = ["sparsity/0[1-4]*.ipynb", "sos/*.ipynb", "pairs/*.ipynb", "resilience/*.ipynb", "hardness/*.ipynb"]
THEORY = sorted(path for pattern in PATTERNS for path in NBS.glob(pattern))
SHARED = [NBS / f"{name}.ipynb" for name in ("notation", "references", "errata")]
WITHOUT_LEMMA = {"09_decoding.ipynb", "11_tuned.ipynb"}
CHECK = re.compile(r"\bassert |\btest_(eq|close)\(")


def cells(path):
    return [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(path.read_text("utf-8"))["cells"]]


def sections(path):
    """Each heading's anchor, as Quarto makes it, and the code that stands under it."""
    code, anchor = {"": ""}, ""
    for kind, source in cells(path):
        if kind == "code":
            code[anchor] += source + "\n"
            continue
        for heading in re.findall(r"^#+ (.+)", source, flags=re.MULTILINE):
            anchor = re.sub(r"[^\w .-]", "", heading.lower()).replace(" ", "-")
            code[anchor] = ""
    return code


def anchored_links(path):
    prose = "\n".join(source for kind, source in cells(path) if kind == "markdown")
    return {((path.parent / page).resolve(), to) for page, to in re.findall(r"\]\(([\w./]+\.ipynb)#(.+?)\)", prose)}


def test_links_reach_their_headings():
    links = set().union(*map(anchored_links, THEORY + SHARED))
    assert links and [link for link in links if link[1] not in sections(link[0])] == []


def test_the_errata_page_lists_every_erratum_and_each_runs_a_check():
    errata = {(path, to): code for path in THEORY for to, code in sections(path).items() if to.startswith("erratum")}
    assert errata and anchored_links(NBS / "errata.ipynb") == set(errata)
    assert [place for place, code in errata.items() if not CHECK.search(code)] == []


@pytest.mark.parametrize("path", [p for p in THEORY if p.name not in WITHOUT_LEMMA], ids=lambda path: path.stem)
def test_a_lemma_ends_in_exercises_with_folded_checked_solutions(path):
    content = cells(path)
    tail = content[[source.startswith("## Exercises") for _, source in content].index(True) :]
    assert [kind for kind, _ in tail] in (["markdown", "code"], ["markdown", "code"] * 2)
    for _, solution in tail[1::2]:
        assert solution.startswith("#| code-fold: true\n#| code-summary: Solution\n") and CHECK.search(solution)
