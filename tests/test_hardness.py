"""The hard instance is exact across its whole range, and its tools refuse what they cannot do."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermegauss
from scipy.stats import norm

from ldnotebook import largest_hidden_shift
from ldnotebook.hardness.hidden_direction import correlation, near_orthogonal_directions, sample_hidden
from ldnotebook.hardness.low_degree import low_degree_norm
from ldnotebook.hardness.moment_matching import MAX_ORDER, match_moments
from ldnotebook.hardness.reduction import detect_by_decoding
from ldnotebook.hardness.statistical_queries import HidingOracle, SamplingOracle, query_lower_bound

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
orders = st.integers(1, MAX_ORDER // 2).map(lambda q: 2 * q)
A = match_moments(0.25, 2)


def test_reference_shift():
    assert largest_hidden_shift(0.1, 4) == pytest.approx(1.421253, abs=5e-7)


@seeded
@given(st.floats(1e-9, 0.9), orders.filter(lambda t: t < MAX_ORDER))
def test_more_inliers_or_more_moments_hide_less(alpha, t):
    assert largest_hidden_shift(alpha, t) > max(
        largest_hidden_shift(alpha, t + 2), largest_hidden_shift(1.1 * alpha, t)
    )


@seeded
@given(st.floats(1e-4, 0.99), orders, st.floats(0, 0.999))
def test_every_feasible_shift_is_hidden(alpha, t, theta):
    shift = theta * largest_hidden_shift(alpha, t)
    mixture = match_moments(alpha, t, shift)
    assert (mixture.weights[0], mixture.means[0], mixture.variances[0]) == pytest.approx((alpha, shift, 1))
    nodes, masses = hermegauss(t)  # exact for polynomials of degree below 2t
    points = mixture.means + np.sqrt(mixture.variances) * nodes[:, None]
    for power in range(t + 1):
        moment = masses @ points**power @ mixture.weights
        assert abs(moment - masses @ nodes**power) <= 1e-9 * masses @ np.abs(nodes) ** power


@seeded
@given(st.floats(0.02, 0.9), st.sampled_from([2, 4, 8, 16]), st.floats(0.05, 0.9), st.floats(-1, 1))
def test_correlation_is_its_series_and_obeys_its_bound(alpha, t, theta, r):
    mixture = match_moments(alpha, t, theta * largest_hidden_shift(alpha, t))
    terms = mixture.hermite_coefficients(600)[1:] ** 2 * r ** np.arange(1, 601)
    assert abs(correlation(mixture, r) - terms.sum()) <= 1e-8 * np.abs(terms).sum() + 1e-300
    assert abs(correlation(mixture, r)) <= abs(r) ** (t + 1) * correlation(mixture, 1) * (1 + 1e-9) + 1e-300


@seeded
@given(st.integers(9, 30), st.integers(3, 12), st.integers(0, 2))
def test_directions_are_sparse_and_share_few_columns(n, k, shared):
    marked = (near_orthogonal_directions(n, k, shared) != 0).astype(float)
    common = marked @ marked.T
    assert np.diag(common).max() <= k
    assert common[np.triu_indices(len(common), 1)].max() == shared


def test_no_query_rules_out_more_directions_than_the_proof_allows():
    directions = near_orthogonal_directions(35, 5, 2)
    bound, rng = query_lower_bound(A, 35, 5, overlap=2 / 5), np.random.default_rng(0)
    ruled_out = []
    for size in (1, 1, 2, 2, 3, 5, 20):  # aim at several directions at once
        u = directions[rng.choice(343, size, replace=False)].sum(axis=0)
        oracle = HidingOracle(A, directions, bound.tolerance)
        oracle.ask(u / np.linalg.norm(u), lambda y: np.sign(A.pdf(y) - norm.pdf(y)))
        ruled_out.append(343 - len(oracle.remaining))
    assert 1 <= max(ruled_out) < 343 / 10**bound.log10_queries


def test_the_calculator_survives_astronomical_counts():
    bound = query_lower_bound(match_moments(0.1, 8), n=10**12, k=10**5)
    assert 1000 < bound.log10_queries < math.inf and not bound.vacuous


def test_low_degree_norm_overflows_to_infinity_and_never_to_nan():
    assert low_degree_norm(A, 10**6, 100, 10**15, 200) == math.inf
    assert 1 <= low_degree_norm(A, 10**6, 100, 10, 200) < 1.001


def test_a_decoder_within_a_quarter_is_never_missed():
    mean = np.r_[3.0, -4.0, np.zeros(8)]
    rng = np.random.default_rng(0)

    def sloppy(rows):
        error = rng.standard_normal(10)
        return [np.zeros(10), rows[0] + error / np.linalg.norm(error) * 5 / 4]

    assert all(detect_by_decoding(sloppy, [mean, mean], 2, seed).alarm for seed in range(200))
    assert detect_by_decoding(sloppy, [mean, mean], 1)[:2] == (False, -1)  # the list is cut to its zero vector


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        *[(lambda t=t: largest_hidden_shift(0.1, t), "even") for t in (3, 0, -2, 2.5)],
        *[(lambda alpha=alpha: largest_hidden_shift(alpha, 2), "alpha") for alpha in (0, 1.5, math.nan)],
        *[(lambda shift=shift: match_moments(0.25, 2, shift), "infeasible") for shift in (1.6, -1, math.nan)],
        (lambda: largest_hidden_shift(0.1, 10**6), "at most 40"),
        (lambda: match_moments(1, 2), "room for outliers"),
        (lambda: sample_hidden(A, [1, 1], 5), "length 1"),
        (lambda: correlation(A, 1.5), r"\[-1, 1\]"),
        (lambda: correlation(match_moments(1e-4, 2), 1), "overflow"),
        (lambda: near_orthogonal_directions(35, 5, 5), "shared"),
        (lambda: near_orthogonal_directions(10**12, 10**5, 999), "exceed"),
        (lambda: query_lower_bound(A, 100, 0), "k must"),
        (lambda: query_lower_bound(A, 100, 5, overlap=1), "overlap"),
        (lambda: query_lower_bound(match_moments(0.1, 2, 0), 100, 5), "no shift"),
        (lambda: SamplingOracle(np.zeros, 1e-9), "rows for each query"),
        (lambda: HidingOracle(A, np.eye(3), 0), "tolerance"),
        (lambda: HidingOracle(A, np.eye(3), 0.1).ask([1, 0], np.sign), "3 entries"),
        (lambda: low_degree_norm(A, 100, 5, 0, 4), "rows"),
        (lambda: detect_by_decoding(np.copy, np.ones((1, 3)), 2), "two rows"),
        (lambda: detect_by_decoding(np.copy, np.eye(3), 0), "max_candidates"),
    ],
)
def test_bad_input_is_refused_by_name(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
