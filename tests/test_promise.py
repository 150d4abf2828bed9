"""Whatever the other rows are, some candidate is close to the inliers' mean.

The method is random, and so are the tables. So a test asks for a rate or a median over several draws, and of every
draw only for the promise itself: an error under 1 / sqrt(alpha) noise units.
"""

import math
import tracemalloc

import numpy as np
import pytest
from attack import CLOSE, attack, besieged

from ldnotebook import ListDecodableMean
from ldnotebook.sparse.contamination import plant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


def error(model, mean):
    return np.linalg.norm(model.means_ - mean, axis=1).min()


def test_the_standing_attack_seldom_succeeds():
    """A method that is beaten by one table in 200 fails this about once in a hundred times."""
    results = [attack(seed) for seed in range(30)]
    beaten = [(distance, recipe) for distance, recipe in results if distance > CLOSE]
    assert len(beaten) <= 1, beaten
    assert np.median([distance for distance, _ in results]) < 0.45


def noise(rng, m, n):
    return rng.standard_normal((m, n), np.float32)


def marked(n, k, length):
    """A mean of that length, in the last `k` columns."""
    return np.r_[np.zeros(n - k), np.full(k, length / math.sqrt(k))]


# Each table has 150 inliers with noise of at most 1, and 1,350 other rows. It returns both, and the inliers' mean.


def round_cloud(rng, n=2):
    """No direction is wider than another, and there is no gap around the inliers."""
    mean = marked(n, 1, 4.5)
    return mean + noise(rng, 150, n), 3 * noise(rng, 1350, n), mean


def round_cloud_of_whole_numbers(rng):
    mean = np.array([0, 6, -8])
    return mean + np.round(noise(rng, 150, 3)), np.round(8 * noise(rng, 1350, 3)), mean


def marks_in_quiet_columns(rng):
    """A search among the widest columns alone finds nothing."""
    mean = marked(500, 20, 5.5)
    spreads = np.where(np.arange(500) < 300, 1, 0.5)
    return mean + spreads * noise(rng, 150, 500), spreads * noise(rng, 1350, 500), mean


def marks_beside_skewed_columns(rng):
    mean = marked(400, 20, 6.7)
    rows = np.hstack([rng.exponential(size=(1500, 270)) - 1, 0.7 * noise(rng, 1500, 130)])
    return mean + rows[:150], rows[150:], mean


def mirrored_and_evened_out(rng):
    """A mirror image cancels the inliers' skew, and the other rows are narrow where those two make the table wide."""
    mean = marked(400, 50, 14)
    rest = noise(rng, 1200, 400) * np.where(mean != 0, 0.2, 1.2)
    return mean + noise(rng, 150, 400), np.vstack([noise(rng, 150, 400) - mean, rest]), mean


def median_beside_the_mean(rng):
    """The outliers put each marked column's median 8 units from the inliers', with a spread that dwarfs that."""
    mean = marked(100, 10, 200 * math.sqrt(10))
    others = noise(rng, 1350, 100)
    others[:, -10:] = rng.permuted(np.tile(np.linspace(0, 468, 1350), (10, 1)), axis=1).T
    return mean + noise(rng, 150, 100), others, mean


def outliers_set_the_units(rng):
    """They are far wider than the inliers in the marked half of the columns, and far narrower in the other half."""
    mean = marked(120, 10, 10)
    return mean + noise(rng, 150, 120), noise(rng, 1350, 120) * np.repeat([0.01, 100], 60), mean


def balanced_by_a_twin(rng):
    """The inliers and their twin lie to either side of a cloud, which is a little wide in other columns."""
    mean = marked(100, 10, 9.5)
    step = marked(100, 10, 3)
    others = noise(rng, 1350, 100) * np.where(np.arange(100) < 15, 1.15, 1) + mean + step
    others[:150] += step
    return mean + noise(rng, 150, 100), others, mean


def cloud_along_the_mean(rng):
    mean = marked(200, 10, 9.5)
    return mean + noise(rng, 150, 200), noise(rng, 1350, 200) + np.outer(rng.standard_normal(1350), mean), mean


def blends_of_the_inliers(rng):
    """Each outlier mixes an inlier with entries of others, so every column's median has the inliers' sampling error."""
    mean = marked(300, 10, 12)
    inliers = mean + noise(rng, 150, 300)
    copies = np.tile(inliers, (9, 1))
    shares = rng.random((1350, 1))
    return inliers, shares * copies + (1 - shares) * rng.permuted(copies, axis=0), mean


