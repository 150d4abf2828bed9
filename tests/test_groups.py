"""Groups under default settings: claimed when they are there, and not otherwise."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from ldnotebook import ListDecodableMean
from ldnotebook.book import best_f1


def claimed(model, rows):
    """The best F1 of a group."""
    sets = [np.isin(model.labels_, own) for own in model.groups_["candidates"]]
    return max((2 * (own & rows).sum() / (own.sum() + rows.sum()) for own in sets), default=0)


@pytest.mark.parametrize("logs", [False, True])
def test_genes_that_are_otherwise_silent_mark_a_group(logs):
    rates, marked = np.tile(np.r_[np.full(5, 0.05), np.full(45, 4.0)], (300, 1)), np.arange(300) % 5 == 0
    rates[marked, :5] = 30
    X = np.random.default_rng(1).poisson(rates)
    model = ListDecodableMean().fit(np.log1p(1e4 * normalize(X, "l1")) if logs else X)
    assert claimed(model, marked) > 0.9


def test_removing_depth_leaves_the_only_common_columns():
    X, marked = np.random.default_rng(1).poisson(2, (240, 120)), np.arange(240) % 6 == 0
    X[marked, :5] += 15
    assert claimed(ListDecodableMean(scale="counts").fit(X), marked) > 0.95


def test_a_column_that_one_group_saturates_still_marks_another():
    rng, kind = np.random.default_rng(1), np.arange(1000) % 5
    X = rng.standard_normal((1000, 10))
    X[kind == 1, 0] += 10
    X[kind == 2, 0], X[kind == 2, 1:4] = 80, X[kind == 2, 1:4] + 9
    model = ListDecodableMean(0.1, 4, baseline="zero", scale=None).fit(X)
    assert min(claimed(model, kind == j) for j in (1, 2)) > 0.95


def test_kinds_that_one_factor_stretches_are_claimed_beside_the_controls():
    rng, kind = np.random.default_rng(1), np.resize([0, 0, 0, 0, 1, 1, 2, 2, 3], 1800)
    X = rng.standard_normal((1800, 1)) + 0.05 * rng.standard_normal((1800, 8))
    X[:, :3] += 12 * (kind[:, None] == [1, 2, 3])
    model = ListDecodableMean(0.08, 8, baseline="median", scale=None).fit(X)
    assert min(claimed(model, kind == j) for j in (1, 2, 3)) > 0.9
    model = ListDecodableMean(0.08, 8, baseline=X[kind == 0][:200], scale=None).fit(X)
    assert claimed(model, kind == 0) < 0.1 and min(claimed(model, kind == j) for j in (1, 2, 3)) > 0.9


def test_sixty_groups_are_each_claimed():
    rng, kind = np.random.default_rng(1), np.arange(3000) % 60
    X = rng.standard_normal((3000, 60)) + 8 * (rng.random((60, 60)).argsort(axis=1) < 3)[kind]
    model = ListDecodableMean(0.015, 3, baseline="zero", scale=None).fit(X)
    assert np.mean([claimed(model, kind == j) > 0.9 for j in range(60)]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_garbled_rows_of_a_like_number_do_not_hide_a_clear_group(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2000, 40))
    X[:200, :3] += [9, -7, 6]
    X[-150:] *= 10
    model = ListDecodableMean(0.1, 3).fit(X)
    assert len(model.groups_) == 1 and np.mean((model.group_labels_ == 0) == (np.arange(2000) < 200)) > 0.995


@pytest.mark.parametrize("spread", [1, 2, 3])
def test_the_deepest_rows_of_one_kind_of_counts_are_no_group(spread):
    claims = 0
    for rng in np.random.default_rng(spread).spawn(4):
        X = rng.poisson(rng.lognormal(-1, 1.3, 400) * rng.lognormal(0, spread, (1200, 1)))
        claims += len(ListDecodableMean().fit(X).groups_) > 0
    assert claims == 0


@pytest.mark.parametrize("seed", range(3))
def test_most_of_one_long_kind_does_not_borrow_the_valley_of_a_far_one(seed):
    rng, kind = np.random.default_rng(seed), np.arange(3000) % 5
    X = rng.standard_normal((3000, 12)) + rng.normal(0, 2, (3000, 1))
    X[:, :2] += 40 * (kind[:, None] == [3, 4])
    model = ListDecodableMean().fit(X)
    assert model.groups_["rows"].max() < 1250 and not (model.group_labels_[kind < 3] >= 0).any()


def test_wild_rows_are_not_the_background():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 30))
    X[:200, :3] += 5
    X[-80:] *= rng.uniform(3, 30, (80, 1))
    model = ListDecodableMean().fit(X)
    assert model.markers(X, groups=True)["effect"].head(3).between(4.5, 5.5).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_far_group_with_a_tight_part_and_a_wide_one_is_claimed_whole(seed):
    rng, far = np.random.default_rng(seed), np.arange(2000) < 300
    X = rng.standard_normal((2000, 10))
    X[:100] *= 4
    X[far, 0] += 60
    assert claimed(ListDecodableMean().fit(X), far) > 0.95


@pytest.mark.parametrize(("step", "columns"), [(0.05, 60), (0.1, 20), (0.4, 6)])
def test_a_stretch_of_a_drift_under_noise_is_no_group(step, columns):
    claims = 0
    for rng in np.random.default_rng(columns).spawn(5):
        X = rng.normal(0, step, (1500, columns)).cumsum(axis=0) + rng.standard_normal((1500, columns))
        claims += len(ListDecodableMean().fit(X).groups_) > 0
    assert claims <= 1  # one may be chance


def test_a_kind_that_comes_all_the_time_is_claimed_in_spite_of_a_drift():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.05, (2000, 20)).cumsum(axis=0) + rng.standard_normal((2000, 20))
    rare = rng.random(2000) < 0.2
    X[rare, :5] += 4
    assert claimed(ListDecodableMean().fit(X), rare) > 0.95


def bent_sheet(rng):
    """Three factors, through a hundred hinges."""
    return np.maximum(rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 100)), 0) + rng.normal(0, 0.1, (1500, 100))


def drift_beside_a_counter(rng):
    drift = rng.normal(0, 0.2, (1500, 15)).cumsum(axis=0) + rng.standard_normal((1500, 15))
    return np.column_stack([0.37 * np.arange(1500), drift])


@pytest.mark.parametrize("draw", [bent_sheet, drift_beside_a_counter])
def test_a_continuum_has_no_group(draw):
    claims = sum(len(ListDecodableMean().fit(draw(np.random.default_rng(seed))).groups_) > 0 for seed in range(6))
    assert claims <= 1  # one may be chance


def test_a_code_for_missing_cells_does_not_hide_a_group():
    found = 0
    for rng in np.random.default_rng(0).spawn(6):
        X = rng.standard_normal((1000, 8))
        X[:100, :3] += 6
        X[rng.random(X.shape) < 0.02] = -999
        labels = ListDecodableMean().fit(X).labels_
        found += best_f1(np.arange(1000) < 100, labels)[1] > 0.8
    assert found >= 5


@pytest.mark.parametrize("stated", [{}, {"alpha": 0.1, "k": 5}], ids=["no settings", "alpha and k"])
@pytest.mark.parametrize(("sigma", "factor"), [(0.5, 12), (0.5, 1 / 12), (1, 100), (1, 1 / 100)])
def test_a_group_is_found_high_or_low_among_skewed_amounts(sigma, factor, stated):
    found = 0
    for rng in np.random.default_rng(0).spawn(3):
        X = rng.lognormal(3, sigma, (1000, 20))
        X[:100, :4] *= factor
        found += claimed(ListDecodableMean(**stated).fit(X), np.arange(1000) < 100) > 0.9
    assert found >= 2
