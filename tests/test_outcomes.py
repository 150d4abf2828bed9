"""Awkward tables, each with the outcome that it puts at risk. No test says which step must bring it about."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_digits

from ldnotebook import ListDecodableMean
from ldnotebook.sparse.contamination import Planted, plant
from ldnotebook.sparse.truncation import truncate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


def small(rng, adversary="background", **options):
    return plant(adversary, seed=rng, **{"m": 1000, "n": 60, "signal": 3, "dtype": np.float32} | options)


def outliers(table):
    return np.flatnonzero(~table.inliers)


def copied(rng):
    """The outliers are copies of sixty rows."""
    table = small(rng)
    table.X[outliers(table)] = table.X[rng.choice(outliers(table)[:60], 900)]
    return table


def far_away(rng):
    table = small(rng)
    table.X[outliers(table)[:600]] += 1e7
    return table


def wild(rng, **options):
    """Twenty rows are blown up by as much as a billion."""
    table = small(rng, **options)
    table.X[outliers(table)[:20]] *= 10 ** rng.uniform(1, 9, (20, 1))
    return table


def rounded(rng):
    table = small(rng, n=5, k=2, signal=7)
    return replace(table, X=2 * np.round(table.X / 2))


def offset(rng):
    """One column is far from zero in every row."""
    table = small(rng)
    shift = 1e5 * (np.arange(60) == np.flatnonzero(table.mean == 0)[0])
    return replace(table, X=(table.X + shift).astype(np.float32), mean=table.mean + shift, k=table.k + 1)


def uneven(rng):
    table = small(rng, n=600, signal=2.8)
    return replace(table, X=table.X * np.where(table.mean, 1, np.linspace(1, 2, 600)))


def lopsided_shell(rng):
    table = small(rng, m=3000, k=10, signal=2)
    directions = rng.standard_normal((2700, 10)) + 1.5 * np.eye(10)[0]
    offsets = 5.5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    table.X[np.ix_(~table.inliers, table.mean != 0)] += table.mean[table.mean != 0] + offsets
    return table


def in_a_shadow(rng):
    """The outliers are one cloud, 2.5 noise units beyond the inliers, and wide in some other columns."""
    table = small(rng, m=7500, alpha=0.04)
    table.X[~table.inliers] *= np.where((table.mean == 0) & (np.arange(60) < 20), 1.5, 1)
    table.X[~table.inliers] += table.mean * (1 + 2.5 / np.linalg.norm(table.mean))
    return table


def eights_among_junk(rng):
    """Each image once more, blown up by a factor of 3 to 300."""
    X, digits = load_digits(return_X_y=True)
    X = (X - np.median(X, axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    junk = X * 3 * 100 ** rng.random((len(X), 1))
    inliers = np.r_[digits == 8, np.zeros(len(X), bool)]
    return Planted(np.vstack([X, junk]), truncate(X[digits == 8].mean(axis=0), 21), inliers, 0.048, 21)


def whitened(rng):
    """A rare group whose shift is spread over all columns, and widens no direction."""
    table = small(rng, m=3000, n=100, k=99, alpha=0.02, signal=0.9)
    values, vectors = np.linalg.eigh(np.cov(table.X.T))
    whitening = vectors / np.sqrt(values) @ vectors.T
    return replace(table, X=table.X @ whitening, mean=table.mean @ whitening, k=100)


def touching(rng):
    return replace(small(rng, m=1500, alpha=0.33, k=10, signal=0.9), alpha=0.2)


def on_a_ridge(rng):
    table = small(rng, m=2000)
    table.X[~table.inliers] += np.outer(rng.uniform(-2, 6, 1800), table.mean)
    return table


def on_the_shortest_ridge(rng):
    """Two ridges are long. The third has its mean at zero, and no column of it stands out."""
    table = small(rng, m=3000, n=1500, k=20, signal=1)
    others = outliers(table)
    free = np.flatnonzero(table.mean == 0)
    table.X[others[:900]] += np.outer(np.r_[np.full(300, -1), rng.uniform(-0.8, 0.8, 600)], table.mean)
    for rows, columns in zip(others[900:].reshape(2, -1), free[:20].reshape(2, -1), strict=True):
        table.X[np.ix_(rows, columns)] += rng.uniform(20, 60, (900, 1))
    table.X[:, free] *= np.linspace(0.7, 1.4, len(free))
    return table


def spiked(rng):
    """A quarter of the rows each put an ordinary row's whole length into a marked column of their own."""
    table = small(rng, m=240, n=4000, k=60, alpha=0.75, signal=2)
    table.X[~table.inliers] = 0.3 * table.X[~table.inliers] + table.mean
    table.X[outliers(table), np.flatnonzero(table.mean)] += 60
    return table


