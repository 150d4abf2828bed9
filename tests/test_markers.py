"""Markers say what sets a candidate's rows apart, in any container, and claim nothing of noise."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ldnotebook import ListDecodableMean

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(seed=0, m=900):
    """A near group in columns 0 to 2, a very far one in 3 to 5, and the background."""
    X = np.random.default_rng(seed).standard_normal((m, 20))
    X[: m // 5, :3] += [8, -7, 6]
    X[m // 5 : 2 * m // 5, 3:6] += 200
    return X


X = table()


@pytest.fixture(scope="module")
def model():
    return ListDecodableMean(0.15, 3).fit(X)


def of_first_row(model, X):
    markers = model.markers(X)
    return markers[markers.candidate == model.labels_[0]].set_index("feature")


def test_the_means_are_those_of_the_rows_in_the_tables_units():
    rows = pd.DataFrame(np.where(np.abs(X) < 0.3, 0, 50 * X)).add_prefix("c")
    model = ListDecodableMean(0.15, 3, baseline="median", scale="robust").fit(rows)
    for j, found in model.markers(rows).groupby("candidate"):
        own, rest = rows[model.labels_ == j][found.feature], rows[model.labels_ != j][found.feature]
        expected = np.c_[own.mean(), rest.mean(), (own != 0).mean()]
        np.testing.assert_allclose(found[["mean", "mean_rest", "share_nonzero"]], expected, atol=1e-9)
        assert len(found) == 20 and found.effect.abs().is_monotonic_decreasing


def test_a_far_group_lends_no_markers_to_a_near_one(model):
    found = of_first_row(model, X)
    assert found.index[found.p_adjusted < 0.05].tolist() == [0, 1, 2]
    np.testing.assert_allclose(found.effect[[0, 1, 2, 3, 4, 5]], [8, -7, 6, 0, 0, 0], rtol=0.1, atol=0.3)


def test_only_groups_have_p_values(model):
    markers = model.markers(X)
    assert (markers.p_adjusted.notna() == (model.verdicts_[markers.candidate] == "group")).all()
    assert markers.p_adjusted.isna().any()


def test_the_rows_that_found_a_group_are_no_evidence(model):
    nudged = X.copy()
    nudged[(model.labels_ == model.labels_[0]) & ~model.held_out_, 10] += 1.5
    assert of_first_row(model, nudged).p_adjusted[10] == 1
    assert of_first_row(model, nudged[:-1]).p_adjusted[10] < 0.05  # another table, so every row counts


def test_repeated_rows_are_no_evidence(model):
    found = of_first_row(model, np.tile(table(1, 200), (50, 1)))
    assert sorted(found.index[found.p_adjusted < 0.05]) == [0, 1, 2]


def test_a_flag_that_the_background_never_raises_leads_only_if_members_do(model):
    rows = table(2, 1000)
    rows[:, 18:] = 0
    rows[:200, 18] = rows[0, 19] = 0.5
    found = of_first_row(model, rows)
    assert found.index[0] == 18 and np.isfinite(found.effect).all() and found.p_adjusted[18] < 1e-9
    assert abs(found.effect[19]) < 0.5 and found.p_adjusted[19] == 1


@pytest.mark.parametrize("container", [np.float32, sparse.csr_array])
def test_a_constant_column_marks_nothing(container):
    rows = container(np.c_[X, np.full(len(X), 1234.567)])
    model = ListDecodableMean(0.15, 3, baseline="median").fit(rows)
    assert of_first_row(model, rows).loc[20, ["effect", "spread_ratio", "p_adjusted"]].tolist() == [0, 1, 1]


NOISES = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "rare": lambda rng, shape: np.where(np.arange(shape[1]) < 5, rng.normal(size=shape), rng.random(shape) < 0.005),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_beside_a_real_group_is_no_marker(noise):
    false = true = 0
    for seed in range(10):
        rows = NOISES[noise](np.random.default_rng(seed), (600, 40))
        rows[:120, :3] += 7
        claimed = set(ListDecodableMean(0.15, 3).fit(rows).markers(rows).query("p_adjusted < 0.05").feature)
        false, true = false + bool(claimed - {0, 1, 2}), true + ({0, 1, 2} <= claimed)
    assert false <= 1 and true >= 9


def test_depth_alone_marks_no_gene():
    rates = np.full((800, 40), 5.0)
    rates[:160, :2], rates[:160, 2:12] = 30, 0  # the other genes keep their share
    rates[:160] *= 3
    counts = sparse.csr_array(np.random.default_rng(0).poisson(rates))
    model = ListDecodableMean(0.15, 12, scale="counts").fit(counts)
    found = of_first_row(model, counts)
    assert found["mean"][20] == pytest.approx(15, rel=0.1) and found.mean_rest[20] == pytest.approx(5, rel=0.1)
    assert sorted(found.index[:12]) == list(range(12)) and found.effect[12:].abs().max() < 0.5


def test_sparse_and_dask_tables_give_the_same_markers_in_one_pass(model):
    reads = []

    def read(start):
        reads.append(start)
        return X[start : start + 300]

    lazy = da.concatenate([da.from_delayed(dask.delayed(read)(i), (300, 20), float) for i in (0, 300, 600)])
    for rows in (sparse.csc_matrix(X), lazy):
        pd.testing.assert_frame_equal(model.markers(rows), model.markers(X), atol=1e-8)
    assert sorted(reads) == [0, 300, 600]
