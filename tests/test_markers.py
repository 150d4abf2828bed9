"""Markers say what sets a candidate's rows apart, in any container, and claim nothing of noise."""

from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ttest_ind

from ldnotebook import ListDecodableMean
from ldnotebook.describe.markers import find_markers
from ldnotebook.groups.tree import Groups
from ldnotebook.model.estimator import fit_of, table_of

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


def test_every_figure_of_a_line_compares_the_same_rows_as_scipy_does():
    rows = pd.DataFrame(np.where(np.abs(X) < 0.3, 0, 50 * X)).add_prefix("c")
    model = ListDecodableMean(0.15, 3, baseline="median", scale="robust").fit(rows)
    background = np.isin(model.labels_, np.flatnonzero(model.verdicts_ == "background"))
    for j, found in model.markers(rows).groupby("candidate"):
        apart = model.verdicts_[j] != "background"
        own, rest = (
            rows[mask][found.feature] for mask in (model.labels_ == j, background if apart else model.labels_ != j)
        )
        expected = np.c_[
            own.mean(), rest.mean(), (own.mean() - rest.mean()) / rest.std(), (own != 0).mean(), (rest != 0).mean()
        ]
        np.testing.assert_allclose(
            found[["mean", "mean_rest", "effect", "share_nonzero", "share_nonzero_rest"]], expected, atol=1e-9
        )
        assert set(found.reference) == {"background" if apart else "all other rows"}
        assert len(found) == 20 and found.effect.abs().is_monotonic_decreasing
        if apart:
            theirs = ttest_ind(own, rest, equal_var=False)
            np.testing.assert_allclose(found.score, theirs.statistic, rtol=0.2)
            assert (found.p_value >= theirs.pvalue).all()


def test_a_group_holds_the_rows_of_those_inside_it(model):
    near, far = model.labels_[[0, 200]]
    members = np.array([np.isin(range(len(model.means_)), own) for own in ([near, far], [near])])
    fit = replace(fit_of(model), groups=Groups(members, np.zeros(2), np.array([-1, 0])))
    found = find_markers(fit, table_of(model, X), groups=True).set_index(["group", "feature"]).sort_index()
    np.testing.assert_allclose(found["mean"][0], X[:360].mean(axis=0), atol=0.02)
    np.testing.assert_allclose(found.effect[1], of_first_row(model, X).effect.sort_index())
    assert found.index[found.p_adjusted < 0.05].tolist() == [(0, c) for c in range(6)] + [(1, c) for c in range(3)]


def test_a_far_group_lends_no_markers_to_a_near_one(model):
    found = of_first_row(model, X)
    assert found.index[found.p_adjusted < 0.05].tolist() == [0, 1, 2]
    np.testing.assert_allclose(found.effect[[0, 1, 2, 3, 4, 5]], [8, -7, 6, 0, 0, 0], rtol=0.1, atol=0.3)


def test_without_a_background_the_ordinary_rows_serve(model):
    fit = fit_of(model)
    near = np.arange(len(fit.verdicts)) == model.labels_[0]  # the far rows are in no group
    groups = Groups(near[None], np.zeros(1), np.array([-1]))
    fit = replace(fit, verdicts=np.where(near, "group", "piece"), groups=groups)
    found = find_markers(fit, table_of(model, X), groups=True)
    assert set(found.reference) == {"ordinary rows"}
    np.testing.assert_allclose(found.effect, of_first_row(model, X).effect)


def test_a_part_of_a_group_has_only_markers_that_the_whole_group_has():
    rows = table(m=1500)
    rows[:300, 10] = np.tile([-6, 6], 150) + rows[:300, 10]
    model = ListDecodableMean(0.08, 4).fit(rows)
    whole = np.isin(np.arange(len(model.means_)), model.labels_[:2])
    fit = replace(fit_of(model), groups=Groups(whole[None], np.zeros(1), np.array([-1])))
    found = find_markers(fit, table_of(model, rows)).query(f"candidate == {model.labels_[0]}").set_index("feature")
    assert whole.sum() == 2 and found.effect[10] < -5 and sorted(found.index[found.p_adjusted < 0.05]) == [0, 1, 2]


def test_only_groups_have_p_values(model):
    markers = model.markers(X)
    assert (markers.p_adjusted.notna() == fit_of(model).groups.members.any(axis=0)[markers.candidate]).all()
    assert markers.p_adjusted.isna().any()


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


def tissue(depth, members=400):
    """Ten genes are the group's and ten the others'. The rest, many of them rare, have equal shares."""
    rng = np.random.default_rng(0)
    rates = np.tile(np.r_[np.full(10, 0.2), np.full(10, 20), np.geomspace(0.01, 10, 180)], (1600, 1))
    rates[:members, :20] = rates[:members, 19::-1]
    rates[:members] *= depth
    return rng.poisson(rates * rng.lognormal(0, 0.3, (1600, 1)))