def beside_near_repeats(rng):
    mean = marked(60, 4, 10)
    repeats = np.tile(mean + marked(60, 1, 5) + noise(rng, 27, 60), (50, 1))
    return mean + noise(rng, 150, 60), repeats + 0.01 * noise(rng, 1350, 60), mean


TABLES = {
    round_cloud: 1,
    round_cloud_of_whole_numbers: 1,
    marks_in_quiet_columns: 1,
    marks_beside_skewed_columns: 1,
    mirrored_and_evened_out: 1,
    median_beside_the_mean: 1,
    outliers_set_the_units: 1,
    balanced_by_a_twin: CLOSE,
    cloud_along_the_mean: 0.9,
    blends_of_the_inliers: 1,
    beside_near_repeats: 1,
}


@pytest.mark.parametrize(("draw", "usual"), TABLES.items(), ids=[draw.__name__ for draw in TABLES])
def test_hidden_inliers_are_found_with_the_automatic_baseline_and_scale(draw, usual):
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        inliers, others, mean = draw(rng)
        model = ListDecodableMean(0.1, np.count_nonzero(mean)).fit(rng.permutation(np.vstack([inliers, others])))
        assert len(model.means_) <= 20
        errors.append(error(model, mean))
    assert np.median(errors) < usual and max(errors) < math.sqrt(10), errors


@pytest.mark.parametrize("n", [2, 3])
def test_inliers_in_a_round_cloud_are_found_with_no_settings(n):
    errors = []
    for seed in range(5):
        inliers, others, mean = round_cloud(np.random.default_rng(seed), n)
        errors.append(error(ListDecodableMean().fit(np.vstack([inliers, others])), mean))
    assert np.median(errors) < 1.25 and max(errors) < math.sqrt(10), errors


@pytest.mark.parametrize(("n", "k", "shift"), [(10, 1, 5), (10, 1, 10), (60, 1, 6), (40, 1, 15), (80, 2, 10)])
def test_groups_that_make_every_column_equally_wide(n, k, shift):
    means = shift * np.eye(n // k).repeat(k, axis=1)
    X = means[np.arange(3000) % len(means)] + np.random.default_rng(n).standard_normal((3000, n))
    model = ListDecodableMean(0.9 / len(means), k).fit(X)
    assert max(error(model, mean) for mean in means) < 1


def test_a_rough_list_has_room_for_inliers_that_are_wider_than_the_rest():
    tables = [plant(m=800, n=40, k=3, alpha=0.2, signal=4, seed=seed) for seed in range(5)]
    assert np.median([error(ListDecodableMean(0.2, 3, refine=False).fit(p.X), p.mean) for p in tables]) < 1


def test_a_request_that_cannot_fit_is_refused_before_its_sample_is_held(monkeypatch):
    monkeypatch.setattr("ldnotebook.model.notices.free_memory", lambda: 10**8)
    X = np.broadcast_to(np.arange(100_000.0)[:, None], (100_000, 400))  # 320 MB once it is copied
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"search of 100,000 rows.*the limit here is 0\.10 GB"):
            ListDecodableMean(0.001, baseline="zero", scale=None).fit(X)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", [6042, 6378], ids=["far offsets in the marked columns", "a cell cut along a tie"])
def test_the_medians_do_not_become_the_baseline_of_sparse_inliers(seed):
    assert attack(seed)[0] < CLOSE


def test_outliers_that_form_cells_in_every_round_do_not_crowd_the_inliers_off_a_short_list():
    X, mean, alpha, k, _ = besieged(7037)  # copies of the inliers, with their marks mirrored
    lists = [ListDecodableMean(alpha, k, random_state=seed).fit(X).means_ for seed in range(5)]
    assert sum(np.linalg.norm(means - mean, axis=1).min() > CLOSE for means in lists) <= 1


def test_groups_that_differ_along_quiet_directions_are_not_merged():
    """The noise is correlated from column to column, so its wide directions fill the filter's view."""
    for seed in range(6):
        table = plant("decoys", m=2000, n=500, k=10, signal=1.8, noise="correlated", dtype=np.float32, seed=seed)
        model = ListDecodableMean(0.1, 10).fit(table.X)
        assert np.linalg.norm(model.means_ - table.mean, axis=1).min() < 1
        assert len(model.groups_) >= 5


@pytest.mark.parametrize("seed", range(3))
def test_a_few_typing_errors_do_not_make_zero_the_baseline(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(50, 5, (1000, 20))
    X[:100, :4] += 20
    mean = X[:100].mean(axis=0)
    X[rng.integers(1000, size=30), rng.integers(20, size=30)] *= 10
    assert np.linalg.norm(ListDecodableMean(0.1, 5).fit(X).means_ - mean, axis=1).min() < 5
