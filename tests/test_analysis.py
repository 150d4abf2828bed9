"""What an analyst does with a fitted model: check it, plot it, and pass it to other tools."""

import io
import pickle
import subprocess
import sys
import tracemalloc
from html.parser import HTMLParser

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

from ldnotebook import ListDecodableMean, annotate_anndata, parameter_path, stability
from ldnotebook.model.estimator import fit_of
from ldnotebook.model.fitting import fit_table
from ldnotebook.plots import plot_candidates, plot_members, plot_path
from ldnotebook.sparse.contamination import NOISES, plant

HOSTILE = ["<script>alert(1)</script>", r"$\frac$", "_=1+1"]
PROBLEM = plant("background", m=300, n=12, k=3, alpha=0.25)
X, TRUE = PROBLEM.X, np.flatnonzero(PROBLEM.mean).tolist()
NAMES = [HOSTILE[TRUE.index(c)] if c in TRUE else f"x{c}" for c in range(12)]
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.fixture(scope="module")
def model():
    return ListDecodableMean(0.2, 3).fit(X)


@pytest.fixture
def fits(monkeypatch):
    """The result and the table of every refit from here on."""
    seen = []

    def spy(table, *arguments):
        fit = fit_table(table, *arguments)
        seen.append((fit, table.X))
        return fit

    monkeypatch.setattr("ldnotebook.model.stability.fit_table", spy)
    return seen


def stable(model, X, **options):
    table = stability(model, X, **{"n_splits": 1} | options)
    return set(table.feature[table.stable])


def axes():
    return Figure(figsize=(8, 5), layout="constrained").subplots()


def drawn_text(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)  # mathematics that does not parse raises here
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("adversary", ["decoys", "line", "wide"])
def test_five_trusted_rows_select_a_good_candidate(adversary):
    problem = plant(adversary, m=400, n=30, k=3, alpha=0.2)
    model = ListDecodableMean(0.2, 3).fit(problem.X)
    errors = np.linalg.norm(model.means_ - problem.mean, axis=1)
    assert all(errors[model.select(rows)] <= 1.5 * errors.min() for rows in np.split(problem.X[problem.inliers], 16))


@pytest.mark.filterwarnings("ignore:Truncation")
@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_not_stable(noise):
    rows = NOISES[noise](np.random.default_rng(0), (200, 40))
    model = ListDecodableMean(0.3, 3, refine=False).fit(rows)
    assert model.means_.any() and not stable(model, rows, n_splits=2)


@pytest.mark.parametrize("refine", [True, False])
def test_true_columns_are_stable_and_fillers_are_not(refine):
    model = ListDecodableMean(0.25, 9, refine=refine).fit(X)
    table = stability(model, X, n_splits=2)
    assert set(table.feature[table.stable & (table.candidate == model.select(X[PROBLEM.inliers]))]) == set(TRUE)


@pytest.mark.parametrize("baseline", ["zero", "median"])
def test_a_column_that_alone_marks_its_group_is_held_out_at_full_size(baseline):
    lone = plant("background", m=1000, n=10, k=1, alpha=0.1, signal=15)
    model = ListDecodableMean(0.1, 1, baseline=baseline).fit(lone.X)
    (row,) = stability(model, lone.X, n_splits=1).query("stable").itertuples()
    assert abs(row.held_out - (lone.mean - model.baseline_)[row.feature]) < 3 * row.standard_error < 0.6


def test_stability_follows_the_summary_and_its_seed(model):
    table = stability(model, X, n_splits=1, feature_names=NAMES)
    pd.testing.assert_frame_equal(table.iloc[:, :3], model.summary(NAMES)[["candidate", "feature", "shift"]])
    pd.testing.assert_frame_equal(table, stability(model, X, n_splits=1, feature_names=NAMES))
    assert not table.held_out.equals(stability(model, X, n_splits=1, random_state=1).held_out)


@pytest.mark.parametrize(
    "container", [sparse.csc_matrix, sparse.coo_array, np.float32, np.ndarray.tolist, da.from_array]
)
def test_stability_takes_every_container(model, container):
    assert stable(model, container(X)) == set(TRUE)


def test_stability_answers_in_the_tables_units(fits):
    table = FRAME * 50 + 1000
    control = table[~PROBLEM.inliers].iloc[:, ::-1]
    model = ListDecodableMean(0.2, 3, baseline=control, scale="robust").fit(table)
    found = stability(model, table, n_splits=1).query("stable").set_index("feature").loc[HOSTILE]
    assert (abs(found.held_out - 50 * PROBLEM.mean[TRUE]) < 3 * found.standard_error).all()
    assert found.standard_error.between(0.5 * 50 / np.sqrt(37), 2 * 50 / np.sqrt(37)).all()  # 37 inliers in a half
    assert fits and all(
        (own.units.baseline == model.baseline_).all() and (own.units.scale == model.scale_).all() for own, _ in fits
    )


