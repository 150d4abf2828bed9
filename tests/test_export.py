"""The notebooks are the source of the package, and the package keeps its layout."""

import ast
import graphlib
import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
ROWS = [
    {"data"},
    {"sparse"},
    {"sos"},
    {"pairs", "resilience", "hardness"},
    {"prepare"},
    {"fast", "guarantee"},
    {"groups"},
    {"novelty"},
    {"storage"},
    {"describe"},
    {"model"},
    {"tables", "plots", "annotate", "book"},
    {"report"},
    {"cli"},
]


def modules(root):
    return {str(path.relative_to(root)): path.read_text("utf-8") for path in (root / "ldnotebook").rglob("*.py")}


@pytest.fixture(scope="module")
def trees():
    """The syntax of each exported module, by its dotted name."""
    named = {".".join(Path(file).with_suffix("").parts): text for file, text in modules(ROOT).items()}
    return {name: ast.parse(text) for name, text in named.items() if not name.split(".")[1].startswith("_")}


@pytest.fixture(scope="module")
def imports(trees):
    """The modules that each module imports, within functions too."""
    found = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                for alias in node.names:
                    guesses = f"{source}.{alias.name}", source, f"{source}.__init__"
                    found[name].update([guess for guess in guesses if guess in trees][:1])
    return found


def test_package_is_what_the_notebooks_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    (tmp_path / "ldnotebook").mkdir()
    for name in ("pyproject.toml", "settings.ini", "ldnotebook/__init__.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    fresh, stored = modules(tmp_path), modules(ROOT)
    assert len(fresh) > 1
    assert [name for name in fresh | stored if fresh.get(name) != stored.get(name)] == [], "run nbdev-export"


def test_a_package_imports_only_from_the_rows_above_it(imports):
    row = {package: i for i, packages in enumerate(ROWS) for package in packages}
    pairs = {(name.split(".")[1], other.split(".")[1]) for name, others in imports.items() for other in others}
    assert ("model", "fast") in pairs
    assert [(a, b) for a, b in pairs if a != b and row[a] <= row[b]] == []


def test_imports_form_no_circle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_a_notebook_has_the_folder_and_name_of_its_module():
    named = {}
    for path in (ROOT / "nbs").rglob("*.ipynb"):
        found = re.search(r"default_exp ([\w.]+)", path.read_text("utf-8"))
        if found and ".ipynb_checkpoints" not in path.parts:
            own = re.sub(r"\d+_", "", ".".join(path.relative_to(ROOT / "nbs").with_suffix("").parts))
            named[found[1]] = re.sub(r"\.(overview|main)$", ".__init__", own.replace("sparsity.", "sparse."))
    assert len(named) > 50 and {module: own for module, own in named.items() if module != own} == {}


def test_only_what_the_api_page_lists_is_in_an_all(trees):
    page = "".join("".join(cell["source"]) for cell in json.loads((ROOT / "nbs/api.ipynb").read_text("utf-8"))["cells"])
    listed = set(re.findall(r"show_doc\((\w+)", page)) | {"main"}
    assignments = (node for tree in trees.values() for node in tree.body if isinstance(node, ast.Assign))
    public = {
        name
        for node in assignments
        if ast.unparse(node.targets[0]) == "__all__"
        for name in ast.literal_eval(node.value)
    }
    assert "ListDecodableMean" in public and public - listed == set()
