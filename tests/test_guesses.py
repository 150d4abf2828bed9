"""A guess of the reader cannot be wrong for an ordinary file. Where it could, the column stays or the reader stops."""

import gzip
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.io import mmwrite

from ldnotebook import ListDecodableMean, check_clusters, read_table, save_results
from ldnotebook.cli import main
from ldnotebook.cli.labels import default_labels
from ldnotebook.data.times import as_ranks, read_times

pytestmark = [
    pytest.mark.usefixtures("scratch"),
    pytest.mark.filterwarnings("ignore::UserWarning", "error::FutureWarning:ldnotebook"),
]

M = 300
RNG = np.random.default_rng(0)
BASE = pd.DataFrame(RNG.standard_normal((M, 3)), columns=["a", "b", "c"])
WHOLE = RNG.normal(1000, 200, M).astype(int)
DAYS = pd.date_range("2023-08-01", periods=M)
IDS = [f"s{i}" for i in range(M)]


def saved(frame=BASE, sep=",", **columns):
    frame.assign(**columns).to_csv("t.csv", index=False, sep=sep)
    return "t.csv"


def late(cell, others=WHOLE):
    """A column whose last rows hold `cell`."""
    return [*others[:-4], *[cell] * 4]


def grouped(values, mark, form="{}"):
    return [form.format(f"{value:,}".replace(",", mark)) for value in values]