def of_kind(scale, rng):
    """A table whose first 150 rows are up in three columns."""
    marks = np.outer(np.arange(600) < 150, np.arange(60) < 3)
    if scale == "counts":
        return rng.poisson(np.where(marks, 30, 2) * rng.lognormal(0, 0.3, (600, 1)))
    rows = rng.standard_normal((600, 60)) + 7 * marks
    if scale == "embeddings":
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return rows * np.geomspace(0.01, 100, 60) + 50 if scale == "robust" else rows


@pytest.mark.parametrize("scale", [None, "robust", "counts", "embeddings"])
@pytest.mark.parametrize("batches", [False, True])
def test_a_refit_prepares_the_rows_as_the_fit_did(scale, batches, fits):
    rng = np.random.default_rng(0)
    rows = of_kind(scale, rng)
    batch = np.arange(600) % 2 if batches else None
    if batches:
        rows[1::2, 10:20] = 3 * rows[1::2, 10:20] if scale == "counts" else rows[1::2, 10:20] + 8 * rows.std(0)[10:20]
    model = ListDecodableMean(0.2, 3, scale=scale).fit(rows, batch=batch)
    assert stable(model, rows, candidates=[model.labels_[0]]) == {0, 1, 2}
    assert parameter_path(model, rows, [0.2, 0.1], [3]).settled[0]
    assert len(fits) == 4 and {fit.classifier.kind for fit, _ in fits} == {fit_of(model).classifier.kind}


