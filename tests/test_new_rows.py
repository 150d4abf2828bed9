"""New rows get a calibrated typicality and a reason, and no label if they are like none of the fitted ones."""

import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ldnotebook import ListDecodableMean, load_model
from ldnotebook.model.checking import fit_clusters
from ldnotebook.model.estimator import fit_of, with_fit
from ldnotebook.report.fitted import FittedRows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
M, N = 1500, 60


def given(rng, noise=None):
    X = (noise or rng.standard_normal)((M, N))
    X[::5, :3] += 9
    return X


def records(rng):
    X = given(rng) * np.geomspace(0.01, 100, N) + 50
    X[:, 10:14], X[:, 14:18] = rng.lognormal(3, 1, (M, 4)), rng.random((M, 4)) < 0.02
    return X


def counts(rng):
    rates = np.tile(np.r_[np.full(3, 0.1), np.geomspace(20, 0.05, N - 3)], (M, 1))
    rates[::5, :3] = 20
    return rng.poisson(rates * rng.lognormal(0, 0.5, (M, 1))).astype(float)


def embeddings(rng):
    X = given(rng) @ np.linalg.qr(np.random.default_rng(0).standard_normal((N, N)))[0]
    return X / np.linalg.norm(X, axis=1, keepdims=True)


# The table, its scale, and a step in its last column that no fitted row comes near.
KINDS = {
    "given": (given, None, 8),
    "records": (records, "robust", 1200),
    "counts": (counts, "counts", 60),
    "embeddings": (embeddings, "embeddings", 1.5),
}


def fit(X, **options):
    return ListDecodableMean(**{"alpha": 0.15, "k": 3, "scale": None} | options).fit(X)


def classifier_alone(model):
    return with_fit(ListDecodableMean(), replace(fit_of(model), typicality=None))


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    """A model, fresh rows, and some of those with a fault."""
    make, scale, step = KINDS[request.param]
    rng = np.random.default_rng(1)
    X = make(rng)
    model = fit(X, scale=scale)
    fresh = np.vstack([make(rng), make(rng)])
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    return model, fresh, fresh[:200] + step * (np.arange(N) == N - 1)


def test_fresh_rows_get_even_scores_and_keep_their_labels(case):
    model, fresh, _ = case
    scores = model.score_samples(fresh)
    np.testing.assert_allclose([np.mean(scores < share) for share in (0.1, 0.5, 0.9)], [0.1, 0.5, 0.9], atol=0.06)
    assert 0 <= scores.min() < scores.max() <= 1 and np.mean(scores < 0.01) < 0.025
    lost = model.predict(fresh) != classifier_alone(model).predict(fresh)
    far = (fresh[:, 10:14] > 15 * np.exp(3)).any(axis=1) & (model.scale == "robust")  # 15 times a lognormal's median
    assert np.mean(lost & ~far) < 0.003 and lost.mean() < 0.01


def test_a_fault_in_one_column_has_no_label_and_is_named(case):
    model, _, faulty = case
    lost = model.predict(faulty) < 0
    assert lost.mean() > 0.9 and np.median(model.score_samples(faulty)) < 0.003
    assert not model.predict_proba(faulty)[lost].any() and (model.predict(faulty, groups=True)[lost] == -1).all()
    why = model.explain(faulty, top=1)
    assert why.row.tolist() == list(range(200)) and (why.feature == N - 1).mean() > 0.95
    named = why[why.feature == N - 1]
    np.testing.assert_array_equal(named.value, faulty[named.row, -1])
    assert (named.deviations > 4).all() and (named.value > named.expected).all()


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, lambda X: da.from_array(X, (150, 25))])
def test_the_container_changes_no_answer(case, container):
    model, fresh, faulty = case
    rows = np.vstack([fresh[:200], faulty])
    rows[::7, 4] = 0  # an empty cell can be the surprise
    np.testing.assert_array_equal(model.predict(container(rows)), model.predict(rows))
    np.testing.assert_allclose(model.score_samples(container(rows)), model.score_samples(rows), rtol=1e-3)
    ours, theirs = (
        model.explain(X).query("abs(deviations) > 4.5").reset_index(drop=True) for X in (container(rows), rows)
    )
    pd.testing.assert_frame_equal(ours, theirs)


