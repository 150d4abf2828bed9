"""Every container passes one door, which keeps its entries, names and masks, or says what is wrong."""

from decimal import Decimal
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from anndata import AnnData, read_h5ad
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ldnotebook.data.arrays import dense
from ldnotebook.data.checks import real_matrix
from ldnotebook.data.input import as_rows, as_table, precision

X, NAMES = np.array([[1.0, 0, 3], [0, 5, 6]]), ["a", "b", "c"]
COLUMNS = dict(zip(NAMES, X.T, strict=True))
FRAMES = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]


def annotated(columns):
    return AnnData(pd.DataFrame(columns).rename(index=str))


def matrix(values):
    return sparse.csr_matrix(values).todense()


@pytest.mark.parametrize("make", [*FRAMES, annotated])
def test_a_frame_of_any_make_keeps_its_names_and_is_matched_by_them(make):
    table = as_table(make(COLUMNS))
    assert (table.X.tolist(), table.names) == (X.tolist(), NAMES)
    assert as_rows(make(COLUMNS), ["c", "a"], "baseline").X.tolist() == [[3, 1], [6, 0]]
    with pytest.raises(ValueError, match="baseline lacks the column 'd'"):
        as_rows(make(COLUMNS), ["a", "d"], "baseline")


@pytest.mark.parametrize("make", FRAMES)
def test_a_frame_keeps_its_gaps_and_each_columns_precision(make):
    frame = make({"a": np.float32([1, 2]), "b": [None, 4], "c": [True, None], "d": [Decimal("0.1"), None]})
    table = as_table(frame)
    np.testing.assert_array_equal(table.X, [[1, np.nan, 1, 0.1], [2, 4, np.nan, np.nan]])
    assert (precision(frame, table) > 1e-10).tolist() == [True, False, False, False]


def test_category_codes_and_dates_are_never_numbers():
    coded = pa.table({"site": pa.array([10, 20]).dictionary_encode()})
    for frame in (
        coded,
        coded.to_pandas(),
        coded.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"site": ["10", "20"]}, {"site": pl.Categorical}),
        pl.DataFrame({"site": ["10", "20"]}, {"site": pl.Enum(["10", "20"])}),
    ):
        with pytest.raises(ValueError, match="column 'site' is categorical"):
            as_table(frame)
    days = np.array(["2020-01-01"], "datetime64[ns]")
    for table in (days[:, None], [[days[0], 1.0]], *(make({"day": days}) for make in FRAMES)):
        with pytest.raises(ValueError, match="real number"):
            as_table(table)


def test_anndata_may_be_sparse_a_view_or_on_disk(tmp_path):
    data = annotated(COLUMNS)
    for data.X in (X, sparse.csc_matrix(X)):
        data.write_h5ad(tmp_path / "t.h5ad")
        for held in (data, data[:, :], backed := read_h5ad(tmp_path / "t.h5ad", backed="r")):
            assert dense(as_table(held).X).tolist() == X.tolist()
        backed.file.close()


def test_what_lies_beneath_a_mask_is_never_read():
    masked, expected = np.ma.masked_equal(X, 5), np.where(X == 5, np.nan, X)
    for container in (masked, masked.astype(int), masked.astype(object), list(masked)):
        np.testing.assert_array_equal(as_table(container).X, expected)
    np.testing.assert_array_equal(as_rows(masked[1], None, "baseline").X, expected[1:])
    np.testing.assert_array_equal(as_table(da.ma.masked_equal(da.from_array(X, chunks=1), 5)).X.compute(), expected)
    with pytest.raises(ValueError, match="column 1 contains masked entries"):
        as_table(da.ma.masked_equal(da.from_array(X.astype(int), chunks=1), 5)).X.compute()


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_sparse_dask_chunks_become_csr(kind):
    lazy = as_table(da.from_array(X, chunks=(1, 3)).map_blocks(kind)).X
    chunks = [chunk.compute() for chunk in lazy.to_delayed().ravel()]
    assert {type(chunk) for chunk in chunks} == {sparse.csr_array}
    assert sparse.vstack(chunks).toarray().tolist() == X.tolist()


@pytest.mark.parametrize("make", [list, np.array, matrix, sparse.coo_array, pl.Series, pa.array, da.from_array])
def test_one_row_of_any_container(make):
    assert real_matrix(as_rows(make(X[0]), NAMES, "baseline").X).tolist() == [[1, 0, 3]]
    with pytest.raises(ValueError, match="baseline has 3 columns, but X has 2"):
        as_rows(make(X[0]), NAMES[:2], "baseline")


@pytest.mark.parametrize(
    ("kind", "part", "values"),
    [
        *[(kind, "indices", [0, 2**30, 1]) for kind in ("csr", "csc", "bsr")],
        ("csr", "indices", [0, -1, 1]),
        ("csr", "indptr", [0, 2**30, 2, 3]),
        ("csr", "indptr", [0, 2**30, 0, 0]),
        ("csc", "indptr", [0, 1, 2, 2**30]),
        ("coo", "row", [0, 2**30, 1]),
    ],
)
def test_a_damaged_sparse_index_is_refused(kind, part, values):
    damaged = sparse.csr_array(np.eye(3)).asformat(kind)
    getattr(damaged, part)[:] = values
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        as_table(damaged)


@pytest.mark.parametrize("shape", [(3, 2 * 10**9), (2 * 10**9, 3)])
def test_a_vast_empty_matrix_is_refused(shape):
    with pytest.raises(ValueError, match="the limit"):
        as_table(sparse.coo_array(shape))


ROUNDED = [
    np.array([[2**63 - 1]]),
    np.array([[2**64 - 1]], np.uint64),
    np.array([[-(2**53) - 1]]),
    np.array([[np.int64(2**53 + 1)]], object),
    [[0.5, 10**30]],
    [np.array([0.5]), np.array([2**53 + 1])],
    [[Fraction(1, 3)]],
    pd.DataFrame({"a": [0.5], "b": pd.array([2**53 + 1], "Int64")}),
    pd.DataFrame({"a": [0.5], "b": pd.arrays.SparseArray([2**53 + 1])}),
    pa.table({"a": [Decimal("0.1")]}),
    pl.DataFrame({"a": [Decimal("0.1")]}),
    sparse.csr_array(([2**53, 1], [0, 0], [0, 2])),  # two parts of one entry
    AnnData(np.array([[2**53 + 1]])),
]
if np.finfo(np.longdouble).eps < np.finfo(float).eps:
    ROUNDED += [make(np.ones((1, 1), np.longdouble) / 3) for make in (np.array, pd.DataFrame, np.ndarray.tolist)]


@pytest.mark.parametrize("table", ROUNDED)
def test_a_proof_refuses_the_rounding_that_a_fit_bears(table):
    assert dense(as_table(table).X).any()
    for exactly in (real_matrix, lambda table: as_table(table, exact=True)):
        with pytest.raises(ValueError, match="float64 cannot hold exactly"):
            exactly(table)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(-(2**63), 2**63 - 1), st.integers(0, 12))
def test_an_integer_is_refused_only_if_it_would_change(value, zeros):
    value = value >> zeros << zeros
    if float(value) == value:
        assert int(real_matrix(np.array([[value]]))[0, 0]) == value
    else:
        with pytest.raises(ValueError, match=f"column 0 holds {value},"):
            real_matrix(np.array([[value]]))
