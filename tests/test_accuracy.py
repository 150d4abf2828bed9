"""Clear groups of every kind are found about as well as by an oracle that knows the inliers."""

from unittest.mock import patch

import numpy as np
import pytest

from ldnotebook import ListDecodableMean
from ldnotebook.fast.mixture import Cells
from ldnotebook.sparse.contamination import ADVERSARIES, NOISES, plant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


def is_found(problem, **parameters):
    """Whether the error is at most twice the oracle's, and the inliers' rows are told from the others."""
    model = ListDecodableMean(**{"alpha": problem.alpha, "k": problem.k} | parameters).fit(problem.X)
    inliers = problem.X[problem.inliers]
    marked = problem.mean != 0
    # The oracle's error, or its typical size where the oracle was lucky.
    drawn = np.linalg.norm((inliers.mean(axis=0) - problem.mean)[marked])
    oracle = max(drawn, np.sqrt(inliers[:, marked].var(axis=0).sum() / len(inliers)))
    errors = np.linalg.norm(model.means_ - problem.mean, axis=1)
    assert errors.min() < 1 / np.sqrt(problem.alpha)  # the promise holds in every draw

    members = model.labels_ == errors.argmin()
    f1 = 2 * (members & problem.inliers).sum() / (members.sum() + len(inliers))
    return errors.min() <= 2 * oracle and f1 >= 0.9


def assert_found(table, **parameters):
    """In two of three draws. `table` has the arguments of `plant`."""
    found = [is_found(plant(**table, seed=seed), **parameters) for seed in range(2)]
    assert all(found) or (any(found) and is_found(plant(**table, seed=2), **parameters))


@pytest.mark.parametrize("adversary", ADVERSARIES)
def test_adversaries(adversary):
    assert_found({"adversary": adversary, "m": 1000, "n": 100})


@pytest.mark.parametrize("adversary", ["background", "decoys"])
@pytest.mark.parametrize("noise", NOISES)
def test_noises(noise, adversary):
    assert_found({"adversary": adversary, "m": 1000, "n": 100, "signal": 4, "noise": noise})


@pytest.mark.parametrize(
    "shape",
    [
        {"m": 40, "n": 400, "alpha": 0.25, "signal": 6},
        {"m": 400, "n": 5, "k": 2},
        {"m": 3000, "n": 60, "alpha": 0.02},
        {"m": 400, "n": 100, "alpha": 0.45},
        {"m": 1000, "n": 100, "k": 1, "signal": 8},
        {"m": 1000, "n": 300, "k": 50, "signal": 1.5},
        {"m": 20_000, "n": 30, "signal": 2.5},
    ],
    ids=str,
)
def test_shapes(shape):
    assert_found(shape)


@pytest.mark.parametrize(("m", "n"), [(60, 1000), (100, 2000)])
def test_a_tiny_group_in_a_wide_table_keeps_its_rows(m, n):
    problems = [plant(m=m, n=n, alpha=0.1, signal=7, seed=seed) for seed in range(5)]
    kept = [ListDecodableMean(0.1, p.k).fit(p.X).labels_[p.inliers] >= 0 for p in problems]
    assert np.mean(kept) > 0.9


def test_alpha_and_k_are_only_bounds():
    assert_found({"m": 1000, "n": 100, "alpha": 0.4}, alpha=0.1)
    assert_found({"m": 40, "n": 400, "alpha": 0.4, "signal": 6}, alpha=0.1)
    assert_found({"m": 1000, "n": 1000}, k=15)


@pytest.mark.parametrize("noise", NOISES)
def test_pure_noise_has_no_group(noise):
    tables = [NOISES[noise](np.random.default_rng(seed), (1000, 100)) for seed in range(3)]
    models = [ListDecodableMean(0.1, 10).fit(X) for X in tables[:2]] + [ListDecodableMean().fit(tables[2])]
    assert sum(not model.groups_.empty for model in models) <= 1  # one false claim may be chance


CUT_UP = pytest.mark.xfail(reason="the long tails of skewed columns get round cells", raises=AssertionError)


# Correlated noise is left out: inliers with independent noise could hide along its wide directions.
@pytest.mark.parametrize("noise", ["gaussian", "discrete", "unequal", pytest.param("skewed", marks=CUT_UP)])
def test_pure_noise_is_usually_one_cluster_at_the_baseline(noise):
    tables = [NOISES[noise](np.random.default_rng(seed), (1000, 100)) for seed in range(5)]
    models = [ListDecodableMean(0.1, 10).fit(X) for X in tables]
    assert np.median([model.weights_[0] for model in models]) > 0.97
    assert np.median([np.abs(model.means_[0]).max() for model in models]) < 0.2
    assert np.median([len(model.means_) for model in models]) <= 2


def test_heavy_tails_are_at_most_a_wide_cluster_around_the_main_one():
    models = [
        ListDecodableMean(0.1, 10).fit(NOISES["heavy"](rng, (1000, 100))) for rng in np.random.default_rng(0).spawn(5)
    ]
    assert np.median([model.weights_[:2].sum() for model in models]) > 0.97
    assert np.median([np.abs(model.means_[0]).max() for model in models]) < 0.2
    assert np.median([len(model.means_) for model in models]) <= 2


def test_a_cell_that_a_later_round_loses_stays_on_the_list():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 60))
    X[:100, :4] += 4
    rounds = [Cells.of((np.arange(1000) < 100).astype(int)), Cells.of(np.zeros(1000, int))]
    lost = {"filter_rows": lambda *_: (np.eye(60)[:, 10:14], rounds), "column_cells": lambda *_: rounds[-1]}
    with patch.multiple("ldnotebook.model.search", **lost):
        model = ListDecodableMean(0.1, 4, baseline="zero", scale=None).fit(X)
    assert np.linalg.norm(model.means_ - 4 * (np.arange(60) < 4), axis=1).min() < 0.5
