"""The command answers an analyst's questions: is it the batch, are my clusters real, and which rows are odd."""

import io
import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ldnotebook import ListDecodableMean, load_model, save_results
from ldnotebook.model.checking import check_clusters
from ldnotebook.plots import plot_members


def noise(m, n, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).standard_normal((m, n)).round(4)).add_prefix("c")


PLATE = np.repeat(["A", "B"], [240, 160])
SICK = np.arange(400) % 8 == 0
PLATES = noise(400, 20)
PLATES.loc[PLATE == "B", "c10":] += 12
PLATES.loc[SICK, :"c2"] += 7


@pytest.fixture(autouse=True)
def plates(scratch):
    PLATES.assign(plate=PLATE).to_csv("plates.csv", index=False)


def flat(text):
    return " ".join(text.split())


def report():
    return flat(unescape(re.sub(r"<[^>]*>", "", Path("out/report.html").read_text("utf-8"))))


def test_a_group_that_is_a_batch_is_said_to_be_one(run):
    PLATES[~SICK].assign(plate=PLATE[~SICK]).to_csv("t.csv", index=False)
    out = flat(run("fit t.csv --out out"))
    for text in (out, report(), pd.read_csv("out/groups.csv")["description"][0]):
        assert "They are exactly the rows whose plate is B." in text
    assert "--batch" in out and "--batch" in report()


