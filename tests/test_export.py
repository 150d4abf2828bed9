"""The notebooks are the source of the package, and the package keeps its layers."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = {"sparse": 0, "sos": 1, "pairs": 2, "fast": 2, "resilience": 3, "hardness": 3, "model": 4}


def modules(root):
    return {str(path.relative_to(root)): path.read_text("utf-8") for path in (root / "ldnotebook").rglob("*.py")}


def test_package_is_what_the_notebooks_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    (tmp_path / "ldnotebook").mkdir()
    for name in ("pyproject.toml", "settings.ini", "ldnotebook/__init__.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    fresh, stored = modules(tmp_path), modules(ROOT)
    assert len(fresh) > 1
    assert [name for name in fresh | stored if fresh.get(name) != stored.get(name)] == [], "run nbdev-export"


def test_a_folder_imports_only_from_the_layers_beneath_it():
    for folder, layer in LAYERS.items():
        allowed = {folder} | {other for other, depth in LAYERS.items() if depth < layer}
        for path in (ROOT / "ldnotebook" / folder).glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.ImportFrom):
                    parts = (["ldnotebook", folder][: 3 - node.level] if node.level else []) + (
                        node.module or ""
                    ).split(".")
                    assert parts[0] != "ldnotebook" or parts[1] in allowed, f"{path} imports {'.'.join(parts)}"
