"""Categories, labels and layers, and a later file read as the first one was."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ldnotebook.cli.flags import command_line_text
from ldnotebook.data.arrays import dense
from ldnotebook.tables import handle_missing, read_like, read_matching, read_table, reading_record

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("ignore::UserWarning")]

TODAY = "unit,flow,site,kind,day\n007,1.5,10,NA,01/02\n008,,20,=1+1,02/02\n009,2.5,10,NA,1.50\n"
OPTIONS = {"id": "unit", "categories": ["site", "kind"], "aside": ["day"]}
COLUMNS = ["flow", "site=10", "site=20", "kind==1+1", "kind=NA"]


def saved(text, name="t.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def record(table):
    return json.loads(json.dumps(reading_record(table)))


def test_categories_become_indicators_and_labels_follow_their_rows():
    table = read_table(saved(TODAY), **OPTIONS)
    assert table.columns == list(table.X) == COLUMNS
    np.testing.assert_array_equal(table.X, [[1.5, 1, 0, 0, 1], [np.nan, 0, 1, 1, 0], [2.5, 1, 0, 0, 1]])
    assert handle_missing(table, "baseline").aside["day"].tolist() == ["01/02", "02/02", "1.50"]
    dropped = handle_missing(table, "drop")
    assert dropped.aside["day"].tolist() == ["01/02", "1.50"]
    assert dropped.aside.index.equals(dropped.X.index)


def test_a_file_may_hold_only_categories_and_an_empty_one_is_missing():
    table = read_table(saved("a,b\nx,u\ny,\nx,v\n"), categories=["a", "b"])
    with pytest.raises(ValueError, match="line 3, column 'b=u'"):
        handle_missing(table)
    assert handle_missing(table, "baseline").X.to_numpy().tolist() == [[1, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,a=x\nx,1.5\n", {}, "more than one column is named 'a=x'"),
        ("a,a=b\nb=c,c\n", {"categories": ["a", "a=b"]}, "more than one column is named 'a=b=c'"),
        ("a,b\n" + "".join(f"v{i},0.5\n" for i in range(1001)), {}, "1,001 values, and the limit"),
        ("a,b\n,0.5\n", {}, "column 'a' is empty"),
        ("c,b\nx,0.5\n", {}, "no column 'a'"),
        ("a,b\nx,0.5\n", {"ignore": ["a"]}, "both"),
        ("a,b\nx,0.5\n", {"layer": "counts"}, "for .h5ad files only"),
    ],
    ids=range(7),
)
def test_doubtful_parts_are_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(text), **{"categories": ["a"]} | options)


def test_a_row_of_totals_is_dropped_only_on_request():
    path = saved("a,b,site\n" + "1.5,2,x\n" * 6 + "9,12,Total\n")
    with pytest.raises(ValueError, match="line 8 seems to hold") as refusal:
        read_table(path)
    assert "pass --totals drop, or --totals keep" in command_line_text(refusal.value)
    assert len(read_table(path, totals="keep").X) == 7
    table = read_table(path, totals="drop", categories=["site"], aside=["site"])
    assert (table.columns, len(table.aside), table.kept.tolist()) == (["a", "b", "site=x"], 6, [True] * 6 + [False])
    assert read_like(path, record(table)).kept.tolist() == table.kept.tolist()
    assert len(read_matching(path, table, totals="drop")) == 6


def test_control_rows_and_a_saved_vector_get_the_same_indicators():
    table = read_table(saved(TODAY), **OPTIONS)
    controls = read_matching(saved("kind,site,flow\nNA,20,3.5\n", "b.csv"), table)
    assert controls.to_dict("list") == dict(zip(COLUMNS, [[3.5], [0], [1], [0], [1]], strict=True))
    assert read_matching(saved(table.X.median().to_csv(), "b.csv"), table).to_numpy().tolist() == [[2, 1, 0, 0, 1]]


def test_tomorrow_is_read_by_name_whatever_its_levels_and_format():
    first = record(read_table(saved(TODAY), **OPTIONS))
    frame = pd.DataFrame(
        {"kind": ["new", "NA"], "spare": ["1", "x"], "site": 20.0, "flow": [np.nan, 4], "unit": ["01", "02"]}
    )
    frame.to_csv("b.csv", index=False, sep=";", decimal=",")
    frame.to_excel("b.xlsx", index=False)
    frame.to_parquet("b.parquet")
    for name in ("b.csv", "b.xlsx", "b.parquet"):
        with pytest.warns(UserWarning, match=r"column 'kind' has values that were not fitted \('new'\)"):
            table = read_like(name, first)
        assert table.columns == list(table.X) == COLUMNS
        np.testing.assert_array_equal(table.X, [[np.nan, 0, 1, 0, 0], [4, 0, 1, 0, 1]])
        dropped = handle_missing(table, "drop")
        assert (list(dropped.ids), dropped.kept.tolist()) == (["01", "02"], [False, True])


def test_tomorrow_decides_nothing_afresh():
    first = record(read_table(saved("name,a,b\nann,0.5,1.5\nbo,1.5,2.5\n")))
    table = read_like(saved("b,a,name\n" + "".join(f",{i},00\n" for i in range(20))), first)
    assert (table.X["a"].tolist(), table.X["b"].isna().all(), set(table.ids)) == (list(range(20)), True, {"00"})
    with pytest.warns(UserWarning, match="lacks the identifier 'name'"):
        assert read_like(saved("a,b\n1,2\n"), first).ids is None
    for text, message in [
        ("a,c\n1,2\n", "lacks the fitted file's column 'b'"),
        ("a,b,b\n1,2,3\n", "more than one column is named 'b'"),
        ("a,b\n1,hot\n", "text in column 'b', such as 'hot' on line 2"),
        ("a;b\n1.234;5\n", "two ways"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_like(saved(text), first)


def test_accents_match_however_they_are_written_and_case_earns_a_warning():
    with pytest.warns(UserWarning, match="spelled almost alike: 'BERN', 'Bern'"):
        table = read_table(saved("h\xf6he,site\n1.5,Z\xfcrich\n2,Zu\u0308rich\n2,Bern\n2,BERN\n"), categories=["site"])
    assert table.X["site=Z\xfcrich"].tolist() == [1, 1, 0, 0]
    later = read_like(saved("site,ho\u0308he\nZu\u0308rich,3.5\n"), record(table))
    assert later.X.to_numpy().tolist() == [[3.5, 0, 0, 1]]


def test_files_without_names_are_matched_by_position():
    np.save("t.npy", [[7, 0.5, 10], [8, 1.5, 20]])
    first = record(read_table("t.npy", id="x0", categories=["x2"]))
    np.save("b.npy", [[9, 2.5, 20]])
    table = read_like("b.npy", first)
    assert (table.X.tolist(), list(table.ids), table.columns) == ([[2.5, 0, 1]], [9], ["x1", "x2=10", "x2=20"])
    np.save("b.npy", [[9, 2.5]])
    with pytest.raises(ValueError, match="it has 2 columns"):
        read_like("b.npy", first)


@pytest.mark.parametrize("change", [{"form": None}, {"measured": "flow"}, {"categories": {"a": 1}}, {"newer": 1}])
def test_a_damaged_record_is_refused(change):
    with pytest.raises(ValueError, match="record of how the file was read is damaged"):
        read_like("t.csv", record(read_table(saved(TODAY), **OPTIONS)) | change)


@pytest.mark.parametrize("container", [np.array, sparse.csc_matrix])
def test_a_layer_is_read_and_obs_serves_as_columns(container):
    from anndata import AnnData

    obs = pd.DataFrame({"cell": ["x", "y"], "batch": [1, 2], "g1": pd.Categorical(["T", None])}, ["c0", "c1"])
    data = AnnData(
        np.zeros((2, 2)), obs, pd.DataFrame(index=["g0", "g1"]), layers={"counts": container([[1, 2], [0, 4]])}
    )
    data.write_h5ad("t.h5ad")
    data[::-1, ::-1].copy().write_h5ad("b.h5ad")
    table = read_table("t.h5ad", layer="counts", id="cell", categories=["batch"], aside=["g1"])
    assert (table.columns, list(table.ids)) == (["g0", "g1", "batch=1", "batch=2"], ["x", "y"])
    assert (dense(table.X).tolist(), table.aside["g1"].tolist()) == ([[1, 2, 1, 0], [0, 4, 0, 1]], ["T", ""])
    assert sparse.issparse(table.X) == (container is not np.array)
    for X in (read_like("b.h5ad", record(table)).X, read_matching("b.h5ad", table)):
        assert dense(X).tolist() == dense(table.X)[::-1].tolist()
    with pytest.raises(ValueError, match="no layer 'raw'; pass `layer` with one of 'X', 'counts'"):
        read_table("t.h5ad", layer="raw")


def test_many_indicators_stay_sparse_and_a_blank_one_is_filled_with_one_value(monkeypatch):
    frame = pd.DataFrame({"a": np.arange(200) / 8, "shop": [f"s{i % 20}" if i % 7 else "" for i in range(200)]})
    frame.to_csv("t.csv", index=False)
    usual = handle_missing(read_table("t.csv", categories=["shop"]), "fill")
    monkeypatch.setattr("ldnotebook.tables.read._DENSE_INDICATORS", 1000)
    table = handle_missing(read_table("t.csv", categories=["shop"]), "fill")
    assert sparse.issparse(table.X) and table.columns == usual.columns
    assert np.array_equal(dense(table.X), usual.X) and (usual.X.iloc[:, 1:].sum(axis=1) == 1).all()


def test_filling_stops_at_a_mostly_blank_column_and_drops_a_wholly_blank_row():
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=["a", "b", "rare"]).assign(big=2**62 + 1)
    frame.loc[5:, "rare"] = frame.loc[3, "a"] = np.nan
    frame.to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"most rows are blank in 'rare'.*`ignore='rare'`"):
        handle_missing(read_table("t.csv"), "fill")
    assert (
        handle_missing(read_table("t.csv"), "baseline", "zero")
        .X["rare"]
        .equals(read_table("t.csv").X["rare"].fillna(0))
    )
    table = handle_missing(read_table("t.csv", ignore="rare"), "fill")
    assert table.columns == list(table.X) == read_like("t.csv", record(table)).columns == ["a", "b", "big"]
    assert table.X["a"][3] in set(frame["a"]) and table.X["big"][0] == 2**62 + 1
    assert handle_missing(read_table(saved("a,b\n1,2\nNA,NA\n3,5\n")), "fill").kept.tolist() == [True, False, True]


def test_names_match_in_another_letter_case_unless_that_is_ambiguous():
    first = record(read_table(saved("flow,Heat\n1.5,2\n")))
    assert read_like(saved("HEAT,Flow\n3,4\n"), first).X.to_dict("list") == {"flow": [4], "Heat": [3]}
    assert read_like(saved("Heat,heat,flow\n3,9,4\n"), first).X["Heat"][0] == 3
    with pytest.raises(ValueError, match="more than one column is named 'Heat'"):
        read_like(saved("HEAT,heat,flow\n3,9,4\n"), first)