MEASUREMENTS = {
    "lines_of_code": RNG.lognormal(7, 0.5, M).astype(int),
    "conc_NO": WHOLE,
    "status_code": RNG.choice([200, 404, 500], M),
    "customer": WHOLE,
    "salary": RNG.choice(np.arange(30_000, 90_000), M, replace=False),
    "population": RNG.choice(np.arange(19_000_000, 21_000_000, 1001), M, replace=False),
    "temperature": np.linspace(20, 80, M),
    "kelvin": np.arange(273, 273 + M),
    "rank": RNG.permutation(M) + 1,
    "sales_to_date": 50 * WHOLE,
    "house_price": 199_000 + WHOLE,
    "pressure": 100_000 + WHOLE,
    "molecules": 1e20 * WHOLE,
    "flow_id": RNG.random(M),
    "density": np.round(RNG.uniform(1, 9, M), 3),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_is_fitted_whatever_its_name_and_spacing(name):
    table = read_table(saved(**{name: MEASUREMENTS[name]}))
    np.testing.assert_array_equal(table.X[name], MEASUREMENTS[name])


LABELS = {
    "OrderDate": DAYS.strftime("%Y%m%d"),
    "when": RNG.permutation(DAYS.strftime("%Y%m%d")),
    "period": DAYS.strftime("%Y%m"),
    "stamp": DAYS.strftime("%Y%m%d%H%M%S"),
    "datum": DAYS.strftime("%d%m%Y").astype(int),
    "ShipDate": DAYS.strftime("%y%m%d"),
    "date_created": 45_000.25 + RNG.permutation(M),
    "area": late("01234", 50 * WHOLE),
    "CustomerID": RNG.permutation(5000)[:M],
    "invoice_no": 1001 + np.arange(M),
    "invoice_id": late("C536379"),
}


@pytest.mark.parametrize("name", LABELS)
def test_dates_and_codes_that_show_themselves_are_left_out_unless_kept(name):
    with pytest.warns(UserWarning, match=f"left out .* column '{name}'"):
        assert read_table(saved(**{name: LABELS[name]})).columns == list(BASE)
    if name != "invoice_id":
        np.testing.assert_array_equal(read_table("t.csv", keep=name).X[name], np.asarray(LABELS[name], float))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (late("12kg"), "line 298, column 'x': '12kg' is not a number"),
        (late("85123A"), "'85123A'.*`ignore`"),
        (late("3-", WHOLE % 5), "'3-' is not a number"),
        (late("(3)", WHOLE % 5), r"'\(3\)' is not a number"),
        (late("None"), "`na_values='None'`"),
        (late("-"), "`na_values='-'`"),
        ([f"{value / 8}kg" for value in WHOLE], "kg' is not a number"),
        ([f"{value}kg" for value in WHOLE], "kg' is not a number"),
        ([f"{value} mmol/L" for value in WHOLE], "mmol/L' is not a number"),
        ([f"USD {value}" for value in WHOLE], r"'USD \d+' is not a number"),
        (late("TRUE"), "'TRUE' is not a number"),
        (late("99999999", DAYS.strftime("%Y%m%d")), "'x' may be identifiers or dates"),
        (late("20240230", DAYS.strftime("%Y%m%d")), "'x' may be identifiers or dates"),
        (late("0", DAYS.strftime("%Y%m%d"))[::-1], "'x' may be identifiers or dates"),
        (DAYS[WHOLE % M].strftime("%y%m%d"), "'x' may be identifiers or dates"),
        (DAYS.strftime("%G%V"), "'x' may be identifiers or dates"),
        ([f"89490200000000{value:06}" for value in WHOLE], "'x' may be identifiers"),
        (grouped(late(950, WHOLE + 2000), "."), "`thousands='.'`"),
        (grouped(WHOLE, "."), "`thousands='.'`"),
        (grouped(np.sort(WHOLE)[::-1], "."), "`thousands='.'`"),
        (grouped(np.sort(WHOLE), "."), "`thousands='.'`"),
        (grouped(WHOLE, ","), "`thousands=','`"),
        (grouped(WHOLE, ".", "{} €"), "`thousands='.'`"),
        (grouped(WHOLE + 2000, ".", "€{}"), "`thousands='.'`"),
        (grouped(WHOLE**2, "."), "`thousands='.'`"),
        ([str(np.zeros(2000) + 0.5)] * M, "column 'x': its lists cannot be read"),
        (["tensor([" + "0.5, " * 9 + "1.5])"] * M, "column 'x': its lists cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("sep", [",", "\t"])
def test_a_doubtful_column_stops_the_reader_and_can_be_ignored(cells, cause, sep):
    with pytest.raises(ValueError, match=cause):
        read_table(saved(sep=sep, x=cells))
    assert read_table("t.csv", ignore="x").columns == list(BASE)


def test_a_name_alone_drops_no_column():
    with pytest.raises(ValueError, match=r"'shop_id' may be identifiers.*`keep='shop_id'`"):
        read_table(saved(shop_id=WHOLE % 9))
    assert read_table("t.csv", keep="shop_id").X["shop_id"].tolist() == list(WHOLE % 9)


@pytest.mark.parametrize("name", ["revenue_per_customer", "price_index", "cell_number"])
def test_an_amount_that_is_named_like_a_code_is_not_dropped(name):
    for amounts in (3000 * WHOLE, np.cumsum(WHOLE)):
        with pytest.raises(ValueError, match=f"`keep='{name}'`"):
            read_table(saved(**{name: amounts}))


@pytest.mark.parametrize("cells", [late(10**20 + 1), late("", [2**60 + 1] * M)], ids=["too long", "beside a blank"])
def test_a_whole_number_is_never_rounded_silently(cells):
    with pytest.warns(UserWarning, match=f"in column 'x', rounded ({10**20 + 1}|{2**60 + 1})"):
        read_table(saved(x=cells))


def test_lakhs():
    cells = late("1,23,45,678", [f"12,34,{value % 900 + 100}" for value in WHOLE])
    assert read_table(saved(x=cells)).X["x"].tolist() == [int(cell.replace(",", "")) for cell in cells]


@pytest.mark.parametrize("sep", ["\t", ";", "|"])
@pytest.mark.parametrize("sales", [WHOLE, WHOLE + 2000], ids=["mixed", "all large"])
def test_points_among_whole_numbers_are_settled_by_a_flag(sep, sales):
    path = saved(pd.DataFrame({"n": WHOLE}), sep, sales=grouped(sales, "."))
    with pytest.raises(ValueError, match="two ways"):
        read_table(path)
    assert read_table(path, thousands=".").X["sales"].tolist() == list(sales)
    assert read_table(path, decimal=".").X["sales"].max() < 1000


@pytest.mark.parametrize("form", ["%.3f", "%g"])
def test_numbers_rounded_to_three_decimals_need_no_flag(form):
    values = np.round(np.random.default_rng(1).uniform(1, 20, (40, 200)), 3) * (RNG.random((40, 200)) < 0.1)
    np.savetxt("t.csv", values, form, ",", header=",".join(f"g{j}" for j in range(200)), comments="")
    np.testing.assert_array_equal(read_table("t.csv").X, values)


@pytest.mark.parametrize(("form", "zero"), [(" ${:,.2f} ", " $-   "), ("{:,.2f} €", "-   €"), ("£ {:,.0f}", "£ -")])
def test_an_accountants_dash_is_zero(form, zero):
    fees = WHOLE * (np.arange(M) % 30 != 7)
    assert read_table(saved(fee=[form.format(fee) if fee else zero for fee in fees])).X["fee"].tolist() == list(fees)


def test_further_marks_of_a_missing_cell_reach_predict(capsys):
    saved(x=late("None"))
    assert main(["fit", "t.csv", "--na-values", "None", "--out", "out"]) == main(["predict", "out", "t.csv"]) == 0
    assert capsys.readouterr().err.count("4 missing cells") == 2


@pytest.mark.parametrize(("name", "width"), [("customer_id", 5), ("ID", 4), ("code", 6)])
def test_identifiers_keep_leading_zeros_that_come_late(name, width):
    top = 10 ** (width - 1)
    ids = [f"{number:0{width}}" for number in range(top + 150, top - 150, -1)]
    assert list(read_table(saved(**{name: ids})).ids) == ids


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda v: str(list(map(float, v))),
        lambda v: " ".join(map(str, v)),
        lambda v: f"{{{','.join(map(str, v))}}}",
    ],
    ids=["numpy", "Python", "bare", "PostgreSQL"],
)
def test_embeddings_are_read_however_they_are_printed(spell):
    vectors = RNG.standard_normal((M, 40)).round(5)
    table = read_table(saved(pd.DataFrame({"stars": WHOLE % 5}), embedding=list(map(spell, vectors))))
    np.testing.assert_array_equal(table.X, vectors)


