"""The resilience functions keep their promises on awkward input, and refuse what they cannot do."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score

from ldnotebook import resilience_cover, resilience_radius
from ldnotebook.resilience.clustering import separated_clusters
from ldnotebook.resilience.cover import cover_sets
from ldnotebook.resilience.mixtures import clustering_error_bound, separation_needed
from ldnotebook.resilience.resilience import corner_weights, population_radius, radius_upper_bound, resilience_bounds

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
numbers = st.integers(-400, 400).map(lambda quarter: quarter / 4)  # coarse, so that ties are common
shares = st.floats(0.01, 0.99)


def tables(max_rows, max_columns):
    return arrays(float, st.tuples(st.integers(1, max_rows), st.integers(1, max_columns)), elements=numbers)


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pd.DataFrame])
def test_radius_takes_any_kind_of_list(wrap):
    assert resilience_radius(wrap([0, 1, 2, 3]), 3 / 4) == 1.5


@seeded
@given(tables(8, 3), st.data())
def test_radius_is_the_worst_subset_when_eps_counts_whole_points(X, data):
    X = np.vstack([X, np.ones(X.shape[1])])
    kept = data.draw(st.integers(1, len(X) - 1))
    worst = max(np.linalg.norm(np.mean(part, axis=0) - X.mean(axis=0)) for part in combinations(X, kept))
    assert resilience_radius(X, 1 - kept / len(X)) == pytest.approx(worst, abs=1e-9)


@seeded
@given(tables(9, 4), shares, st.sampled_from([2, 4]))
def test_upper_bound_is_above_the_exact_radius(X, eps, t):
    assert resilience_radius(X, eps) <= radius_upper_bound(X, eps, t) + 1e-9


def test_search_nearly_finds_the_exact_radius_just_past_the_limit():
    X = np.random.default_rng(0).standard_t(3, (16, 3))
    exact = resilience_radius(X, 0.3)
    lower, upper = resilience_bounds(np.repeat(X, 5, axis=0), 0.3)  # copies change no weighted mean
    assert 0.99 * exact <= lower <= exact + 1e-12 < upper


@seeded
@given(st.lists(numbers, min_size=1, max_size=12), st.lists(numbers | st.floats(-1e30, 1e30), max_size=40))
def test_cover_on_a_line_meets_the_proposition(inliers, outliers):
    alpha = len(inliers) / (len(inliers) + len(outliers))
    candidates = resilience_cover(outliers + inliers, alpha)
    assert candidates.shape[1] == 1 and len(candidates) <= 2 / alpha + 1e-9
    assert np.abs(candidates - np.mean(inliers)).min() <= 8 * resilience_radius(inliers, alpha / 4) / alpha + 1e-9


@seeded
@given(tables(11, 3), st.data())
def test_cover_of_a_tiny_table_meets_the_proposition(X, data):
    inliers = X[: data.draw(st.integers(1, len(X)))]
    alpha = len(inliers) / len(X)
    cover = cover_sets(X, alpha, exact=True)
    error = np.linalg.norm(cover.centres - inliers.mean(axis=0), axis=1).min()
    assert error <= 8 * resilience_radius(inliers, alpha / 4) / alpha + 1e-6


@seeded
@given(tables(11, 3), st.floats(0.05, 1), st.booleans())
def test_cover_sets_are_disjoint_and_their_radii_are_true(X, alpha, exact):
    cover = cover_sets(X, alpha, exact)
    size = cover.members.shape[1]
    assert len(cover.centres) <= 2 / alpha + 1e-6 and cover.exact == exact
    assert len(np.unique(cover.members)) == cover.members.size > len(X) - size
    parts = corner_weights(size, alpha / 2 * size) / (alpha / 2 * size)
    for rows, centre, radius in zip(cover.members, cover.centres, cover.radii, strict=True):
        assert np.linalg.norm(parts @ X[rows] - centre, axis=1).max() <= radius + 1e-9


OUTLIERS = {
    "far groups": lambda rng: np.repeat(rng.normal(0, 10, (9, 20)), 200, axis=0) + rng.standard_normal((1800, 20)),
    "clumps just too small for a set": lambda rng: rng.normal(0, 10, (19, 20))[np.arange(1800) // 99],
    "scatter around the inliers": lambda rng: rng.uniform(-5, 5, (1800, 20)),
}


@pytest.mark.parametrize("kind", OUTLIERS)
def test_cover_of_thousands_of_rows_finds_the_mean(kind):
    rng = np.random.default_rng(1)
    mean = rng.standard_normal(20)
    X = np.vstack([OUTLIERS[kind](rng), mean + rng.standard_normal((200, 20))]) + 1e9  # far from the origin
    before = X.copy()
    candidates = resilience_cover(X, 0.1)
    assert len(candidates) <= 20
    assert np.linalg.norm(candidates - 1e9 - mean, axis=1).min() < 1.5
    np.testing.assert_array_equal(X, before)


def test_cover_is_repeatable():
    X = np.random.default_rng(0).standard_normal((200, 4))
    np.testing.assert_array_equal(resilience_cover(X, 0.2), resilience_cover(X, 0.2))


@pytest.mark.parametrize(
    ("sizes", "separation", "n_outliers", "certified"),
    [([196] * 3, 40, 12, True), ([400, 100, 88], 40, 12, True), ([200] * 3, 40, 0, True), ([98] * 10, 11, 20, False)],
)
def test_clusters_are_recovered_and_certified_only_when_far_apart(sizes, separation, n_outliers, certified):
    rng = np.random.default_rng(2)
    truth = np.r_[np.repeat(np.arange(len(sizes)), sizes), np.full(n_outliers, -1)]
    X = rng.standard_normal((len(truth), 10)) + separation / math.sqrt(2) * np.eye(10)[truth]
    X[truth < 0] += 100  # one clump, which k-means would take for a cluster
    result = separated_clusters(X, len(sizes), alpha=min(sizes) / len(X), eps=0.02)
    assert adjusted_rand_score(truth, result.labels) == 1
    assert result.certified == certified
    assert sorted(map(len, result.clusters)) == sorted(sizes) and len(result.outliers) == n_outliers


def test_a_cluster_below_alpha_is_not_certified():
    result = separated_clusters(np.repeat([0.0, 100.0], [80, 20]), 2, alpha=0.3, eps=0.02)
    assert result.unmet == ("a cluster has 20 rows, fewer than 30",)


def test_a_tiny_table_is_searched_in_full():
    points = [-13, -11, -1, 2, 29, 31, 34, 44]  # no labelling that the heuristic proposes can be certified
    result = separated_clusters(points, 2, alpha=0.375, eps=0.18)
    assert result.certified and list(result.outliers) == [4]


def test_identical_rows_give_every_cluster_a_row_and_no_certificate():
    result = separated_clusters(np.ones((30, 2)), 3, alpha=0.2, eps=0.05)
    assert not result.certified and min(map(len, result.clusters)) > 0 and np.isfinite(result.means).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        *[(lambda eps=eps: resilience_radius([0, 1], eps), "eps") for eps in (0, 1, -0.1, math.nan)],
        (lambda: resilience_radius([], 0.5), "nonempty"),
        (lambda: resilience_radius([0, math.nan], 0.5), "NaN"),
        (lambda: resilience_radius(np.zeros((2, 2, 2)), 0.5), "shape"),
        (lambda: resilience_radius(np.zeros((10**6, 2)), 0.5), "resilience_bounds"),
        (lambda: resilience_bounds([0, 1], 0.5, t=3), "even"),
        (lambda: population_radius("cauchy", 0.5), "family"),
        (lambda: resilience_cover([0, 1], 0), "alpha"),
        (lambda: resilience_cover([0, math.inf], 0.5), "infinity"),
        (lambda: cover_sets(np.zeros((10**5, 2)), 0.5, exact=True), "exact cover"),
        (lambda: separated_clusters(np.arange(9), 0, 0.3, 0.1), "n_clusters"),
        (lambda: separated_clusters(np.arange(9), 2, 0.3, 0), "eps"),
        (lambda: separated_clusters(np.arange(9), 4, 0.3, 0.1), "do not fit"),
        (lambda: clustering_error_bound(-1, 2), "separation"),
        (lambda: separation_needed(0.1, 1), "n_clusters"),
    ],
)
def test_bad_input_is_refused_by_name(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
