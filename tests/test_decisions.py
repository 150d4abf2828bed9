"""From a file to a decision on the command line: verdicts, label columns, proofs and tomorrow's rows."""

import csv
import io
import json
import re
from html import unescape
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

from ldnotebook import ListDecodableMean, load_model
from ldnotebook.cli import main

FIT = ["--alpha", "0.2", "--k", "3"]
OUT = ["--out", "out", "--no-refits"]
FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((400, 12)).round(4)).add_prefix("c")
FRAME.iloc[100:200, :3] += 8
STATE = np.repeat(["normal", "fault", "normal", "unknown"], 100)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        done, (out, run.err) = main(arguments), capsys.readouterr()
        assert done == status, run.err
        return out

    return run


@pytest.fixture
def fit(run):
    return lambda *arguments: json.loads(run("fit", *arguments, *FIT, "--json"))


def the_group(listing):
    (group,) = [candidate for candidate in listing["candidates"] if candidate["verdict"] == "group"]
    return group


def report():
    return unescape(re.sub(r'src="data:[^"]*"', "", Path("out/report.html").read_text("utf-8")))


def test_the_table_and_the_report_lead_with_the_group_though_it_is_smaller(run):
    lines = run("fit", "t.csv", *FIT, *OUT).splitlines()
    assert lines[0] == "1 group stands apart, with 25.0% of the rows."
    assert [line.split()[3] for line in lines[3:5]] == ["group", "background"]
    page = report()
    assert page.index(lines[0]) < page.index("1: group") < page.index("0: background") < page.index("<img")
    assert list(pd.read_csv("out/candidates.csv"))[-2:] == ["verdict", "p_value"]
    assert set(pd.read_csv("out/markers.csv").query("candidate == 1").feature[:3]) == {"c0", "c1", "c2"}


def test_a_wide_cloud_has_no_group_and_its_empty_pieces_share_a_line(run, fit):
    FRAME[200:].assign(c0=np.linspace(-20, 20, 200) + FRAME.c0[200:]).to_csv("t.csv", index=False)
    candidates, out = fit("t.csv")["candidates"], run("fit", "t.csv", *FIT, "--out", "out")
    empty = sum(candidate["rows"] == 0 for candidate in candidates)
    assert out.startswith("No group was found") and "No group was found" in report()
    assert empty > 1 and f"{empty} pieces with no rows" in out and f"{empty} pieces with no rows" in report()
    assert len(re.findall(r"(?m)^ +\d+ +\d+ ", out)) == len(candidates) - empty


def test_label_columns_stay_out_of_the_fit_and_are_crossed_with_it(fit):
    FRAME.assign(state=STATE, batch=1000 * (np.arange(400) % 2)).to_csv("labelled.csv", index=False)
    listing = fit("labelled.csv", "--describe", "state", "batch")
    assert the_group(listing)["describe"] == {"state": {"fault": 100}, "batch": {"0": 50, "1000": 50}}
    assert sum(listing["describe_unassigned"]["state"].values()) == listing["unassigned"]
    assert [c["shift"] for c in listing["candidates"]] == [c["shift"] for c in fit("t.csv")["candidates"]]


def test_controls_from_the_file_are_a_baseline_file(fit):
    frame = FRAME + 50
    frame.iloc[3, 4] = np.nan
    frame.to_csv("t.csv", index=False)
    frame.assign(state=STATE).to_csv("labelled.csv", index=False)
    frame[STATE == "normal"].to_csv("normal.csv", index=False)
    flags = "--scale", "robust", "--missing", "baseline"
    listing = fit("labelled.csv", "--controls", "state=normal", *flags)
    assert listing == fit("t.csv", "--baseline", "normal.csv", *flags)
    assert the_group(listing)["shift"] == pytest.approx({"c0": 8, "c1": 8, "c2": 8}, abs=0.5)


def test_episodes_follow_the_time_column_through_shuffled_and_dropped_rows(fit):
    frame = FRAME.assign(at=pd.date_range("2024-03-01", periods=400, freq="min").strftime("%Y-%m-%d %H:%M"))
    frame.loc[0, "c5"] = np.nan
    frame.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    episodes = the_group(fit("t.csv", "--time", "at", "--missing", "drop", *OUT))["episodes"]
    assert episodes == [{"start": "2024-03-01 01:40", "end": "2024-03-01 03:19", "rows": 100}]
    assert "from 2024-03-01 01:40 to 2024-03-01 03:19 (100 rows)" in report()


def test_an_h5ad_gives_a_layer_and_its_obs_columns(fit):
    obs = pd.DataFrame({"state": STATE, "hour": np.arange(400) / 4}, [f"cell{i}" for i in range(400)])
    anndata.AnnData(np.zeros(FRAME.shape), obs, layers={"log": FRAME.to_numpy()}).write_h5ad("t.h5ad")
    flags = ["--layer", "log", "--describe", "state", "--controls", "state=normal", "--time", "hour"]
    group = the_group(fit("t.h5ad", *flags))
    assert group["describe"] == {"state": {"fault": 100}}
    assert group["episodes"] == [{"start": 25, "end": 49.75, "rows": 100}]


