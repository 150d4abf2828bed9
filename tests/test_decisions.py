"""From a file to a decision on the command line: verdicts, label columns, proofs and tomorrow's rows."""

import csv
import io
import json
import re
import shlex
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ldnotebook import ListDecodableMean, load_model
from ldnotebook.cli import main

pytestmark = pytest.mark.usefixtures("frame_file")

FIT = ["--alpha", "0.2", "--k", "3"]
OUT = ["--out", "out", "--no-refits"]
FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((400, 12)).round(4)).add_prefix("c")
FRAME.iloc[100:200, :3] += 8
STATE = np.repeat(["normal", "fault", "normal", "unknown"], 100)


@pytest.fixture
def fit(run):
    return lambda *arguments: json.loads(run("fit", *arguments, *FIT, "--json")) | {"command": None}


def the_group(listing):
    (group,) = [candidate for candidate in listing["candidates"] if candidate["verdict"] == "group"]
    return group


def report():
    return unescape(re.sub(r'src="data:[^"]*"', "", Path("out/report.html").read_text("utf-8")))


def test_the_table_and_the_report_lead_with_the_group_though_it_is_smaller(run):
    lines = run("fit", "t.csv", *FIT, *OUT, "--candidates").splitlines()
    assert lines[0] == "1 group stands apart, with 25.0% of the rows."
    assert lines[2].startswith("Group 0") and "these 100 rows (25.0%)" in lines[2]
    assert [line.split()[3] for line in lines[-3:-1]] == ["group", "background"]
    page = report()
    assert page.index(lines[0]) < page.index("Group 0") < page.index("The other rows")
    assert {"verdict", "p_value"} < set(pd.read_csv("out/candidates.csv"))
    assert set(pd.read_csv("out/markers.csv").query("candidate == 1").feature[:3]) == {"c0", "c1", "c2"}


def test_a_wide_cloud_has_no_group_and_its_reserves_share_a_line(run):
    FRAME[200:].assign(c0=np.linspace(-20, 20, 200) + FRAME.c0[200:]).to_csv("t.csv", index=False)
    command = "fit", "t.csv", *FIT, "--baseline", "zero", "--scale", "none"
    candidates, out = json.loads(run(*command, "--json"))["candidates"], run(*command, "--out", "out", "--candidates")
    reserves = sum(candidate["verdict"] == "reserve" for candidate in candidates)
    assert out.startswith("No group was found") and "No group was found" in report()
    assert reserves and f"also lists {reserves} reserve" in report()
    assert len(re.findall(r"(?m)^ +\d+ +\d+ ", out)) == len(candidates) - reserves


def test_label_columns_stay_out_of_the_fit_and_are_crossed_with_it(fit):
    FRAME.assign(state=STATE, batch=1000 * (np.arange(400) % 2)).to_csv("labelled.csv", index=False)
    listing = fit("labelled.csv", "--describe", "state", "batch")
    assert the_group(listing)["describe"] == {"state": {"fault": 100}, "batch": {"0": 50, "1000": 50}}
    assert sum(listing["describe_unassigned"]["state"].values()) == listing["unassigned"]
    assert [c["shift"] for c in listing["candidates"]] == [c["shift"] for c in fit("t.csv")["candidates"]]


def test_a_label_that_is_typed_in_two_ways_is_pointed_out(run):
    FRAME.assign(state=[*STATE[:-1], "Normal."]).to_csv("t.csv", index=False)
    run("fit", "t.csv", *FIT)
    assert "spelled almost alike: 'Normal.', 'normal'" in run.err


def test_controls_from_the_file_are_a_baseline_file(fit):
    frame = FRAME + 50
    frame.iloc[3, 4] = np.nan
    frame.to_csv("t.csv", index=False)
    frame.assign(state=STATE).to_csv("labelled.csv", index=False)
    frame[STATE == "normal"].to_csv("normal.csv", index=False)
    flags = "--scale", "robust", "--missing", "baseline"
    listing = fit("labelled.csv", "--controls", "state=normal", *flags)
    assert listing["candidates"] == fit("t.csv", "--baseline", "normal.csv", *flags)["candidates"]
    assert the_group(listing)["shift"] == pytest.approx({"c0": 8, "c1": 8, "c2": 8}, abs=0.5)


