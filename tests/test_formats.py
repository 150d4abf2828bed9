"""Each format gives what was saved in it, and a small or damaged file cannot exhaust or crash the reader."""

import gzip
import os
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.io import mmwrite

from ldnotebook.data.checks import real_matrix
from ldnotebook.tables import layout, read_like, read_table, reading_record, sheets

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("ignore::UserWarning")]

CLEAN = pd.DataFrame(np.random.default_rng(0).normal(0, 9, (12, 3)).round(2), columns=["flow", "heat", "level"])
IDS = [f"s{i}" for i in range(12)]


def assert_clean(table):
    pd.testing.assert_frame_equal(table.X, CLEAN, check_exact=True)


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(ending):
    CLEAN.to_csv(f"t.csv.{ending}", index=False)
    assert_clean(read_table(f"t.csv.{ending}"))


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_text_that_expands_too_far_is_refused(ending, monkeypatch):
    monkeypatch.setattr("ldnotebook.tables.options.TEXT_ALLOWANCE", 2**16)
    pd.DataFrame({"a": ["0" * 2**20]}).to_csv(f"t.csv.{ending}")
    with pytest.raises(ValueError, match="the limit is 250 times"):
        read_table(f"t.csv.{ending}")


def test_binary_files_that_expand_too_far_are_refused(monkeypatch):
    import h5py
    from anndata import AnnData

    monkeypatch.setattr("ldnotebook.tables.formats.BINARY_ALLOWANCE", 2**16)
    monkeypatch.setattr("ldnotebook.tables.source.BINARY_ALLOWANCE", 2**16)
    monkeypatch.setattr("ldnotebook.tables.parquet.BINARY_ALLOWANCE", 2**16)
    zeros = np.zeros((2**11, 2**10))
    np.savez_compressed("dense.npz", zeros)
    sparse.save_npz("tall.npz", sparse.coo_array((10**6, 2)))
    pd.DataFrame(zeros.reshape(-1, 2)).rename(columns=str).to_parquet("t.parquet")
    AnnData(zeros).write_h5ad("t.h5ad")
    with h5py.File("t.h5ad", "a") as file:
        file.create_dataset("layers/unwritten", (10**5, 10**5), float, chunks=True)
    for name in ("dense.npz", "tall.npz", "t.parquet", "t.h5ad"):
        with pytest.raises(ValueError, match="the limit is 250 times"):
            read_table(name)
    sparse.save_npz("wide.npz", sparse.csr_array((3, 2 * 10**9)))
    with pytest.raises(ValueError, match="2,000,000,000 columns, and the limit is"):
        read_table("wide.npz")


def test_an_endless_line_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "MAX_LINE", 100)
    (tmp_path / "t.csv").write_text("a,b\n" + "0," * 100)
    with pytest.raises(ValueError, match="line 2 is longer than the limit"):
        read_table("t.csv")


def test_a_header_one_field_short_stands_above_row_names():
    for ids in (IDS, [str(i + 1) for i in range(12)]):
        CLEAN.set_axis(ids).to_csv("t.txt", sep=" ", index_label=False, quoting=2)
        assert_clean(table := read_table("t.txt"))
        assert list(table.ids) == ids


def test_a_column_is_judged_over_all_its_blocks(monkeypatch):
    monkeypatch.setattr(sheets, "_BLOCK", 1)
    frame = pd.DataFrame({"a": np.arange(350) / 8, "b": 0.5, "note": [""] * 150 + ["x"] * 200}, dtype=object)
    frame.loc[250, "b"] = "NA"
    frame.to_csv("t.csv", index=False)
    np.testing.assert_array_equal(
        read_table("t.csv").X, np.c_[frame["a"], np.where(frame["b"] == "NA", np.nan, 0.5)].astype(float)
    )
    frame.loc[320, "a"] = "1_0"
    frame.to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="line 322, column 'a': '1_0' is not a number"):
        read_table("t.csv")


def test_long_whole_numbers_reach_a_certificate_unrounded():
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [2**62 - 200, 2**62 + 200]})
    frame.to_csv("t.csv", index=False)
    frame.astype({"b": "Int64"}).to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        with pytest.raises(ValueError, match="column 'b' holds 4611686018427387704"):
            real_matrix(read_table(name).X)