@pytest.mark.parametrize("depth", [0.1, 1, 5])
def test_depth_changes_no_marker_of_counts(depth):
    counts = tissue(depth)
    counts[:, 20] = np.arange(1600) == 3  # a gene seen once
    model = ListDecodableMean(0.15, 20, scale="counts").fit(tissue(1))
    found = of_first_row(model, sparse.csr_array(counts)).sort_index()
    assert found.index[found.p_adjusted < 0.05].tolist() == list(range(20))
    np.testing.assert_allclose(found.log2_fold_change[:20], np.repeat([1, -1], 10) * np.log2(100), atol=1.3)
    assert found.effect[:20].abs().min() > 3 and found.effect[20:].abs().max() < 0.7
    assert 0 <= found.log2_fold_change[20] < 1.01 and 0 < found.score[20] < 3
    signs = np.sign([found["mean"] - found.mean_rest, found.effect, found.score, found.log2_fold_change])
    assert (signs * signs[0] >= 0).all()


def test_shares_given_as_counts_keep_their_markers():
    counts = tissue(1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    found = of_first_row(ListDecodableMean(0.15, 20, scale="counts").fit(counts), shares)
    assert sorted(found.index[found.p_adjusted < 0.05]) == list(range(20))


def test_empty_columns_of_a_very_wide_table_get_no_lines():
    rows = sparse.hstack([sparse.csr_array((900, 70_000)), X], format="csr")
    found = of_first_row(ListDecodableMean(0.15, 3).fit(rows), rows)
    assert len(found) == 20 and found.index[found.p_adjusted < 0.05].tolist() == [70_000, 70_001, 70_002]


def test_sparse_and_dask_tables_give_the_same_markers_in_one_pass(model):
    reads = []

    def read(start):
        reads.append(start)
        return X[start : start + 300]

    lazy = da.concatenate([da.from_delayed(dask.delayed(read)(i), (300, 20), float) for i in (0, 300, 600)])
    for rows in (sparse.csc_matrix(X), lazy):
        pd.testing.assert_frame_equal(model.markers(rows), model.markers(X), atol=1e-8)
    assert sorted(reads) == [0, 300, 600]


def test_a_unit_counts_once():
    """Twenty of eighty subjects are a group. Their replicates must not turn the subjects' own noise into markers."""
    false = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        subject = np.arange(1600) // 20
        rows = 0.7 * rng.standard_normal((80, 30))[subject] + rng.standard_normal((1600, 30))
        rows[:400, :3] += 12
        model = ListDecodableMean(0.2, 3).fit(rows, unit=subject)
        group = model.group_labels_[0]
        claimed = set(model.markers(rows, groups=True).query(f"group == {group} and p_adjusted < 0.05").feature)
        assert {0, 1, 2} <= claimed
        false += len(claimed) > 3
        assert (model.markers(rows[::-1], groups=True).p_adjusted < 0.05).sum() > 3  # other rows have no units
    assert false <= 1


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, lambda X: da.from_array(X, (700, 7))])
def test_markers_compare_within_batches(container):
    """Two groups lie in the small batch. One is so large that it moves that batch's level in its own columns."""
    rng = np.random.default_rng(0)
    batch = np.arange(4000) >= 1500
    rows = rng.standard_normal((4000, 14)) + np.outer(batch, rng.normal(0, 4, 14))
    rows[:500, :3] += 9
    rows[500:750, 3:6] += 9
    rows[:, 13] = np.where(rng.random(4000) < 0.3, 0, rng.normal(3 * batch, 1))
    model = ListDecodableMean(0.05, 4, scale=None).fit(rows, batch=batch)
    found = model.markers(container(rows), groups=True)
    found = found[found.group == model.group_labels_[500]].set_index("feature").sort_index()
    exact = rows[500:750].mean(axis=0) - rows[750:1500].mean(axis=0)
    np.testing.assert_allclose((found["mean"] - found.mean_rest)[:13], exact[:13], atol=0.06)
    assert found.index[found.p_adjusted < 0.05].tolist() == [3, 4, 5]
    np.testing.assert_allclose(found.share_nonzero[13], np.mean(rows[500:750, 13] != 0), atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_year_and_a_constant_fee_mark_no_group(seed):
    rng = np.random.default_rng(seed)
    m = 600 + 400 * seed
    rich = rng.random(m) < 0.2
    shop = pd.DataFrame(np.round(rng.lognormal(3 + 4 * rich[:, None], 0.5, (m, 4)))).add_prefix("spend")
    shop = shop.assign(visits=rng.poisson(4, m), member=1 * (rng.random(m) < 0.1), fee=11)
    shop["born"] = rng.normal(1970, 12, m).round()
    model = ListDecodableMean().fit(shop)
    for marks in (model.summary(groups=True), model.markers(shop, groups=True).query("p_adjusted < 0.05")):
        assert "spend0" in set(marks.feature) and not {"born", "fee"} & set(marks.feature)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_background_is_the_reference_as_a_whole(seed):
    """Its clusters are slices across a factor. Some of them alone would lean one way, and be too narrow."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((2000, 20)) + rng.uniform(-3, 3, (2000, 2)) @ rng.standard_normal((2, 20))
    rows[:200, :3] += 6 * rows.std(axis=0)[:3]
    model = ListDecodableMean().fit(rows)
    found = model.markers(rows, groups=True).query("group == 0").set_index("feature").sort_index()
    exact = (rows[:200].mean(axis=0) - rows[200:].mean(axis=0)) / rows[200:].std(axis=0)
    np.testing.assert_allclose(found.effect, exact, atol=0.1)