def test_a_units_rows_stay_in_one_half(fits):
    rows = np.repeat(X, 3, axis=0) + 0.2 * np.random.default_rng(0).standard_normal((900, 12))
    found = stability(ListDecodableMean(0.2, 3).fit(rows, unit=np.arange(900) // 3), rows, n_splits=1).query("stable")
    assert set(found.feature) == set(TRUE) and (found.standard_error > 0.7 / np.sqrt(37)).all()  # 37 inliers in a half
    assert len(fits) == 2 and all((np.bincount(fit.row_units) == 3).all() for fit, _ in fits)


def test_standard_errors_include_that_of_few_control_rows():
    control = X[~PROBLEM.inliers][:9]
    estimated, known = (
        stability(ListDecodableMean(0.2, 3, baseline=baseline).fit(X), X, n_splits=1).query("abs(shift) > 3")
        for baseline in (control, control.mean(axis=0))
    )
    added = np.square(estimated.standard_error).mean() - np.square(known.standard_error).mean()
    assert 0.5 / 9 < added < 2 / 9  # the variance of a mean of nine rows


def test_refits_are_bounded_and_sparse(fits):
    tall = sparse.csr_array(plant("background", m=50_000, n=6, k=2, alpha=0.5).X)
    model = ListDecodableMean(0.4, 2).fit(tall)
    assert len(stable(model, tall)) == 2
    parameter_path(model, tall, [0.4], [2])
    assert len(fits) == 3 and all(sparse.issparse(rows) and rows.shape[0] < 5000 for _, rows in fits)


def test_member_plots_keep_sparse_data_sparse():
    wide = sparse.hstack([X, sparse.csr_array((300, 20_000))], format="csr")
    model, ax = ListDecodableMean(0.2, 3).fit(wide), axes()
    tracemalloc.start()
    plot_members(model, wide, 1, ax=ax)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 20_000 * 8 / 4


@pytest.mark.filterwarnings("ignore:A group of")
@pytest.mark.parametrize("rows", [X[:1], X[:2], X[:3], np.zeros((20, 3))])
def test_tiny_and_blank_tables(rows):
    model = ListDecodableMean(1, 12).fit(rows)
    assert not stable(model, rows)
    drawn_text(plot_candidates(model, ax=axes()))
    assert plot_members(model, rows, 0, ax=axes()).patches[1].get_data().values.sum() == np.sum(model.labels_ == 0)
    assert len(plot_path(parameter_path(model, rows, ks=[1]), ax=axes()).images) == 1


def test_stability_of_the_papers_algorithm():
    problem = plant("background", m=80, n=5, k=2, alpha=0.4, signal=8)
    model = ListDecodableMean(0.4, 2, method="sos", sigma=1).fit(problem.X)
    assert stable(model, problem.X) == set(np.flatnonzero(problem.mean))


def test_default_path_settles_once_k_suffices():
    unfitted = ListDecodableMean(0.4, 2)
    path = parameter_path(unfitted, FRAME)
    assert not hasattr(unfitted, "means_")
    assert (sorted(set(path.alpha)), sorted(set(path.k))) == ([0.1, 0.2, 0.4, 0.8, 1], [1, 2, 4, 8])
    assert not path.query("k < 3").settled.any() and path.query("alpha == 0.2 and k > 3").settled.all()


def test_path_at_the_models_setting_is_the_model():
    model = ListDecodableMean(0.2, 6, baseline="median", scale="robust").fit(X + 7)
    (row,) = parameter_path(model, X + 7, [0.2], [6]).itertuples()
    assert row.n_candidates == len(model.means_)
    assert row.n_marked == (model.means_ != model.baseline_).sum(axis=1).max()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: stability(model, X, n_splits=0), "n_splits"),
        (lambda model: stability(model, X, max_rows=1), "max_rows"),
        (lambda model: stability(model, X[:, :5]), "5 features"),
        (lambda model: stability(model, X, feature_names=["a"]), "feature_names"),
        (lambda model: parameter_path(model, X, alphas=[0]), "alphas"),
        (lambda model: parameter_path(model, X, ks=[]), "ks"),
        (lambda model: plot_members(model, X, 99), "candidate"),
        (lambda model: plot_candidates(model, max_features=0), "max_features"),
        (lambda model: plot_path(model.summary()), "parameter_path"),
        (lambda model: annotate_anndata(FRAME), "AnnData"),
        (lambda model: annotate_anndata(anndata.AnnData(X), layer="counts"), "no layer 'counts'"),
    ],
)
def test_bad_input_names_its_cause(model, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(model)


def test_automatic_settings_are_kept_for_every_refit():
    problem = plant("background", m=600, n=20, k=3, alpha=0.2, signal=6)
    table = problem.X * np.geomspace(0.01, 100, 20) + 500
    model = ListDecodableMean().fit(table).set_params(alpha=0.9, k=1)  # the fit's settings count, not these
    found = stability(model, table, n_splits=1, candidates=[model.select(table[problem.inliers])])
    assert set(found.feature[found.stable]) == set(np.flatnonzero(problem.mean))
    path = parameter_path(ListDecodableMean(), table, ks=[5])
    assert model.alpha_ in path.alpha.to_numpy() and path.settled.any()


def test_an_unfitted_model_is_refused():
    for call in (plot_candidates, lambda model: stability(model, X), lambda model: plot_members(model, X, 0)):
        with pytest.raises(NotFittedError):
            call(ListDecodableMean())


def test_names_are_plotted_as_text(model):
    ax = axes()
    assert plot_candidates(model, feature_names=NAMES, ax=ax) is ax
    assert set(HOSTILE) <= set(drawn_text(ax))
    ax = plot_members(model, X, model.select(X[PROBLEM.inliers]), feature_names=NAMES, ax=axes())
    drawn_text(ax)
    assert r"$\frac$" in ax.get_title()


def test_long_names_stay_short_and_distinct(model):
    labels = drawn_text(
        plot_candidates(model, feature_names=[f"{'a' * 99}{c}{'z' * 99}" for c in range(12)], ax=axes())
    )
    assert len(set(labels)) == len(labels) >= 3 and max(map(len, labels)) < 50


@pytest.mark.parametrize("scale", [None, "robust"])
def test_anndata_holds_the_fit_and_survives_a_file(tmp_path, scale):
    cells = anndata.AnnData(np.zeros(X.shape), layers={"log": sparse.csr_matrix(X)}, var=pd.DataFrame(index=NAMES))
    options = {"baseline": FRAME[~PROBLEM.inliers].mean()[::-1], "scale": scale}
    done = annotate_anndata(cells, 0.2, 3, layer="log", key_added="rare", copy=True, **options)
    assert not cells.uns and cells.obs.empty and cells.var.empty and not cells.varm
    done.write_h5ad(tmp_path / "cells.h5ad")
    back, model = anndata.read_h5ad(tmp_path / "cells.h5ad"), ListDecodableMean(0.2, 3, **options).fit(FRAME)
    np.testing.assert_array_equal(back.obs["rare"].cat.codes, model.labels_)
    np.testing.assert_allclose(back.varm["rare"].T + back.var["rare_baseline"].to_numpy(), model.means_, atol=1e-6)
    assert set(HOSTILE) <= set(back.uns["rare"]["markers"].feature) and back.uns["rare"]["params"]["layer"] == "log"


def test_anndata_in_place_with_nothing_marked(tmp_path):
    cells = anndata.AnnData(np.ones((50, 4)))
    assert annotate_anndata(cells, random_state=np.random.default_rng(0)) is None
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert anndata.read_h5ad(tmp_path / "cells.h5ad").uns["ldnotebook"]["markers"].empty
    with pytest.raises(ValueError, match="to_memory"):
        annotate_anndata(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"))


def test_pipeline_clone_pickle_and_set_output():
    pipeline = make_pipeline(RobustScaler(), ListDecodableMean(0.2, 3), LogisticRegression())
    pipeline.set_output(transform="pandas").fit(FRAME, PROBLEM.inliers)
    assert pipeline.score(FRAME, PROBLEM.inliers) > 0.95
    distances = pipeline[:2].transform(FRAME[5:])
    assert list(distances.columns) == list(pipeline[:2].get_feature_names_out()) and distances.index[0] == 5
    for twin in (pickle.loads(pickle.dumps(pipeline)), clone(pipeline).fit(FRAME, PROBLEM.inliers)):
        pd.testing.assert_frame_equal(twin[:2].transform(FRAME[5:]), distances)
    assert set(HOSTILE) <= stable(pipeline[1], pipeline[0].transform(FRAME))


def test_the_jupyter_summary_shows_names_as_text():
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(ListDecodableMean(0.2, 3).fit(FRAME)._repr_mimebundle_()["text/html"])
    assert "script" not in tags and set(HOSTILE) <= set(texts)


def test_importing_loads_neither_matplotlib_nor_anndata():
    code = "import sys, ldnotebook, ldnotebook.plots; assert not {'matplotlib', 'anndata'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