def test_episodes_follow_the_time_column_through_shuffled_and_dropped_rows(fit):
    frame = FRAME.assign(at=pd.date_range("2024-03-01", periods=400, freq="min").strftime("%Y-%m-%d %H:%M"))
    frame.loc[0, "c5"] = np.nan
    frame.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    episodes = the_group(fit("t.csv", "--time", "at", "--missing", "drop", *OUT))["episodes"]
    assert episodes == [{"start": "2024-03-01 01:40", "end": "2024-03-01 03:19", "rows": 100}]
    assert "from 2024-03-01 01:40 to 2024-03-01 03:19 (100 rows)" in report()


def test_an_h5ad_gives_a_layer_and_its_obs_columns(fit):
    import anndata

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
    labels = pd.read_csv("out/labels.csv")
    pd.testing.assert_frame_equal(predicted(run, "out", "new.csv")[list(labels)], labels)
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


def orders(m=600):
    """An export, and which of its rows are frauds."""
    rng = np.random.default_rng(3)
    fraud = rng.random(m) < 0.1
    frame = pd.DataFrame(rng.normal(50, 5, (m, 5)) + np.outer(fraud, [40, 40, 40, 0, 0])).round(2).add_prefix("c")
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    frame.insert(0, "order_id", [f"{7 * i:06}" for i in range(m)])
    days = pd.date_range("2025-01-01", periods=m, freq="6h").strftime("%d.%m.%Y")
    return frame.assign(
        day=days, channel=np.where(fraud, "phone", "web"), note=[f"note {i // 2}" for i in range(m)]
    ), fraud


def test_an_export_needs_no_flag_and_the_printed_command_repeats_it(run):
    frame, fraud = orders()
    frame.to_csv("my orders.csv", index=False, sep=";", decimal=",")
    listing = json.loads(run("fit", "my orders.csv", "--json", "--out", "out"))
    assert f"{frame.isna().sum().sum()} missing cells" in run.err and "took 'day' for --time" in run.err
    (group,) = listing["groups"]
    assert group["describe"] == {"channel": {"phone": fraud.sum()}} and group["episodes"][0]["start"].startswith(
        "2025-01"
    )
    labels = pd.read_csv("out/labels.csv", dtype={"order_id": str})
    assert labels["order_id"].equals(frame["order_id"]) and np.array_equal(labels["group"] == 0, fraud)
    assert predicted(run, "out", "my orders.csv")["group"].equals(labels["group"])

    command = shlex.split(listing["command"])
    assert {"--alpha", "--k", "--baseline", "--scale", "--time"} < set(command) and not {"auto", "--out"} & set(command)
    assert json.loads(run(*command[1:], "--json")) == listing
    assert listing["command"] in run(*command[1:])
    run("fit", "my orders.csv", "--missing", "error", status=2)

    for rows, group in ((frame[fraud].dropna()[:1], 0), (frame[~fraud].dropna()[:1], -1)):  # too few to lend
        rows.assign(c0=np.nan).to_csv("new.csv", index=False)
        (row,) = predicted(run, "out", "new.csv").itertuples()
        assert row.candidate >= 0 and row.group == group


@pytest.mark.parametrize(
    "flags",
    ["--controls state=normal --sep tab", "--baseline b.csv --scale none --ignore=-x --no-refine --missing drop"],
)
def test_the_command_carries_files_controls_and_odd_names(run, flags):
    FRAME.assign(state=STATE, **{"-x": 0.5}).to_csv("t.csv", index=False, sep="\t")
    FRAME[:50].to_csv("b.csv", index=False)
    listing = json.loads(run("fit", "t.csv", *flags.split(), "--json"))
    assert set(flags.split()) < set(shlex.split(listing["command"]))
    assert json.loads(run(*shlex.split(listing["command"])[1:], "--json")) == listing