@pytest.mark.parametrize("hostile", ["<script>alert(1)</script>", "=1+1"])
def test_labels_and_categories_stay_text_everywhere(run, hostile):
    values = np.where(STATE == "fault", hostile, "plain")
    columns = {"@id": [f"{hostile}{i}" for i in range(400)], f"{hostile}k": values, f"{hostile}t": range(400)}
    FRAME.assign(**columns, label=values).to_csv("t.csv", index=False)
    flags = ["--id", "@id", "--categories", f"{hostile}k", "--describe", "label", "--time", f"{hostile}t"]
    run("fit", "t.csv", "--alpha", "0.2", "--k", "5", *flags, *OUT)
    assert "<script" not in Path("out/report.html").read_text("utf-8")
    assert f"label: {hostile} 100%" in report() and f"{hostile}k={hostile}" in report()
    for text in [run("predict", "out", "t.csv"), *(path.read_text() for path in Path("out").glob("*.csv"))]:
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert any(hostile in cell for cell in cells) and not any(cell.startswith(("=", "@")) for cell in cells)


def test_the_guarantee_is_printed_and_saved(run, fit):
    guarantee = ListDecodableMean(0.2, 3, moment_bound=2).fit(FRAME).guarantee(FRAME)
    flags = "--guarantee", "--moment-bound", "2"
    assert guarantee.sentence in " ".join(run("fit", "t.csv", *FIT, *flags, *OUT).split())
    assert guarantee.sentence in report() and "The proved radius against the assumed bound" in report()
    saved = json.loads(Path("out/settings.json").read_text())["guarantee"]
    assert saved == fit("t.csv", *flags)["guarantee"] and saved["radius"] == pytest.approx(guarantee.radius)


def test_only_the_proved_method_is_called_certified(run, fit):
    FRAME.iloc[60:180, :6].to_csv("t.csv", index=False)
    flags = "--moment-bound", "2", "--method"
    assert fit("t.csv", *flags, "proved")["certified"] is True
    assert "Certified: " in run("fit", "t.csv", *FIT, *flags, "proved", *OUT) and "Certified: " in report()
    assert "The sos method is a heuristic." in run("fit", "t.csv", *FIT, *flags, "sos")


def predicted(run, *arguments):
    return pd.read_csv(io.StringIO(run("predict", *arguments)))


def test_predict_reads_the_file_as_fit_did(run):
    frame = FRAME.assign(unit=[f"u{i}" for i in range(400)], site=np.tile(["n", "s"], 200))
    frame.loc[5, "c7"] = np.nan
    frame.to_csv("t.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    flags = "--encoding", "utf-16", "--id", "unit", "--categories", "site", "--missing", "drop"
    run("fit", "t.csv", *FIT, *flags, *OUT)
    frame.iloc[:, ::-1].assign(extra=1).to_csv("new.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    assert run("predict", "out", "new.csv") == Path("out/labels.csv").read_text()
    assert "unassigned" not in run.err
    frame.to_csv("new.csv", index=False)
    assert predicted(run, "out", "new.csv", "--encoding", "utf-8", "--missing", "baseline").candidate.notna().all()


@pytest.mark.parametrize("named", [True, False])
def test_predict_takes_a_model_saved_from_python(run, named):
    rows = FRAME if named else FRAME.to_numpy()
    model = ListDecodableMean(0.2, 3).fit(rows[::2])
    model.save("model.npz")
    (FRAME.iloc[1::2, ::-1] if named else FRAME[1::2]).to_csv("new.csv", index=False)
    assert predicted(run, "model.npz", "new.csv").candidate.tolist() == model.predict(rows[1::2]).tolist()
    assert run.err == ""


def test_predict_names_what_is_wrong(run):
    run("fit", "t.csv", *FIT, *OUT)
    assert load_model("out/model.npz").notes_["columns"] == list(FRAME)
    (FRAME * 100).to_csv("new.csv", index=False)
    run("predict", "out", "new.csv")
    assert "100.0% of these rows are unassigned" in run.err
    FRAME.drop(columns="c4").to_csv("new.csv", index=False)
    assert run("predict", "out", "new.csv", status=2) == "" and "column 'c4'" in run.err
    saved = Path("out/model.npz")
    saved.write_bytes(saved.read_bytes()[:-100])
    assert run("predict", "out", "t.csv", status=2) == "" and "damaged" in run.err
    saved.unlink()
    assert run("predict", "out", "t.csv", status=2) == "" and "0.1.0 saved none" in run.err