@pytest.mark.parametrize("last", ["#1042,3.5", "# 300 rows", "!,2"])
def test_a_short_last_row_is_never_skipped(last):
    Path("t.csv").write_text(BASE.to_csv(index=False, lineterminator="\n") + last)
    with pytest.raises(ValueError, match="line 302 has"):
        read_table("t.csv")


def test_row_names_that_are_numbers_with_gaps():
    frame = BASE.set_axis([str(3 * i + 2) for i in range(M)])
    frame.to_csv("t.txt", sep=" ", index_label=False, quoting=2)
    assert list(read_table("t.txt").ids) == list(frame.index)
    frame.to_csv("t.txt", sep=" ", index_label=False)
    with pytest.raises(ValueError, match=r"row names, as R's write\.table"):
        read_table("t.txt")


def test_repeated_genes_get_names_that_no_other_has():
    pd.DataFrame(np.eye(3), ["A", "A", "A-1"], ["x", "y", "z"]).to_csv("t.csv")
    assert read_table("t.csv", transpose=True).columns == ["A", "A-2", "A-1"]


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_durations_are_seconds_and_dates_draw_no_warning_of_pandas(name):
    frame = BASE.assign(talk=pd.to_timedelta(WHOLE, "s"), day=DAYS)
    if name == "t.parquet":
        frame.to_parquet(name)
    else:  # pandas would write the durations as fractions of a day
        import openpyxl

        book = openpyxl.Workbook()
        for row in [list(frame), *frame.itertuples(index=False)]:
            book.active.append(row)
        book.save(name)
    with warnings.catch_warnings(action="error", category=FutureWarning):
        table = read_table(name)
    assert table.X["talk"].tolist() == list(WHOLE) and default_labels(table, timed=False)[1].name == "day"


@pytest.mark.parametrize("place", [0, 5, M - 1])
@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]"])
def test_text_with_a_null_is_no_identifier(place, dtype):
    notes = pd.array([None if i == place else f"n{i}" for i in range(M)], dtype)
    BASE.assign(note=notes, name=IDS).to_parquet("t.parquet")
    with pd.option_context("future.infer_string", True):
        assert read_table("t.parquet").reading.id == "name"