def test_times_are_read_with_the_files_marks_and_order_the_rows(fit, monkeypatch):
    hours = np.r_[np.nan, np.arange(1, 400) / 4][::-1]
    FRAME.assign(hour=hours).to_csv("t.csv", index=False, sep=";", decimal=",", na_rep="NA")
    given, real = [], ListDecodableMean.fit
    monkeypatch.setattr(
        ListDecodableMean, "fit", lambda model, X, time, **_: given.append(time) or real(model, X, time=time)
    )
    assert the_group(fit("t.csv", "--time", "hour"))["episodes"] == [{"start": 50, "end": 74.75, "rows": 100}]
    assert given[0].tolist() == [*hours[:-1], 0.25]


def test_a_column_of_lists_is_fitted_as_embeddings(run):
    vectors = np.random.default_rng(0).standard_normal((200, 32))
    pd.DataFrame({"vector": list(vectors), "score": vectors[:, 0]}).to_parquet("t.parquet")
    assert "--scale embeddings" in run("fit", "t.parquet", *FIT)


@pytest.mark.parametrize("missing", ["fill", "baseline", "drop"])
def test_verify_reads_the_table_as_it_was_fitted(run, missing):
    frame = (FRAME.iloc[80:240, :4] + 20).assign(state=STATE[80:240])
    frame.iloc[::9, 1] = np.nan
    frame.to_csv("t.csv", index=False, sep=";", decimal=",")
    flags = "--controls", "state=normal", "--missing", missing, "--guarantee", "--moment-bound", "2"
    run("fit", "t.csv", *FIT, *flags, *OUT)
    assert ("filled cells" in run.err) == (missing != "drop")
    run("verify", "out", "t.csv")
    frame.assign(c0=frame.c0 + 0.01).to_csv("t.csv", index=False)
    assert run("verify", "out", "t.csv", status=2) == ""


def test_predict_says_how_typical_each_row_is_and_why(run):
    FRAME.set_axis(range(100, 112), axis=1).pipe(ListDecodableMean(0.2, 3).fit).save("model.npz")
    new = FRAME[:4].set_axis(range(100, 112), axis=1)
    new.loc[1, 107] = -9
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    rows = predicted(run, "model.npz", "new.csv", "--header")
    assert (rows["candidate"] < 0).tolist() == (rows["typicality"] < 0.01).tolist() == [False, True, False, False]
    assert re.match(r"107 -[89]\.\d", rows["why"][1])


def test_predict_names_the_file_in_which_no_row_has_a_value(capsys):
    ListDecodableMean(0.25, 3).fit(FRAME).save("model.npz", notes={"columns": 24})
    (FRAME[:3] * np.nan).assign(name=list("abc")).to_csv("new.csv", index=False)
    assert main(["predict", "model.npz", "new.csv"]) == 2
    assert "new.csv: no row has a value" in capsys.readouterr().err


def test_predict_takes_a_model_of_an_earlier_release(run):
    path = Path(__file__).parent / "data/model-format-1.npz"
    model = load_model(path)
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(model.n_features_in_)])
    pd.DataFrame(model.means_[:1], columns=names).to_csv("new.csv", index=False)
    rows = predicted(run, str(path), "new.csv")
    assert rows["candidate"].tolist() == [0] and rows[["typicality", "why"]].isna().all(axis=None)


def test_a_pipe_gets_utf_8_whatever_the_systems_encoding(run, monkeypatch):
    FRAME.assign(name=[f"Łódź{i}" for i in range(400)]).to_csv("t.csv", index=False)
    run("fit", "t.csv", *FIT, *OUT)
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", pipe)
    assert main(["predict", "out", "t.csv"]) == 0 and '"Łódź0"'.encode() in pipe.buffer.getvalue()
