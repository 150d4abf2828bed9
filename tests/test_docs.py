"""Links lead somewhere, and the sidebar and the API page leave nothing out."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ldnotebook

ROOT = Path(__file__).resolve().parent.parent
NBS = ROOT / "nbs"
NOTEBOOKS = sorted(path for path in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def cells(path, kind):
    return [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == kind]


def prose(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    return "\n\n".join("".join(cell["source"]) for cell in cells(path, "markdown"))


def relative_links(text):
    text = re.sub(r"```.*?```|`[^`]*`|\$\$.*?\$\$|\$[^$]*\$", "", text, flags=re.DOTALL)
    targets = re.findall(r"""(?:\]\(|(?:href|src)=")([^)"#\s]+)""", text)
    return [target for target in targets if not re.match(r"\w+:", target)]


def test_links_are_told_from_code_and_mathematics():
    text = '[a](a.ipynb#top) $[x](y)$ `f[0](z)` [`b`](../b.md) [c](https://example.org) <img src="d.png">'
    assert relative_links(text) == ["a.ipynb", "../b.md", "d.png"]


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *NOTEBOOKS], ids=lambda path: path.relative_to(ROOT).as_posix()
)
def test_relative_links_resolve(page):
    assert [link for link in relative_links(prose(page)) if not (page.parent / link).exists()] == []


def test_the_sidebar_lists_every_notebook_once():
    def pages(entry):
        if isinstance(entry, str):
            return [entry]
        contents = entry.get("contents")
        if isinstance(contents, str):
            return [path.relative_to(NBS).as_posix() for path in NBS.glob(f"{contents}.ipynb")]
        return [page for child in contents for page in pages(child)] if contents else [entry["href"]]

    sidebar = yaml.safe_load((NBS / "sidebar.yml").read_text("utf-8"))["website"]["sidebar"]
    assert sorted(pages(sidebar)) == sorted(path.relative_to(NBS).as_posix() for path in NOTEBOOKS)


def test_the_api_page_shows_every_public_name():
    code = "\n".join("".join(cell["source"]) for cell in cells(NBS / "api.ipynb", "code"))
    shown = set(re.findall(r"show_doc\(([\w.]+)", code))
    own = [name for name in vars(ldnotebook.ListDecodableMean) if not re.match(r"_|set_\w+_request", name)]
    methods = {f"ListDecodableMean.{name}" for name in own}  # scikit-learn adds the requests
    assert {*ldnotebook.__all__, *methods} - shown == set()


def test_the_readme_example_runs_and_its_bound_is_true(capsys):
    names = {}
    exec(re.search(r"```python\n(.*?)```", prose(ROOT / "README.md"), re.DOTALL)[1], names)
    bound = float(re.search(r"variance is at most ([\d.]+)", capsys.readouterr().out)[1])
    planted = names["plant"]("decoys")
    assert len(names["model"].groups_) == 10 and (names["X"] == planted.X).all()
    assert ldnotebook.certify_moment(planted.X[planted.inliers], names["stated"].k_).bound <= bound


def test_help_does_not_wait_for_the_numerical_libraries():
    code = "import sys; from ldnotebook.cli import main; main(['fit', '--help']); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True).returncode == 0