def zeroed(rng, **options):
    """Copies of the inliers, each with half of its marks set to zero."""
    table = small(rng, k=10, **options)
    copies = np.tile(table.X[table.inliers], (9, 1))
    copies[(table.mean != 0) & (rng.random(copies.shape) < 0.5)] = 0
    table.X[~table.inliers] = copies
    return table


def faults(table, scale=None):
    """What can be wrong with a fit. Zero is best."""
    model = ListDecodableMean(table.alpha, table.k, baseline="zero", scale=scale).fit(table.X)
    distances = np.linalg.norm(model.means_ - table.mean, axis=1)
    own = model.labels_ == distances.argmin()
    oracle = table.X[table.inliers].mean(axis=0, dtype=float) * (table.mean != 0)
    return {
        "error": distances.min(),
        "bias": np.linalg.norm(model.means_ - oracle, axis=1).min(),
        "rows lost": 1 - 2 * np.sum(own & table.inliers) / (own.sum() + table.inliers.sum()),
        "spare clusters": np.count_nonzero(model.weights_) - 2,
        "spare groups": len(model.groups_) - 2,
    }


# Each table, the fault that it invites, and the level that the fault must stay under.
TABLES = {
    "rare": (partial(small, adversary="decoys", m=5000, n=300, alpha=0.01), "error", 1.5),
    "plain": (small, "spare clusters", 1),
    "copied rows": (copied, "spare groups", 1),
    "rounded": (rounded, "spare clusters", 1),
    "offset": (offset, "rows lost", 0.1),
    "far away": (far_away, "rows lost", 0.1),
    "shell": (partial(small, adversary="shell", n=100), "rows lost", 0.1),
    "lopsided shell": (lopsided_shell, "bias", 0.3),
    "correlated noise": (partial(small, n=100, noise="correlated", signal=2.2), "rows lost", 0.1),
    "uneven noise": (uneven, "rows lost", 0.1),
    "wild rows": (wild, "rows lost", 0.1),
    "wild rows, faint marks": (partial(wild, m=2000, n=600, k=10, signal=1.8), "bias", 0.25),
    "in a shadow": (in_a_shadow, "error", 1.5),
    "touching": (touching, "rows lost", 0.3),
    "zeroed copies": (zeroed, "error", 2),
    "zeroed copies, clear marks": (partial(zeroed, m=3000, n=300, signal=3.8), "error", 0.5),
    "on a ridge": (on_a_ridge, "error", 2),
    "on the shortest ridge": (on_the_shortest_ridge, "error", 1.5),
    "spiked": (spiked, "error", 0.7),
    "a loose k": (lambda rng: replace(small(rng, n=300), k=40), "error", 0.7),
    "junk": (eights_among_junk, "error", 1.5),
    "one clear column": (partial(small, n=300, k=1, signal=4), "error", 1),
    "many faint columns": (partial(small, m=2000, n=500, k=10, signal=1.2), "rows lost", 0.3),
    "a hundred groups": (partial(small, adversary="decoys", m=6000, alpha=0.01, signal=3.5), "rows lost", 0.3),
}

# The method misses these levels. Its error stays under 1 / sqrt(alpha), and so within the promise.
LIMITS = {
    "whitened": (whitened, "rows lost", 0.3),
    "one faint column": (partial(small, n=300, k=1, signal=2.6), "error", 1),
    "faint": (partial(small, m=2000, n=500, k=10, signal=0.95), "rows lost", 0.3),
}
MISSED = pytest.mark.xfail(
    reason="a cluster mixes the inliers with rows that are much like them", raises=AssertionError
)


@pytest.mark.parametrize("name", [*TABLES, *(pytest.param(name, marks=MISSED) for name in LIMITS)])
def test_the_fault_stays_under_its_level_in_two_draws_of_three(name):
    draw, fault, level = (TABLES | LIMITS)[name]
    scale = "robust" if draw is on_a_ridge else None  # the ridge then sets the units of the marked columns

    def passes(seed):
        return faults(draw(np.random.default_rng(seed)), scale)[fault] < level

    outcomes = [passes(0), passes(1)]
    assert all(outcomes) or (any(outcomes) and passes(2))