def test_parquet_decimals_and_every_level_of_its_index():
    index = pd.MultiIndex.from_product([["p1", "p2"], range(6)], names=["plate", "well"])
    CLEAN.map(lambda value: Decimal(str(value))).set_axis(index).to_parquet("t.parquet")
    assert_clean(table := read_table("t.parquet", aside=["plate"]))
    pd.testing.assert_index_equal(table.ids, index)
    assert table.aside["plate"].tolist() == ["p1"] * 6 + ["p2"] * 6


def test_parquet_parts_are_joined_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for i in range(12):
        CLEAN[i : i + 1].to_parquet(f"parts/part.{i}.parquet", index=False)
    assert_clean(read_table("parts"))
    CLEAN.assign(depth=0.5).to_parquet("parts/part.12.parquet")
    with pytest.raises(ValueError, match="its parts have different columns"):
        read_table("parts")


def test_the_keys_of_a_partitioned_folder_are_labels():
    CLEAN.assign(site=[10] * 6 + [20] * 6).to_parquet("t.parquet", partition_cols=["site"], index=False)
    assert_clean(read_table("t.parquet"))
    assert read_table("t.parquet", categories=["site"]).X["site=20"].tolist() == [0] * 6 + [1] * 6


def test_objects_in_an_npz_are_never_unpickled():
    class Telltale:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.savez("t.npz", X=CLEAN, notes=np.array([Telltale()]))
    assert read_table("t.npz").X.tolist() == CLEAN.to_numpy().tolist()
    np.savez("t.npz", X=CLEAN, feature_names=np.array([Telltale()] * 3))
    with pytest.raises(ValueError, match="Python objects are not read, as in 'feature_names'"):
        read_table("t.npz")
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
def test_a_sparse_file_with_a_damaged_index_is_refused(kind):
    from anndata import AnnData

    data = AnnData(kind(CLEAN.to_numpy()))
    data.X.indices[5] = 2**30
    sparse.save_npz("t.npz", data.X)
    data.write_h5ad("t.h5ad")
    for name in ("t.npz", "t.h5ad"):
        with pytest.raises(ValueError, match="damaged sparse matrix"):
            read_table(name)


@pytest.mark.parametrize(
    ("key", "value", "message"), [("encoding-version", "9.9", "update .* anndata"), ("shape", (12, 10**9), "the limit")]
)
def test_an_h5ad_from_the_future_or_with_a_vast_shape_is_refused(key, value, message):
    import h5py
    from anndata import AnnData

    AnnData(sparse.csr_matrix(CLEAN.to_numpy())).write_h5ad("t.h5ad")
    with h5py.File("t.h5ad", "a") as file:
        file["X"].attrs[key] = value
    with pytest.raises(ValueError, match=message):
        read_table("t.h5ad")


def workbook(**cells):
    """CLEAN in A1:C13, and other cells by their addresses."""
    import openpyxl

    CLEAN.to_excel("t.xlsx", index=False, engine="openpyxl")
    book = openpyxl.load_workbook("t.xlsx")
    for address, value in cells.items():
        book.active[address] = value
    book.save("t.xlsx")
    return "t.xlsx"


def store(value):
    """Give every formula the stored value that a spreadsheet would write."""
    with zipfile.ZipFile("t.xlsx") as old, zipfile.ZipFile("stored.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>%a</v>" % value, old.read(name)))
    return "stored.xlsx"


def test_a_space_in_a_sheets_last_cell_is_passed_over():
    assert_clean(read_table(workbook(XFD1048576=" ")))


def test_a_sheet_that_spans_too_many_cells_is_refused(monkeypatch):
    monkeypatch.setattr("ldnotebook.tables.workbooks.MAX_SHEET_CELLS", 2**16)
    with pytest.raises(ValueError, match="the limit of 65,536 cells"):
        read_table(workbook(**{f"XFD{i}": " " for i in range(1, 9)}))