def test_columns_that_pandas_backs_with_arrow():
    lists = pd.array(BASE.to_numpy().tolist(), pd.ArrowDtype(pa.list_(pa.float64())))
    flags = pd.array([None, *(WHOLE[1:] > 1000)], "bool[pyarrow]")
    pd.DataFrame({"flag": flags, "n": pd.array([None, *WHOLE[1:]], "int64[pyarrow]"), "v": lists}).to_parquet("t.pq")
    expected = np.c_[WHOLE > 1000, WHOLE, BASE]
    expected[0, :2] = np.nan
    np.testing.assert_array_equal(read_table("t.pq").X, expected)


@pytest.mark.parametrize("filtered", [0, 1])
def test_parts_of_which_one_was_filtered(filtered):
    Path("parts").mkdir()
    parts = [BASE[:150], BASE[150:]]
    parts[filtered] = parts[filtered].drop(parts[filtered].index[[10, 20]])
    for i, part in enumerate(parts):
        part.to_parquet(f"parts/{i}.parquet")
    np.testing.assert_array_equal(read_table("parts").X, pd.concat(parts))


def test_the_hidden_files_of_a_mac_are_passed_over():
    Path("cells").mkdir()
    with gzip.open("cells/matrix.mtx.gz", "wb") as file:
        mmwrite(file, sparse.coo_array(np.eye(2, 3)))
    Path("cells/genes.tsv").write_text("A\nB\n")
    Path("cells/barcodes.tsv").write_text("x\ny\nz\n")
    Path("cells/._matrix.mtx.gz").write_bytes(b"\0\5\x16\7")
    assert read_table("cells").X.toarray().tolist() == np.eye(3, 2).tolist()


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d", "%d%m%Y"])
def test_dates_are_the_time_only_if_the_file_is_sorted_by_them(layout):
    births = np.random.default_rng(1).permutation(DAYS.strftime(layout))
    assert default_labels(read_table(saved(name=IDS, born=births)), timed=False) == ([], None)
    for days in (DAYS, DAYS[::-1]):
        _, time = default_labels(read_table(saved(born=births, seen=days.strftime(layout))), timed=False)
        assert time.name == "seen" and read_times(time).dt.tz_localize(None).tolist() == days.tolist()