def test_typicality_is_saved(case, tmp_path):
    model, _, faulty = case
    model.save(tmp_path / "model.npz")
    for again in (load_model(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again.score_samples(faulty), model.score_samples(faulty))


def test_heavy_tails_stay_in_their_group():
    rng = np.random.default_rng(2)
    X, fresh = (given(rng, lambda shape: rng.standard_t(3, shape)) for _ in range(2))
    model = fit(X)
    assert np.abs(fresh[:, 3:]).max(axis=1).mean() > 6
    assert np.mean(model.predict(fresh) != classifier_alone(model).predict(fresh)) < 0.004


def test_a_strange_fitted_row_has_no_label_even_outside_the_sample():
    X = np.random.default_rng(3).standard_normal((20_000, 200))
    X[::4, :3] += 9
    strange = np.arange(1, 20_000, 2500)
    X[strange, 100 + np.arange(8)] = 9
    model = fit(X, alpha=0.25)
    outside = strange[model.held_out_[strange]]
    assert (
        len(outside)
        and (model.labels_[outside] == -1).all()
        and np.mean(classifier_alone(model).predict(X[outside]) >= 0) > 0.5
    )
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_the_results_of_a_long_table_hold_its_own_labels():
    X = np.random.default_rng(3).standard_normal((10_000, 200))
    X[::4, :3] += 9
    strange = np.arange(1, 10_000, 200)
    X[strange, 100 + np.arange(50)] = 12
    model = fit(X, alpha=0.25)
    assert model.held_out_.mean() > 0.5 and (model.labels_[strange] == -1).all()
    np.testing.assert_array_equal(FittedRows(model, X).placed["candidate"], model.labels_)


def test_a_constant_that_moves_is_news_and_one_glitch_blinds_nothing():
    rng = np.random.default_rng(4)
    X, fresh = given(rng), given(rng)[:100]
    X[:, -1] = fresh[:, -1] = 7.1
    X[1, -2] = 60
    model = fit(X, scale="robust")
    for column, step in ((-1, 0.5), (-2, 8)):
        assert np.mean(model.predict(fresh + step * np.eye(N)[column]) < 0) > 0.9


def test_indicators_that_alternate_and_sum_to_one_surprise_nobody():
    X = np.c_[given(np.random.default_rng(8))[:, :12], np.eye(2)[np.arange(M) % 2]]
    model = fit(X)
    assert model.explain(X).deviations.abs().max() < 5.5


def alarms_for_two_subjects(seed):
    """The shares of alarms among texts on the fitted subject, and on another."""
    rng = np.random.default_rng(seed)
    topics, widths = rng.normal(0, 0.5, (12, 150)), np.geomspace(0.1, 1, 12)

    def texts(m, subject):
        topic = rng.integers(12, size=m)
        X = subject + topics[topic] + rng.normal(0, 1, (m, 150)) * widths[topic, None] * rng.uniform(0.3, 1.7, (m, 1))
        return X / np.linalg.norm(X, axis=1, keepdims=True)

    ours, other = rng.standard_normal((2, 150))
    model = fit(texts(900, ours), alpha=0.04, scale="embeddings")
    return [np.mean(model.score_samples(texts(500, subject)) < 0.02) for subject in (ours, other)]


def test_embeddings_of_another_subject_are_untypical():
    ours, other = np.median([alarms_for_two_subjects(seed) for seed in range(10, 15)], axis=0)
    assert ours < 0.05 and other > 0.9


def test_shallow_counts_are_not_strange():
    rng = np.random.default_rng(5)
    model, fresh = fit(counts(rng), scale="counts"), counts(rng)
    scores, depth = model.score_samples(fresh), fresh.sum(axis=1)
    assert np.median(scores[depth < np.quantile(depth, 0.1)]) > 0.3
    empty = np.zeros((1, N))
    assert model.score_samples(empty) < 1e-6 and model.explain(empty).empty


def test_one_count_of_a_rare_gene_is_no_surprise():
    rng = np.random.default_rng(11)
    X, fresh = (rng.poisson(np.r_[np.full(50, 10), np.full(300, 0.002)], (600, 350)) for _ in range(2))
    why = fit(X, scale="counts").explain(fresh, top=350).query("feature >= 50 and value == 1")
    assert len(why) > 100 and why.deviations.between(1.5, 2.5).all()


def test_wide_sparse_rows_take_memory_in_proportion():
    m, n, rng = 3000, 50_000, np.random.default_rng(6)
    X = sparse.csr_array(
        (rng.poisson(1, 20 * m) + 1.0, (np.arange(20 * m) // 20, rng.integers(n, size=20 * m))), (m, n)
    )
    model = fit(X, alpha=0.3, scale="counts")
    tracemalloc.start()
    model.score_samples(X), model.explain(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * m * n / 20


def test_empty_columns_cost_little_and_change_no_score():
    rng, n = np.random.default_rng(9), 100_000
    X = sparse.hstack([given(rng)[:, :2], sparse.random_array((M, n - 2), density=1e-5, rng=rng)], "csr")
    model = fit(X, baseline=np.full(n, 0.01))
    new = X[:20] + sparse.csr_array(([50.0], ([3], [n - 1])), (20, n))
    scores, why = model.score_samples(new), model.explain(new, top=1).set_index("row")
    tracemalloc.start()
    model.score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * M * n / 20
    np.testing.assert_allclose(scores, model.score_samples(new.toarray()), rtol=1e-3)
    assert scores.argmin() == 3 and why.loc[3, ["feature", "value"]].tolist() == [n - 1, 50]


def test_many_clusters_in_many_columns_keep_their_marks_in_a_small_file(tmp_path):
    rng = np.random.default_rng(7)
    labels = np.arange(1200) // 12
    X, fresh = rng.standard_normal((2, 1200, 4000), np.float32)
    X[np.arange(1200), labels] += 20
    fresh[np.arange(1200), labels] += 20
    fit_clusters(ListDecodableMean(), X, labels)[0].save(tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < 4.5e6  # every cluster's means and units would take 6.4 MB
    assert load_model(tmp_path / "model.npz").explain(fresh, top=1).deviations.abs().median() < 5


def test_a_model_of_format_1_says_what_it_lacks():
    model = load_model(Path(__file__).parent / "data" / "deep-format-1.npz")
    for method in (model.score_samples, model.explain):
        with pytest.raises(ValueError, match="fit it again"):
            method(model.means_)


def customers(rng, m):
    """Long-tailed spending, a few flags and an income. Two in five spend little."""
    wealth = rng.normal(np.where(rng.random(m) < 0.4, -1.2, 0.8), 0.5)
    shop = pd.DataFrame(np.round(rng.lognormal(3 + wealth[:, None], 0.6, (m, 6)))).add_prefix("spend")
    shop[["mail", "card", "app"]] = 1 * (rng.random((m, 3)) < 0.07)
    return shop.assign(income=np.round(rng.normal(52_000 + 15_000 * wealth, 9000)), fee=11)


@pytest.mark.parametrize(("m", "broken"), [(300, 1), (300, 4), (1000, 10), (2000, 20)])
def test_broken_rows_of_the_fitted_table_are_odd(m, broken):
    shop = customers(np.random.default_rng(m + broken), m)
    shop.iloc[:broken, :6] = 1
    shop.loc[: broken - 1, "income"] = np.r_[666_666, np.full(broken - 1, 160_000)]
    model = ListDecodableMean().fit(shop)
    scores = model.score_samples(shop)
    assert scores[0] < 0.01 and (broken > 10 or scores[:broken].max() < 0.05)  # more that are alike may be a group
    why = model.explain(shop, top=12)
    assert why.feature[0] == "income" and why.deviations[0] > 8
    assert why.expected.between(shop.min()[why.feature].to_numpy(), shop.max()[why.feature].to_numpy()).all()


@pytest.mark.parametrize("shape", [(60, 10), (100, 50), (300, 1000), (1000, 5)])
def test_a_far_cell_makes_a_fitted_row_one_of_the_oddest(shape):
    m, n = shape
    for seed in range(20, 26):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal(shape)
        X[: m // 4, :3] += 7
        rows = rng.choice(m, 3, replace=False)
        X[rows, rng.integers(3, n, 3)] += [12, -30, 1000]
        assert ListDecodableMean().fit(X).score_samples(X)[rows].max() <= max(0.01, 3 / m)


@pytest.mark.parametrize(("m", "n"), [(100, 20), (240, 60), (400, 120), (240, 200)])
def test_few_new_rows_have_a_column_four_deviations_off(m, n):
    shares = []
    for seed in range(20, 24):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((m + 1000, n)) + 0.7 * rng.standard_normal((m + 1000, n // 10)).repeat(10, axis=1)
        sizes = ListDecodableMean().fit(X[:m]).explain(X[m:], top=1).deviations.abs()
        shares.append(np.mean(sizes > 4))
        assert sizes.median() > 1.7  # nor are they shrunk until nothing shows
    assert np.mean(shares) < 0.03


def test_long_tails_are_not_told_as_surprises():
    rng = np.random.default_rng(12)
    model = ListDecodableMean().fit(customers(rng, 2000))
    assert np.mean(model.explain(customers(rng, 2000), top=1).deviations.abs() > 4) < 0.03


@pytest.mark.parametrize(("m", "n", "kinds"), [(1500, 300, 8), (900, 1000, 5), (800, 500, 4)])
def test_a_new_kind_of_cell_gets_no_old_group(m, n, kinds):
    """It can fail in a table with a group that has hardly any marks, since no cell can lack those."""
    grouped = []
    for seed in range(20, 24):
        rng = np.random.default_rng(seed)
        rates = rng.lognormal(-1.5, 1.2, n) * np.where(rng.random((kinds, n)) < 0.05, 5, 1)
        old = rates[rng.integers(1, kinds, (2, m))]
        X, fresh = rng.poisson(old * rng.lognormal(0, 0.4, (2, m, 1)))
        new = rng.poisson(rates[0] * rng.lognormal(0, 0.4, (300, 1)))
        model = ListDecodableMean().fit(X)
        assert np.mean(model.predict(fresh) < 0) < 0.03 and np.mean(model.predict(fresh, groups=True) >= 0) > 0.6
        grouped.append(np.mean(model.predict(new, groups=True) >= 0))
    assert np.sort(grouped)[-2] < 0.5


@pytest.mark.parametrize(("subjects", "times", "n"), [(130, 3, 40), (60, 5, 40), (72, 15, 77), (150, 2, 200)])
def test_named_replicates_raise_no_alarms(subjects, times, n):
    alarms = []
    for seed in range(20, 24):
        rng = np.random.default_rng(seed)
        subject = rng.permutation(subjects * times) // times
        X = rng.standard_normal((subjects, n))[subject] + 0.3 * rng.standard_normal((len(subject), n))
        new = np.hypot(1, 0.3) * rng.standard_normal((500, n))
        model = ListDecodableMean().fit(X, unit=subject)
        alarms.append(np.mean(model.score_samples(new) < 0.05))
        assert np.median(model.score_samples(new + 12 * np.eye(n)[0])) < 0.01
    assert 0.01 < np.mean(alarms) < 0.12


@pytest.mark.parametrize("kind", ["given", "counts"])
def test_surprises_are_told_in_the_rows_own_batch(kind):
    make, scale, step = KINDS[kind]
    X = make(np.random.default_rng(13))
    batch = np.arange(M) >= 1000
    X[batch, 10:30] = 3 * X[batch, 10:30] if kind == "counts" else X[batch, 10:30] + 40
    model = ListDecodableMean(0.15, 3, scale=scale).fit(X, batch=batch)
    rows = X[[1, 1001]] + 10 * step * np.eye(N)[10]
    why = model.explain(rows, top=1, batch=[False, True])
    assert why.feature.tolist() == [10, 10] and why.value.tolist() == rows[:, 10].tolist()
    usual = model.explain(X, top=N).query("feature == 10").groupby(batch).expected.mean()
    np.testing.assert_allclose(usual, [X[~batch, 10].mean(), X[batch, 10].mean()], rtol=0.15, atol=0.2)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_one_wild_cell_does_not_make_other_columns_look_odd(container):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((800, 8))
    rows[:80, :3] += 6
    model = ListDecodableMean().fit(rows[:600])
    for column, wild in (5, 1e4), (5, -1e4), (0, 1e4):
        new = rows[600:].copy()
        new[:, column] = wild
        blamed = model.explain(container(new)).query(f"feature != {column} and abs(deviations) > 4.5")
        assert blamed["row"].nunique() <= 2