def test_formulas_need_stored_values():
    path = workbook(D1="twice", **{f"D{i}": f"=2*A{i}" for i in range(2, 14)})
    with pytest.raises(ValueError, match="column 'twice': cell D2 is a formula with no stored value"):
        read_table(path)
    assert_clean(read_table(path, ignore=["twice"]))
    assert read_table(store(2.5)).X["twice"].tolist() == [2.5] * 12
    with pytest.warns(UserWarning, match="every formula holds 0"):
        read_table(store(0))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip", "t.xlsx", "t.parquet", "t.npz"])
def test_a_file_cut_short_is_named(name, tmp_path):
    writers = {"t.xlsx": CLEAN.to_excel, "t.parquet": CLEAN.to_parquet, "t.npz": lambda name: np.savez(name, CLEAN)}
    writers.get(name, CLEAN.to_csv)(name)
    whole = (tmp_path / name).read_bytes()
    for share in (0.1, 0.5, 0.9):
        (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(ValueError, match=f"^{name}: "):
            read_table(name)


def test_a_sheet_with_too_many_cells_is_refused_before_it_is_parsed(monkeypatch):
    path = workbook()
    monkeypatch.setattr("ldnotebook.tables.workbooks.MAX_SHEET_CELLS", 20)
    monkeypatch.setattr("ldnotebook.tables.workbooks._rows", None)
    with pytest.raises(ValueError, match="the limit of 20 cells"):
        read_table(path, sheet=0)


def test_a_label_in_merged_cells_covers_their_rows():
    CLEAN.set_axis(pd.MultiIndex.from_arrays([["a"] * 5 + ["b"] * 7, IDS], names=["dose", "well"])).to_excel("t.xlsx")
    assert_clean(table := read_table("t.xlsx"))
    assert (table.text["dose"].tolist(), list(table.ids)) == (["a"] * 5 + ["b"] * 7, IDS)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
def test_a_row_of_empty_cells_keeps_its_place_unless_it_is_the_last(name):
    frame = CLEAN.assign(name=IDS).set_axis([0, 1, *range(4, 14)]).reindex(range(-1, 15))
    frame.to_excel(name, index=False) if "xlsx" in name else frame.to_csv(name, index=False, sep=",\t"["tsv" in name])
    with pytest.warns(UserWarning, match="left out 3 empty rows"):
        assert_clean(table := read_table(name))
    assert table.kept.tolist() == frame["name"].notna().tolist()[:-1] and list(table.ids[table.kept]) == IDS


def test_long_quoted_texts_do_not_hide_the_separator():
    CLEAN.assign(review="so far, so good\n" * 150).to_csv("t.csv", index=False, sep=";")
    assert_clean(table := read_table("t.csv"))
    assert table.places[1] == 153


def part(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("first", [np.float32(2), np.int8(2), None, 2**40 + 1])
def test_parquet_parts_get_a_type_that_holds_them_all(first):
    part("t/0.parquet", a=pa.array([first]))
    part("t/1.parquet", a=pa.array([0.25], pa.float32()))
    part("t/2.parquet", a=[100_000_001.5])
    np.testing.assert_array_equal(read_table("t").X["a"], np.array([first, 0.25, 100_000_001.5], float))
    part("t/0.parquet", a=[True])
    with pytest.raises(ValueError, match="a has incompatible types"):
        read_table("t")


def test_parquet_codes_keep_their_digits_and_stay_labels():
    for site in ("007", "__HIVE_DEFAULT_PARTITION__"):
        part(f"t/site={site}/0.parquet", key=[2**60 + len(site), None], a=[0.5, 1.5])
    table = read_table("t", id="key")
    assert (list(table.ids[::2]), table.text["site"].tolist()) == ([2**60 + 3, 2**60 + 26], ["007", "007", "", ""])
    CLEAN.assign(site=pd.Categorical([10, 20] * 6)).to_parquet("t.parquet")
    assert_clean(read_table("t.parquet"))


@pytest.mark.parametrize(("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_is_refused_by_name(log, name):
    part("t/0.parquet", a=[0.5])
    part(f"t/{log}", a=[0.5])
    with pytest.raises(ValueError, match=f"{name} tables are not read"):
        read_table("t")


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 40)])
def test_a_column_of_lists_is_read_as_embeddings(kind):
    vectors = np.random.default_rng(0).standard_normal((12, 40), np.float32)
    tags = [["a"] * i for i in range(12)]
    part("t.parquet", score=CLEAN.flow, name=IDS, tags=tags, v=pa.array(vectors.tolist(), kind))
    table = read_table("t.parquet")
    assert table.reading.embedded and (list(table.ids), list(table.text)) == (IDS, ["score"])
    assert table.columns[1] == "v[1]" and np.array_equal(table.X, vectors)
    assert read_table("t.parquet", ignore=["v", "tags"]).columns == ["score"]
    assert not read_table("t.parquet", keep=["score"]).reading.embedded
    part("new.parquet", v=[None, vectors[0]])
    np.testing.assert_array_equal(read_like("new.parquet", reading_record(table)).X, [[np.nan] * 40, vectors[0]])


COUNTS = np.random.default_rng(0).poisson(2, (12, 3))


@pytest.mark.parametrize(("prefix", "features", "ending"), [("", "genes", ""), ("GSM1_", "features", ".gz")])
def test_a_10x_folder_is_cells_by_genes(prefix, features, ending):
    os.mkdir("t")
    write = gzip.open if ending else open
    rows = ["E1\tNA\tGene Expression", "E2\tNA\tGene Expression", "A\tCD3\tAntibody Capture"]
    with write(f"t/{prefix}matrix.mtx{ending}", "wb") as file:
        mmwrite(file, sparse.coo_array(COUNTS.T))
    with pytest.raises(ValueError, match=r"a 10x matrix needs features\.tsv"):
        read_table("t")
    for name, lines in ((features, rows), ("barcodes", IDS)):
        with write(f"t/{prefix}{name}.tsv{ending}", "wt") as file:
            file.write("\n".join(lines))
    for path in ("t", f"t/{prefix}matrix.mtx{ending}"):
        table = read_table(path)
        assert (table.columns, list(table.ids)) == (["NA", "NA-1"], IDS)
        assert np.array_equal(table.X.toarray(), COUNTS[:, :2])


@pytest.mark.parametrize("genes", [["CD3", "7SK", "MS4A1"], [915, 125050, 931]])
@pytest.mark.parametrize("label", [False, None, "gene"])
def test_genes_down_the_side_are_turned(genes, label):
    frame = pd.DataFrame(COUNTS.T, genes, IDS).assign(length=900, strand="+")
    frame.rename(index=lambda gene: f"g{gene}" if label is False else gene).to_csv("t.csv", index_label=label)
    table = read_table("t.csv", transpose=True, ignore=["length"])
    assert [name.removeprefix("g") for name in table.columns] == list(map(str, genes))
    for rows in (table, read_like("t.csv", reading_record(table))):
        assert list(rows.ids) == IDS and np.array_equal(rows.X, COUNTS)


def test_an_h5ad_gives_its_raw_counts_and_loads_no_other_layer():
    import h5py
    from anndata import AnnData

    data = AnnData(pd.DataFrame(COUNTS, IDS, ["a", "b", "c"]), pd.DataFrame({"kind": list("TB") * 6}, IDS))
    data.raw = data
    data[:, :2].copy().write_h5ad("t.h5ad")
    with h5py.File("t.h5ad", "a") as file:
        file.create_group("layers/unreadable").attrs["encoding-type"] = "future"
    table = read_table("t.h5ad", layer="raw")
    assert (table.columns, table.X.tolist(), list(table.text)) == (["a", "b", "c"], COUNTS.tolist(), ["kind"])
    assert read_like("t.h5ad", reading_record(read_table("t.h5ad")), layer="X").columns == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*(very old version|without encoding)")
def test_an_h5ad_of_the_oldest_layout_is_read():
    import h5py

    with h5py.File("t.h5ad", "w") as file:
        file["X"] = COUNTS
        file["obs"], file["var"] = (np.array([(n,) for n in names], [("index", "S3")]) for names in (IDS, "abc"))
    table = read_table("t.h5ad")
    assert (table.columns, list(table.ids), table.X.tolist()) == (["a", "b", "c"], IDS, COUNTS.tolist())