def test_with_batches_the_subgroup_is_found_in_both_and_in_new_rows(run):
    listing = json.loads(run("fit plates.csv --batch plate --json --out out"))
    (group,) = listing["groups"]
    assert group["describe"] == {"plate": {"A": 30, "B": 20}} and set(group["shift"]) == {"c0", "c1", "c2"}
    assert "The level of each batch (A and B) was taken out" in report()
    assert json.loads(run(listing["command"].removeprefix("ldnotebook") + " --json")) == listing

    labels = pd.read_csv("out/labels.csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(run("predict out plates.csv")))[list(labels)], labels)
    (PLATES[:240] + 30).assign(run="C").to_csv("new.csv", index=False)
    run("predict out new.csv", status=2)
    assert "no column 'plate'; pass --batch" in run.err
    groups = pd.read_csv(io.StringIO(run("predict out new.csv --batch run")))["group"]
    assert np.mean((groups == 0) == SICK[:240]) > 0.99


def test_a_report_with_batches_shows_the_rows_as_they_were_given(run):
    frame = PLATES.copy()
    frame.loc[301, "c15"] = 40
    frame.assign(plate=PLATE).to_csv("t.csv", index=False)
    run("fit t.csv --batch plate --out out")
    expected = re.search(r"oddest row is row 301: c15 is 40 \(expected ([\d.]+)\)", report())
    assert float(expected[1]) == pytest.approx(12, abs=1)


def test_a_model_with_batches_is_saved_and_drawn_from_python(run):
    model = ListDecodableMean().fit(PLATES, batch=PLATE)
    save_results(model, PLATES, "out", refits=True)
    assert "batch: A 60%, B 40%" in report()
    run("predict out plates.csv --batch plate")
    save_results(load_model("out/model.npz"), PLATES, "named", batch=pd.Series(PLATE, name="plate"))
    assert run("predict named plates.csv") == run("predict out plates.csv --batch plate")
    with pytest.raises(ValueError, match="another order"):
        save_results(model, PLATES[::-1], "other")
    for rows, batch in ((PLATES, None), (PLATES[240:], PLATE[240:])):
        members = plot_members(model, rows, 0, groups=True, batch=batch).patches[1]
        assert members.get_data()[0].sum() == SICK[rows.index].sum()


def test_replicates_are_no_groups_once_they_are_named(run):
    subject = np.random.default_rng(0).permutation(400) // 20
    frame = noise(20, 30).iloc[subject].reset_index(drop=True) + 0.2 * noise(400, 30, seed=1)
    samples = [f"s{own}_{i}" for i, own in enumerate(subject)]
    frame.assign(sample=samples, subject=[f"s{own}" for own in subject]).to_csv("t.csv", index=False)
    assert json.loads(run("fit t.csv --json"))["groups"]
    assert run("fit t.csv --unit subject --out out").startswith("No group was found")
    assert pd.read_csv("out/labels.csv")["sample"].tolist() == samples
    run("fit t.csv --unit sample", status=2)
    assert "no two rows have the same 'sample'" in run.err


def test_a_groups_units_are_counted(run):
    frame = noise(200, 20).loc[np.arange(400) // 2].reset_index(drop=True) + 0.3 * noise(400, 20, seed=1)
    frame.loc[:99, :"c2"] += 8
    frame.assign(subject=np.arange(400) // 2).to_csv("t.csv", index=False)
    assert "these 100 rows (25.0%) from 50 units" in flat(run("fit t.csv --unit subject"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit gap.csv --batch plate", "--batch: column 'plate' is empty on line 9"),
        ("fit gap.csv --unit plate", "--unit: column 'plate' is empty on line 9"),
        ("fit plates.csv --batch nobody", "no column 'nobody'"),
        ("fit plates.csv --batch c0", "rows that its level takes"),
        ("fit plates.csv --batch plate --guarantee", "--batch changes it"),
        ("fit plates.csv --batch plate --controls plate=A", "--batch"),
        ("fit plates.csv --batch plate --trusted plates.csv", "trusted rows have no batch"),
        ("predict plain.npz plates.csv --batch plate", "fitted without batches"),
        ("check plates.csv", "--labels"),
        ("check plates.csv --labels plate --guarantee", "--guarantee"),
        ("check one.csv --labels plate", "from 2 to"),
    ],
)
def test_bad_label_columns_are_refused_by_name(run, command, cause):
    PLATES.assign(plate=np.where(np.arange(400) == 7, "", PLATE)).to_csv("gap.csv", index=False)
    PLATES.assign(plate="A").to_csv("one.csv", index=False)
    if "plain" in command:
        ListDecodableMean().fit(PLATES).save("plain.npz")
    assert run(command, status=2) == "" and cause in run.err


def test_check_speaks_in_the_users_own_names(run):
    frame = noise(600, 20)
    frame.loc[:99, :"c2"] += 8
    kinds = np.where(np.arange(600) < 100, "<i>rare", np.where(frame["c5"] > 0.3, "east", "=west")).astype(object)
    kinds[-5:] = None
    frame.assign(kind=kinds).to_csv("t.csv", index=False)
    out = flat(run("check t.csv --labels kind --out out"))
    for text in (out, report()):
        assert "Of the 3 clusters in kind, 1 stands apart: cluster <i>rare." in text
        assert "Cluster <i>rare" in text and "Cluster east" in text
        assert not re.search(r"[Gg]roup \d|[Cc]andidate \d", text)
    assert re.search(r"Cluster east \(.*?\) is not shown to stand apart. On average it is higher in c5", out)
    assert "<i>" not in Path("out/report.html").read_text("utf-8")

    labels = pd.read_csv("out/labels.csv")
    assert labels["cluster"].str.lstrip("'").fillna("").tolist() == [kind or "" for kind in kinds]
    assert pd.read_csv("out/groups.csv")["clusters"].tolist() == ["<i>rare"]
    assert set(pd.read_csv("out/markers.csv").query("cluster == '<i>rare'")["feature"][:3]) == {"c0", "c1", "c2"}
    run("predict out t.csv", status=2)
    assert "check saves none" in run.err

    listing = json.loads(run("check t.csv --labels kind --json"))
    table = check_clusters(frame, kinds)
    assert [(c["cluster"], c["rows"]) for c in listing["candidates"]] == list(
        zip(table.cluster, table.rows, strict=True)
    )
    assert [c["p_value"] for c in listing["candidates"]] == pytest.approx(table.p_value.tolist())
    assert json.loads(run(listing["command"].removeprefix("ldnotebook") + " --json")) == listing


def test_the_oddest_row_is_named_with_its_reason_everywhere(run):
    frame = (noise(500, 6) * 9000 + 50_000).round().rename(columns={"c0": "income"})
    frame.loc[77, "income"] = 666_666
    frame.assign(name=[f"n{i}" for i in range(500)]).to_csv("t.csv", index=False)
    out = flat(run("fit t.csv --out out"))
    for text in (out, report()):
        assert "The oddest row is name n77: income is 666,666 (expected" in text
    typicality = pd.read_csv("out/labels.csv")["typicality"]
    assert typicality.idxmin() == 77 and typicality[77] < 0.01 and 0.4 < typicality.median() < 0.6


def test_a_blank_cell_is_never_quoted_with_the_value_that_filled_it(run):
    frame = noise(300, 6) + 50
    frame.loc[7, "c1"] = np.nan
    frame.to_csv("t.csv", index=False)
    out = flat(run("fit t.csv --missing baseline --baseline zero --out out"))
    assert "oddest row is row 7" in out and "c1 is" not in out
    assert "c1" not in str(pd.read_csv(io.StringIO(run("predict out t.csv")))["why"][7])


@pytest.mark.parametrize("width", [80, 120])
def test_many_groups_and_warnings_fit_on_one_screen(run, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    kinds = np.arange(1600) // 40
    frame = noise(1600, 20) + 8 * noise(40, 20, seed=1).to_numpy()[kinds]
    frame.loc[3, "c3"] = np.nan
    frame.assign(site=np.tile(["n", "s"], 800), ID=range(1600)).to_csv("t.csv", index=False)
    out = run("fit t.csv --alpha 0.015")
    assert 35 < sum(-(-len(line) // width) or 1 for line in (out + run.err).splitlines()) <= 40
    groups = json.loads(run("fit t.csv --alpha 0.015 --json"))["groups"]
    assert out.count("\nGroup ") + int(re.search(r"and (\d+) more, which", out)[1]) == len(groups) > 30


def test_the_result_says_when_totals_were_divided_out(run):
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.poisson(rng.lognormal(0, 0.5, (300, 1)) * np.full(50, 2))).add_prefix("g")
    counts.to_csv("t.csv", index=False)
    for text in (flat(run("fit t.csv --out out")), report(), Path("out/settings.json").read_text()):
        assert "each row was divided by its total" in text
    assert "divided by its total" not in flat(run("fit t.csv --scale robust"))


def test_a_moment_bound_changes_nothing_in_the_fit(run):
    (PLATES + 50).mask(noise(400, 20, seed=1) > 2.5).to_csv("t.csv", index=False)
    plain, bounded = (
        json.loads(run(f"fit t.csv --missing baseline --json {flag}")) for flag in ("", "--moment-bound 2")
    )
    assert plain | {"command": None} == bounded | {"command": None}


def test_the_proved_method_states_its_theorem(run):
    frame = noise(120, 6)
    frame.loc[:39, :"c2"] += 8
    frame.to_csv("t.csv", index=False)
    sentence = ListDecodableMean(0.25, 3, method="proved", moment_bound=2).fit(frame).theorem_.sentence
    command = "fit t.csv --alpha 0.25 --k 3 --method proved --moment-bound 2"
    assert sentence.startswith("Assume") and sentence in flat(run(f"{command} --out out")) and sentence in report()
    assert json.loads(run(f"{command} --json"))["theorem"]["sentence"] == sentence


def test_help_puts_the_theorys_flags_last(run):
    flags = re.findall(r"(?m)^  (--[a-z-]+)", run("fit --help"))
    theory = {"--sigma", "--method", "--t", "--moment-bound", "--guarantee", "--certify", "--overlap"}
    assert flags[0] == "--out" and theory < set(flags[-9:])


@pytest.mark.parametrize("marks", [{}, {"sep": ";", "decimal": ","}, {"na_rep": "NA"}])
def test_clusters_that_were_saved_as_floats_are_the_same_clusters(run, marks):
    clusters = np.where(PLATE == "A", 1.0, 2.0)
    clusters[:10] = [-1, np.nan] * 5
    PLATES.assign(cluster=clusters).to_csv("t.csv", index=False, **marks)
    found = json.loads(run("check t.csv --labels cluster --json"))
    assert {entry["cluster"]: entry["rows"] for entry in found["candidates"]} == {"1": 230, "2": 160}
    assert ("took 'NA'" in run.err) == ("na_rep" in marks)