def test_time_says_so_for_dates_in_no_order(capsys):
    frame = BASE + 9 * (np.arange(M) < 60)[:, None]
    saved(frame.assign(day=DAYS).sample(frac=1, random_state=0))
    for flags, episodes in ([], None), (["--time", "day"], [{"start": "2023-08-01", "end": "2023-09-29", "rows": 60}]):
        assert main(["fit", "t.csv", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["groups"][0].get("episodes") == episodes


@pytest.mark.parametrize(
    "times",
    [
        ["9:00", "11:00", "100:30"],
        ["9:00:05", "9:00:10.5", "10:00:00"],
        ["9", "10", "100"],
        ["31/12/2024", "02/01/2025", "13/01/2025"],
        ["28 Dec 2024", "3 Apr 2025", "1 May 2025"],
        pd.period_range("2024Q3", periods=3, freq="Q"),
        pd.to_timedelta([9, 10, 100], "s"),
    ],
    ids=lambda times: str(times[0]),
)
def test_times_are_ordered_as_times_and_not_as_text(times):
    assert as_ranks(times[::-1], 3).tolist() == [2, 1, 0]


@pytest.mark.parametrize("times", [["t9", "t10"], ["March", "April"], ["9:00 AM", "1:00 PM"], ["01/02/25", "02/01/25"]])
def test_text_that_is_no_clear_time_is_refused(times):
    with pytest.raises(ValueError, match="time column"):
        as_ranks(times, 2)


@pytest.mark.parametrize("from_file", [False, True])
def test_labels_are_matched_by_identifier_or_refused(from_file):
    frame = (BASE + 9 * (np.arange(M) < 60)[:, None]).set_axis(IDS)
    frame.to_csv("t.csv")
    rows = read_table("t.csv") if from_file else frame
    model = ListDecodableMean(0.15, 3).fit(rows.X if from_file else rows)
    labels = pd.DataFrame({"state": ["broken"] * 60 + ["sound"] * 240}, IDS)[::-1]
    assert "state: broken 100%" in save_results(model, rows, "out", describe=labels).read_text("utf-8")
    for changed in (labels.rename(index={"s299": "S299"}), labels.rename(index=str.upper), labels.rename({"s1": "s2"})):
        with pytest.raises(ValueError, match="the index of describe"):
            save_results(model, rows, "other", describe=changed)


def test_labels_are_matched_to_a_files_numeric_identifiers():
    rows = read_table(saved(BASE + 9 * (np.arange(M) < 60)[:, None], id=1001 + np.arange(M)))
    model = ListDecodableMean(0.15, 3).fit(rows.X)
    labels = pd.DataFrame({"state": ["broken"] * 60 + ["sound"] * 240}, 1001 + np.arange(M))[::-1]
    assert "state: broken 100%" in save_results(model, rows, "out", describe=labels).read_text("utf-8")
    with pytest.raises(ValueError, match="lacks or repeats the identifier '1005'"):
        save_results(model, rows, "other", describe=labels.rename({1005: 5}))


@pytest.mark.parametrize(("layout", "never"), [("%Y-%m-%d", "9999-12-31"), ("%Y%m%d", "99991231")])
def test_a_databases_last_day_is_no_time(run, layout, never):
    saved(BASE + 9 * (np.arange(M) >= 240)[:, None], day=late(never, DAYS.strftime(layout)))
    (group,) = json.loads(run("fit t.csv --time day --json"))["groups"]
    assert group["episodes"] == [{"start": "2024-03-28", "end": "2024-05-22", "rows": 56}]


@pytest.mark.parametrize("ending", ["csv", "parquet", "npy", "npz"])
def test_a_number_among_na_values_is_missing_however_it_is_stored(ending):
    coded = BASE.mask(BASE > 2, -99.9).astype(np.float32)
    coded.to_csv("t.csv", index=False, float_format="%.2f")
    coded.to_parquet("t.parquet")
    np.save("t.npy", coded.to_numpy())
    sparse.save_npz("t.npz", sparse.csr_array(coded.to_numpy()))
    X = read_table(f"t.{ending}", na_values="-99.9").X
    np.testing.assert_array_equal(np.isnan(X.toarray() if ending == "npz" else X), BASE > 2)


def test_a_first_row_of_prices_is_not_taken_for_the_header():
    Path("t.csv").write_text("".join(f'${x}.50,{x % 90}%,"{x * 7:,}.25"\n' for x in WHOLE))
    with pytest.raises(ValueError, match="line 1 holds numbers"):
        read_table("t.csv")
    assert len(read_table("t.csv", header=False).X) == M
    assert read_table(saved(BASE.set_axis(["400 nm", "410 nm", "420 nm"], axis=1))).X.shape == (M, 3)


def test_predict_does_not_skip_rows_where_the_fitted_file_had_a_title(capsys):
    rows = BASE.to_csv(index=False, header=False)
    Path("titled.csv").write_text("Readings\nof Monday\n" + rows)
    Path("bare.csv").write_text(rows)
    assert main(["fit", "titled.csv", "--skip-rows", "2", "--no-header", "--out", "result"]) == 0
    assert main(["predict", "result", "bare.csv"]) == 2
    assert "--skip-rows 0" in capsys.readouterr().err
    for arguments in ["titled.csv"], ["bare.csv", "--skip-rows", "0"]:
        assert main(["predict", "result", *arguments]) == 0
        assert len(capsys.readouterr().out.splitlines()) == 1 + M


@pytest.mark.parametrize("what", ["time", "batch", "unit"])
def test_a_series_in_another_order_is_not_matched_by_position(what):
    X = BASE.set_axis(IDS)
    labels = pd.Series(np.arange(M) // 10, IDS)
    for rows, values in (X, labels.sort_index()), (BASE[::-1], labels.reset_index(drop=True)):
        with pytest.raises(ValueError, match=f"{what} is a Series .* in another order"):
            ListDecodableMean().fit(rows, **{what: values})
    for values in labels, labels.reset_index(drop=True):
        ListDecodableMean().fit(X, **{what: values})
    with pytest.raises(ValueError, match=r"labels\.loc\[X.index\]"):
        check_clusters(X, labels.sort_index())


def test_controls_are_found_however_their_number_is_written():
    assert main(["fit", saved(dose=10.0 * (np.arange(M) < 50)), "--controls", "dose=0"]) == 0
