"""A file gives the numbers that were saved in it, or an error that names the cause."""

import gzip
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ldnotebook.tables import handle_missing, read_matching, read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CLEAN = pd.DataFrame(np.random.default_rng(0).normal(0, 900, (12, 3)).round(2), columns=["flow", "heat", "level"])
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
LINES = CSV.splitlines()
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",")
GROUPED = CLEAN.map("{:,.2f}".format)
SWAP = str.maketrans(",.", ".,")


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAME = {
    "semicolons and decimal commas": (GERMAN, {}),
    "quoted decimal commas": (CLEAN.to_csv(index=False, decimal=","), {}),
    "tabs": (CSV.replace(",", "\t"), {}),
    "spaces": (CSV.replace(",", "  "), {}),
    "byte-order mark and CRLF": ("\ufeff" + CSV.replace("\n", "\r\n"), {}),
    "spaces around cells": (CSV.replace(",", " , "), {}),
    "empty rows": ("\n" + CSV.replace("\n", "\n\n,,\n  \n"), {}),
    "title": ("Pump readings\n\n" + CSV, {}),
    "padded title": ("Pump readings;;\n" + GERMAN, {}),
    "title with commas": ("Pumps, March, north\n" + CSV, {"skip_rows": 1}),
    "trailing separators": (CSV.replace("\n", ",\n"), {}),
    "trailing separators beneath the header": ("\n".join([LINES[0], *(line + "," for line in LINES[1:])]), {}),
    "saved index": (CLEAN.to_csv(), {}),
    "index saved twice": (CLEAN.rename_axis("Unnamed: 0").reset_index().to_csv(), {}),
    "text column": (CLEAN.assign(note='a "b", c\nd').to_csv(index=False), {}),
    "running number": (CLEAN.assign(run=range(12)).to_csv(index=False), {}),
    "codes named as identifiers": (CLEAN.assign(shop_id=[1003, 7000] * 6).to_csv(index=False), {}),
    "postcodes": (CLEAN.assign(area=["01234", "90210"] * 6).to_csv(index=False), {}),
    "dates as numbers": (CLEAN.assign(date=[45658] * 6 + [45659] * 6).to_csv(index=False), {}),
    "header behind a comment mark": ("# " + CSV, {}),
    "header behind a comment mark, and spaces": ("# " + CSV.replace(",", " "), {}),
    "opening and closing marks": ("!table_begin\n" + CSV + "!table_end\n", {}),
    "spaces before quoted cells": (CLEAN.assign(note="a;b").to_csv(index=False, sep=";").replace(';"', '; "'), {}),
    "aligned columns": (CLEAN.to_string(index=False), {}),
    "totals": (CSV + ",".join(map(str, CLEAN.sum().round(2))), {"totals": "drop"}),
    "numeric identifier": (CLEAN.assign(run=range(12)).to_csv(index=False), {"id": "run"}),
    "repeated name ignored": (CLEAN.assign(a=1, b=2).to_csv(index=False).replace("a,b", "a,a"), {"ignore": ["a"]}),
    "thousands commas": (GROUPED.to_csv(index=False), {"thousands": ","}),
    "thousands points": (GROUPED.to_csv(index=False, sep=";").translate(SWAP), {"thousands": "."}),
    "thousands spaces": (GROUPED.to_csv(index=False, sep=";").replace(",", "\xa0"), {"thousands": " "}),
    "thousands that a second mark settles": (GROUPED.to_csv(index=False, sep=";").translate(SWAP), {}),
    "prices": (CLEAN.map(lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})").to_csv(index=False), {}),
    "a long note": (CLEAN.assign(note=["y" * 200_000, *"abcdefghijk"]).to_csv(index=False), {}),
    "thousands as in Switzerland": (GROUPED.to_csv(index=False, sep=";").replace(",", "\u2019"), {}),
    "order numbers": (CLEAN.assign(name=[f"#{1000 + i}" for i in range(12)]).to_csv(index=False), {}),
    "stock codes": (CLEAN.assign(sku=["85123A", "71053", "84406B", "22752"] * 3).to_csv(index=False), {}),
    "addresses": (CLEAN.assign(host=[f"192.168.100.{95 + i}" for i in range(12)]).to_csv(index=False), {}),
    "codes named as such": (CLEAN.assign(zip=[90210, 10001] * 6, CustomerNo=7_000_123).to_csv(index=False), {}),
    "UTF-16": (CSV.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("case", SAME)
def test_a_saved_variant_gives_the_clean_table(save, case):
    content, options = SAME[case]
    pd.testing.assert_frame_equal(read_table(save(content), **options).X, CLEAN, check_exact=True)


REFUSED = {
    "repeated name": ("a,b,a\n1,2,3\n", "more than one column is named 'a'"),
    "repeated but for spaces": ("a,a \n1,2\n", "more than one column is named 'a'"),
    "no header": ("\n".join(LINES[1:]), "`header=False`"),
    "totals": (CSV + ",".join(map(str, CLEAN.sum().round(2))), "line 14 seems to hold the columns' totals.*`totals="),
    "open quote": ('a,b\n1,"x\n2,y\n', "line 2 opens a quote"),
    "short row": ("a,b,c\n1,2,3\n4,5\n", "line 3 has 2 fields"),
    "short row that ends in text": ("a,b,c\n1,2,x\n4,y\n", "line 3 has 2 fields"),
    "long row": ("a,b\n1,2\n\n4,5,6\n", "line 4 has 3 fields"),
    "every row long": ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 fields"),
    "short row far down": ("a,b\n" + "1.5,2\n" * 300 + "7\n", "line 302 has 1 field"),
    "nameless column": ("a,,c\n1,2,3\n", "column number 2 has no name"),
    "stray word": ("a,b\n1,2\n\n3,oops\n5,6\n", "line 4, column 'b': 'oops'"),
    "mostly one word": ("a,b\n" + "1,<LOD\n" * 9 + "2,0.5\n", "line 2, column 'b': '<LOD'"),
    "percentages beside shares": ("a,b\n1,20%\n3,0.45\n", "column 'b': '20%'"),
    "a row of units": ("a,b\n$,kg\n1,2\n3,4\n", r"line 2, column 'a'.*\(1 of 3 cells\).*units"),
    "two currencies": ("a,b\n1,$20\n3,€45\n", "line 2, column 'b'"),
    "a price either way": ("a;b\n1;1.234 €\n3;45 €\n", "two ways"),
    "thousands or decimals": ('a,b\n0.5,"1,250"\n1.5,7\n', "`thousands=','`"),
    "a slip of the finger": ("a,b\n1,2\n3,4O\n5,6\n", "'4O' is not a number"),
    "NUL far down": ("a,b\n" + "1.5,2\n" * 300 + "2,\0\n", "line 302 holds a NUL"),
    "NUL within a number": ("a,b\n" + "1.5,12\n" * 300 + "2,12\x005\n", "line 302 holds a NUL"),
    "rows lost in a crash": ("a,b\n" + "1.5,x\n" * 300 + "2,y" + "\0" * 512 + "z\n", "line 302 holds a NUL"),
    "UTF-16 without its mark": (CSV.encode("utf-16-le"), "`encoding='utf-16-le'`"),
    "not UTF-8 far down": (b"a,b\n" + b"1.5,2\n" * 9000 + b"2,\xf6\n", "`encoding`"),
    "stray word beneath a blank line far down": ("a,b\n" + "1.5,2\n" * 300 + "\n3,oops\n", "line 303, column 'b'"),
    "stray word far beneath a title": (
        "Pumps\r\n\r\na,b,c\r\n" + "1.5,2,3\r\n" * 300 + "oops,3,4",
        "line 304, column 'a'",
    ),
    "comma either way": ("a;b\n1,234;5\n2,500;6\n", "two ways"),
    "point either way": ("a;b\n1.234;5\n2.500;6\n", "two ways"),
    "mixed marks": ("a;b\n1,5;2,5\n2,5;3.5\n", "line 3, column 'b'"),
    "sorted whole numbers": (CLEAN.assign(run=np.arange(12) ** 2).to_csv(index=False), "`id='run'`"),
    "stray quotes": ('a\tb\n"x\t1\ny\t2\n3" pipe\t3\nz\t4\n', "line 2 opens a quote"),
    "stray quotes on neighbouring lines": ('a,b,c\n1,"x,2\n3,y",4\n5,z,6\n', "line 2 opens a quote"),
    "open quote before the last column": ('a,b,c\n1,x,2\n1,"x,2\n3,y,4\n', "line 3 opens a quote"),
    "short row beneath a quoted line break": ('a,b\n"x\ny",1\n\n2\nz,3\n', "line 5 has 1 field"),
    "footer": (CSV + "12 rows\n", "line 14 has 1 field.*footer"),
    "not UTF-8": ("größe,b\n1,2\n".encode("cp1252"), "`encoding`"),
    "infinity": ("a,b\n1,2\n3,-inf\n", "line 3, column 'b' is infinite"),
    "missing": ("a,b\n1,NA\n3,\n5,6\n", "2 missing cells in 2 of 3 rows.*`how='fill'`, `how='drop'` or"),
    "only text": ("a,b\nx,y\n", "no column holds numbers"),
    "only a header": ("a,b\n", "no rows"),
    "empty": ("", "no rows"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_file_is_refused_with_the_cause(save, case):
    content, message = REFUSED[case]
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        handle_missing(read_table(save(content)))


def test_each_programs_mark_for_a_missing_value_is_one(save):
    X = read_table(save("a,b\n1,20%\n?,#DIV/0!\n.,\\N\n2,5%\n")).X
    np.testing.assert_equal(X.to_numpy(), [[1, 0.2], [np.nan] * 2, [np.nan] * 2, [2, 0.05]])


def test_lists_that_are_spelled_out_are_embeddings(save):
    E = np.random.default_rng(0).standard_normal((5, 40))
    frame = pd.DataFrame({"text": list("vwxyz"), "e": [None, *map(str, E[1:].tolist())]})
    table = read_table(save(frame.to_csv(index=False)))
    np.testing.assert_equal(table.X.to_numpy(), np.r_[np.full((1, 40), np.nan), E[1:]])
    assert table.reading.embedded and list(table.ids) == list("vwxyz")


def test_text_may_be_a_dictionary_in_only_some_parquet_parts(tmp_path):
    for part, kind in enumerate([object, "category"]):
        CLEAN.assign(site=f"site {part}").astype({"site": kind}).to_parquet(tmp_path / f"part-{part}.parquet")
    assert read_table(tmp_path).text["site"].tolist() == ["site 0"] * 12 + ["site 1"] * 12


def test_bytes_in_parquet_are_text_or_a_key_or_left_out(tmp_path):
    frame = CLEAN.assign(key=[bytes([255, i]) for i in range(12)], site=b"north", picture=b"\xff" * 100)
    frame.to_parquet(tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet")
    assert (table.columns, table.ids[1], table.text.iloc[0].to_dict()) == (list(CLEAN), "ff01", {"site": "north"})


def test_options_settle_what_is_doubtful(save):
    assert read_table(save("a;b\n1,234;5\n"), decimal=",").X["a"][0] == 1.234
    assert read_table(save("a;b\n1,234;5\n"), thousands=",").X["a"][0] == 1234
    assert read_table(save("\n".join(LINES[1:])), header=False).X.to_numpy().tolist() == CLEAN.to_numpy().tolist()
    assert read_table(save("400,410\n1,2\n"), header=True).columns == ["400", "410"]
    assert read_table(save("id,b\n1,2\n"), keep=["id"]).columns == ["id", "b"]
    with pytest.raises(ValueError, match="'1,5' is not a number"):
        read_table(save("a;b\n1,234;5\n1,5;6\n"), thousands=",")
    with pytest.raises(ValueError, match="no column 'flux'"):
        read_table(save(CSV), ignore=["flux"])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(*[st.floats(-1e30, 1e30)] * 2), min_size=1, max_size=4),
    marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"]),
)
def test_any_numbers_come_back_exactly_or_with_a_question(tmp_path_factory, rows, marks):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame(rows, columns=["a", "b"]).to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    try:
        assert read_table(path).X.to_numpy().tolist() == [list(row) for row in rows]
    except ValueError as error:
        assert "two ways" in str(error)


def test_identifiers_stay_text_and_what_is_left_out_is_announced(save):
    with pytest.warns(UserWarning, match="text column 'note'"):
        table = read_table(save("unit,a,note\n007,1,x\nNA,2,x\n1e3,3,y\n"), id="unit")
    assert (list(table.ids), table.columns) == (["007", "NA", "1e3"], ["a"])
    with pytest.warns(UserWarning, match="saved row index"):
        assert list(read_table(save(",a\n5,1\n9,2\n")).ids) == ["5", "9"]
    assert list(read_table(save("site,name,a\nn,ann,1\nn,bo,2\n")).ids) == ["ann", "bo"]
    assert list(read_table(save("when,name,a\n2025-01-01,ann,1\n2025-01-02,bo,2\n")).ids) == ["ann", "bo"]


def test_compressed_workbook_and_parquet(save, tmp_path):
    labelled = CLEAN.set_axis(pd.Index([f"s{i}" for i in range(12)], name="sample"))
    labelled.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        pd.DataFrame({"Read me": ["first"]}).to_excel(writer, sheet_name="Cover", index=False)
        labelled.to_excel(writer, sheet_name="Data", startrow=2, startcol=1)
    save(gzip.compress(labelled.to_csv(sep="\t").encode()), "t.tsv.gz")
    for name in ("t.parquet", "t.xlsx", "t.tsv.gz"):
        table = read_table(tmp_path / name)
        pd.testing.assert_frame_equal(table.X, CLEAN)
        assert list(table.ids) == list(labelled.index)
    with pytest.raises(ValueError, match=r"no sheet 'May'.*'Cover', 'Data'"):
        read_table(tmp_path / "t.xlsx", sheet="May")


def test_arrays_are_mapped_and_sparse_matrices_stay_sparse(tmp_path):
    anndata = pytest.importorskip("anndata")
    X = sparse.csc_matrix(np.maximum(CLEAN.to_numpy(), 0))
    np.save(tmp_path / "t.npy", X.toarray())
    sparse.save_npz(tmp_path / "t.npz", X)
    cells = pd.DataFrame(index=[f"c{i}" for i in range(12)])
    anndata.AnnData(X, obs=cells, var=pd.DataFrame(index=CLEAN.columns)).write_h5ad(tmp_path / "t.h5ad")
    assert isinstance(handle_missing(read_table(tmp_path / "t.npy")).X, np.memmap)
    assert (handle_missing(read_table(tmp_path / "t.npz")).X != X).nnz == 0
    table = handle_missing(read_table(tmp_path / "t.h5ad", ignore=["heat"]))
    assert (X[:, [0, 2]] != table.X).nnz == 0
    assert (table.columns, list(table.ids)) == (["flow", "level"], list(cells.index))


@pytest.mark.parametrize("suffix", ["npy", "npz", "xlsx", "parquet", "h5ad", "csv.gz", "xls"])
def test_a_damaged_or_absent_file_is_named(save, tmp_path, suffix):
    with pytest.raises(ValueError, match=f"absent.{suffix}: No such file"):
        read_table(tmp_path / f"absent.{suffix}")
    with pytest.raises(ValueError, match=f"damaged.{suffix}: "):
        read_table(save(b"not what it seems", f"damaged.{suffix}"))


def test_a_missing_reader_names_its_extra(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(ValueError, match=r"ldnotebook\[anndata\]"):
        read_table(save(b"", "t.h5ad"))


@pytest.mark.parametrize("suffix", ["csv", "npy", "npz"])
def test_missing_cells_are_dropped_or_filled(tmp_path, suffix):
    X, path = np.array([[1, 0], [np.nan, 5], [3, 0], [8, 7]]), tmp_path / f"t.{suffix}"
    pd.DataFrame(X, columns=["a", "b"]).to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "t.npy", X)
    sparse.save_npz(tmp_path / "t.npz", sparse.csr_array(X))
    table = read_table(path)
    dropped = handle_missing(table, "drop")
    assert (dropped.kept.tolist(), dropped.X.shape) == ([True, False, True, True], (3, 2))
    for baseline, value in [("zero", 0), ("median", 3), (np.array([9, 1]), 9), (np.array([[1, 0], [3, 0]]), 2)]:
        filled = handle_missing(table, "baseline", baseline).X
        assert sparse.issparse(filled) == (suffix == "npz")
        assert sparse.csr_array(filled).toarray().tolist() == np.nan_to_num(X, nan=value).tolist()
    with pytest.raises(ValueError, match="1 missing cell"):  # the original is untouched
        handle_missing(table)


def test_a_second_file_is_matched_by_name(save, tmp_path):
    table = read_table(save(CSV))
    shuffled = CLEAN[["level", "flow", "heat"]].assign(id=range(12), note="x").to_csv(sep=";", decimal=",")
    pd.testing.assert_frame_equal(read_matching(save(shuffled, "b.csv"), table), CLEAN)
    with pytest.raises(ValueError, match=r"b\.csv: "):  # the user's options are never dropped
        read_matching(save(CSV, "b.csv"), table, sep=";")
    down = save(CLEAN.median()[::-1].to_csv(), "b.csv")
    assert read_matching(down, table).iloc[0].to_dict() == CLEAN.median().to_dict()
    np.save(tmp_path / "b.npy", [1.0, 2, 3])
    assert read_matching(tmp_path / "b.npy", table).to_dict("records") == [{"flow": 1, "heat": 2, "level": 3}]
    for content, message in [
        ("flow,heat,depth\n1,2,3\n", "lacks table.csv's column 'level'"),
        ("flow,heat,level,heat\n1,2,3,4\n", "more than one column is named 'heat'"),
        ("flow,heat,level\n1,,3\n", "line 2, column 'heat'.*fill them in"),
        ("flow,heat,level\n1,hot,3\n", "text in column 'heat'"),
    ]:
        with pytest.raises(ValueError, match=f"b.csv: .*{message}"):
            read_matching(save(content, "b.csv"), table)
