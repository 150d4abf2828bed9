"""A saved result is complete or absent, harms no other file, and keeps users' text as text."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ldnotebook import ListDecodableMean, load_guarantee, save_results
from ldnotebook.cli import main
from ldnotebook.groups.tree import Groups
from ldnotebook.model.estimator import fit_of, with_fit
from ldnotebook.sparse.contamination import plant

pytestmark = pytest.mark.usefixtures("frame_file")

HOSTILE = ["<script>alert(1)</script>", "=1+1", r"$\frac$"]
FILES = [
    "candidates.csv",
    "group_markers.csv",
    "groups.csv",
    "labels.csv",
    "markers.csv",
    "model.npz",
    "report.html",
    "settings.json",
]
DATA = plant("background", m=200, n=24, k=3, alpha=0.25, seed=3)
FRAME = pd.DataFrame(DATA.X).add_prefix("c")
FRAME = FRAME.rename(columns=dict(zip(FRAME.columns[DATA.mean != 0], HOSTILE, strict=True)))
FIT = ["fit", "t.csv", "--alpha", "0.25", "--k", "3", "--out", "out"]


@pytest.fixture(scope="module")
def model():
    return ListDecodableMean(0.25, 3).fit(FRAME)


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_file_to_report_with_hostile_names_and_a_dropped_row():
    frame = FRAME.assign(**{"@who": [f"=A{i}" for i in range(200)], "<b>note": "x"})
    frame.loc[7, "=1+1"] = np.nan
    frame.to_csv("t.csv", index=False)
    assert main([*FIT, "--id", "@who", "--missing", "drop", "--certify", "--refits"]) == 0
    assert sorted(os.listdir("out")) == FILES
    model = ListDecodableMean(0.25, 3).fit(FRAME.drop(7))

    labels = pd.read_csv("out/labels.csv", index_col="row")
    assert labels["'@who"].tolist() == [f"'=A{i}" for i in range(200)]
    assert np.isnan(labels["candidate"][7])
    assert labels["candidate"].drop(7).tolist() == model.labels_.tolist()

    candidates = pd.read_csv("out/candidates.csv")
    assert {HOSTILE[0], "'=1+1", HOSTILE[2]} <= set(candidates["feature"])
    np.testing.assert_allclose(candidates["shift"], model.summary()["shift"])

    settings = json.loads(Path("out/settings.json").read_text())
    assert settings["parameters"] == model.get_params()
    assert (settings["rows"], settings["rows_left_out"], settings["reading"]["id"]) == (199, 1, "@who")

    page = Page("out/report.html")
    assert {*HOSTILE, "Certificate", "Would it be found again?", "Do alpha and k matter?"} <= set(page.text)
    assert any("200 of the identifiers start with" in text for text in page.text)
    assert "script" not in page.tags and page.tags.count("img") == 3
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)


def test_an_earlier_result_is_refused_before_the_fit(monkeypatch, capsys):
    Path("out").mkdir()
    Path("out/labels.csv").write_text("mine")
    before = contents()
    monkeypatch.setattr(ListDecodableMean, "fit", lambda *_: pytest.fail("the fit started"))
    assert main(FIT) == 2
    assert "--force" in capsys.readouterr().err
    assert main(["fit", "out/labels.csv", "--out", "out", "--force"]) == 2
    assert "is an input" in capsys.readouterr().err
    assert contents() == before


def test_force_replaces_the_result_and_nothing_else():
    Path("out/notes").mkdir(parents=True)
    for name in ("labels.csv", "thesis.txt", "notes/a.txt"):
        Path("out", name).write_text("mine")
    assert main([*FIT, "--force", "--no-refits"]) == 0
    assert sorted(os.listdir("out")) == sorted([*FILES, "notes", "thesis.txt"])
    assert Path("out/thesis.txt").read_text() == Path("out/notes/a.txt").read_text() == "mine"
    assert len(pd.read_csv("out/labels.csv")) == 200


@pytest.mark.parametrize(("directory", "failing"), [("new/deep", 2), ("old", 1), ("old", 4)])
def test_a_failed_write_leaves_everything_as_it_was(model, monkeypatch, directory, failing):
    Path("old").mkdir()
    for name in FILES[:2]:
        Path("old", name).write_text("earlier")
    before, calls, replace = contents(), iter(range(99)), os.replace

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError("disk full")
        replace(source, target)

    monkeypatch.setattr(os, "replace", flaky)
    with pytest.raises(OSError, match="disk full"):
        save_results(model, FRAME, directory, force=True, refits=False)
    assert contents() == before


def test_from_python_with_an_array_and_control_rows():
    model = ListDecodableMean(0.25, 3, baseline=DATA.X[~DATA.inliers][:30], scale=np.ones(24)).fit(DATA.X)
    assert save_results(model, DATA.X, "out", refits=False, selected=1) == Path("out/report.html")
    labels, assigned = pd.read_csv("out/labels.csv"), model.labels_ >= 0
    assert list(labels) == ["row", "candidate", "confidence", "group", "typicality"]
    assert (labels["row"].tolist(), labels["candidate"].tolist()) == (list(range(200)), list(model.labels_))
    chances = model.predict_proba(DATA.X)[assigned, model.labels_[assigned]]
    np.testing.assert_allclose(labels["confidence"][assigned], chances, atol=1e-4)
    features = pd.read_csv("out/candidates.csv", dtype=str)["feature"].dropna()
    assert set(features) >= set(map(str, np.flatnonzero(DATA.mean)))
    parameters = json.loads(Path("out/settings.json").read_text())["parameters"]
    assert (parameters["baseline"], parameters["scale"]) == ("30 control rows", [1] * 24)
    assert "The trusted rows point to candidate 1." in Page("out/report.html").text


def test_groups_are_written_with_their_markers_and_typical_rows(model):
    frame = FRAME.set_axis([f"s{i}" for i in range(200)])
    notes = pd.DataFrame({"note": [f"<i>of s{i}" for i in range(200)], "planted": DATA.inliers}, frame.index)
    save_results(model, frame, "out", describe=notes.sort_values("planted"))
    (group,) = pd.read_csv("out/groups.csv").itertuples()
    assert (group.group, group.parent, group.rows) == (0, -1, 50) and all(name in group.description for name in HOSTILE)
    assert (pd.read_csv("out/labels.csv")["group"] == 0).tolist() == DATA.inliers.tolist()
    assert len(pd.read_csv("out/group_markers.csv").query("group == 0 and p_adjusted < 0.05")) == 3

    text = Page("out/report.html").text
    before_odd_rows = list(takewhile(lambda part: part != "The oddest rows", text))
    typical = [i for i in range(200) if f"s{i}" in before_odd_rows]
    assert len(typical) == 5 and DATA.inliers[typical].all()
    assert all(text[text.index(f"s{i}") + 1] == f"<i>of s{i}" for i in typical)
    assert text.index(group.description) < text.index("planted: True 100%") < text.index("The other rows")
    assert "Would it be found again?" not in text


def test_a_set_with_too_few_rows_is_shown_apart_from_a_piece(model):
    for verdict, said, unsaid in (("too few", "Small sets", "Pieces that"), ("piece", "Pieces that", "Small sets")):
        fit = fit_of(model)
        none = Groups(np.zeros((0, len(fit.verdicts)), bool), np.zeros(0), np.zeros(0, int))
        fit = replace(fit, verdicts=np.where(fit.verdicts == "group", verdict, fit.verdicts), groups=none)
        page = save_results(with_fit(ListDecodableMean(), fit), FRAME, verdict).read_text("utf-8")
        assert "No group was found" in page and said in page and unsaid not in page
        assert ("1 small set has too few rows to tell" in page) == (verdict == "too few")


def test_other_rows_than_the_fitted_ones_are_refused(model):
    for rows, cause in ((FRAME.sort_values("=1+1"), "another order"), (FRAME[:100], "fitted on 200")):
        with pytest.raises(ValueError, match=cause):
            save_results(model, rows, "out")
    assert not Path("out").exists()


def test_only_a_proof_of_these_rows_is_written(model):
    other = FRAME * 0.9
    for name in ("guarantee", "certificate"):
        prove = model.guarantee if name == "guarantee" else model.certify
        with pytest.raises(ValueError, match=f"the {name} does not verify"):
            save_results(model, FRAME, "out", **{name: prove(other, 3)})
    guarantee = model.guarantee(FRAME, 3)
    text = " ".join(Page(save_results(model, FRAME, "out", guarantee=guarantee)).text)
    assert guarantee.findings[0]["text"] in text and load_guarantee("out/guarantee.npz").verify(FRAME)
    save_results(model, FRAME, "out", force=True)
    assert sorted(os.listdir("out")) == FILES


def test_the_fits_warnings_are_kept_and_a_tilde_is_the_home_folder(model, monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    warned = with_fit(ListDecodableMean(), replace(fit_of(model), warnings=("take care",)))
    assert "take care" in Page(save_results(warned, FRAME, "~/out", notices=["mine", "take care"])).text
    assert json.loads(Path("home/out/settings.json").read_text())["warnings"] == ["mine", "take care"]


def test_a_result_that_appears_meanwhile_is_not_replaced(model, monkeypatch):
    def another_run(*_):
        Path("out").mkdir()
        Path("out/labels.csv").write_text("theirs")
        return ""

    monkeypatch.setattr("ldnotebook.report.page.render_report", another_run)
    with pytest.raises(ValueError, match="force=True"):
        save_results(model, FRAME, "out")
    assert os.listdir("out") == ["labels.csv"] and Path("out/labels.csv").read_text() == "theirs"


def test_a_listing_loads_nothing_that_only_the_page_needs():
    script = (
        "import sys; from ldnotebook.cli import main; main(); import ldnotebook.report.results;"
        "sys.exit('matplotlib' in sys.modules or 'jinja2' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, *FIT[:-2]], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("1 group stands apart")


def test_predict_loads_neither_the_graph_nor_the_proofs(run):
    run(*FIT)
    script = "import sys; from ldnotebook.cli import main; main(); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, "predict", FIT[-1], "t.csv"], text=True)
    assert printed.startswith('"row"')
    assert not {"igraph", "matplotlib", "jinja2", "ldnotebook.guarantee", "ldnotebook.sos"} & set(printed.split())
