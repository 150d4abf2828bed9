"""scanpy itself reads what `annotate_anndata` writes."""

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

from ldnotebook import annotate_anndata

GENES = [f"g{j}" for j in range(60)]
KEY = {"key": "ldnotebook"}


@pytest.fixture
def cells():
    rates = np.full((500, 60), 10.0)
    rates[:80, :3] = rates[80:160, 3:6] = 200
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(rates), dtype=np.float32)
    return anndata.AnnData(counts.log1p(), var=pd.DataFrame(index=GENES), layers={"counts": counts})


def ranked(cells):
    return sc.get.rank_genes_groups_df(cells, cells.obs["ldnotebook"].iloc[0], **KEY).set_index("names")


def test_the_ranking_agrees_with_scanpys_own_after_a_file(cells, tmp_path):
    annotate_anndata(cells, 0.1, 3)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad")
    ours = ranked(cells)
    assert set(ours.index[:3]) == set(ours.index[ours.pvals_adj < 0.05]) == set(GENES[:3])
    assert ours.scores.is_monotonic_decreasing and cells.obs["ldnotebook_verdict"].iloc[0] == "group"
    own, background = cells.obs["ldnotebook"].iloc[[0, -1]]
    assert cells.uns["ldnotebook"]["references"][own] == "background"
    sc.tl.rank_genes_groups(cells, "ldnotebook", groups=[own], reference=background, method="t-test")
    theirs = sc.get.rank_genes_groups_df(cells, own).set_index("names").loc[ours.index]
    np.testing.assert_allclose(ours.logfoldchanges, theirs.logfoldchanges, atol=1e-4)
    np.testing.assert_allclose(ours.scores[3:], theirs.scores[3:], rtol=0.3)


@pytest.mark.parametrize("key", ["ldnotebook", "ldnotebook_group"])
def test_every_plot_draws_from_a_file_beside_unassigned_cells_and_after_a_second_fit(cells, key, tmp_path):
    cells.X = sparse.vstack([cells.X[:-1], np.full((1, 60), 9)], format="csr")
    cells.uns[f"dendrogram_{key}"] = {"of": "an earlier fit"}
    annotate_anndata(cells, 0.1, 3)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    cells, options = anndata.read_h5ad(tmp_path / "cells.h5ad"), {"key": key, "show": False}
    assert cells.obs["ldnotebook"].isna().any()
    for kind in ("", "_matrixplot", "_heatmap", "_tracksplot", "_stacked_violin", "_violin"):
        getattr(sc.pl, f"rank_genes_groups{kind}")(cells, n_genes=1, **options)
    axes = sc.pl.rank_genes_groups_dotplot(cells, n_genes=3, values_to_plot="logfoldchanges", **options)
    assert set(GENES[:6]) <= {label.get_text() for label in axes["mainplot_ax"].get_xticklabels()}
    plt.close("all")


def test_a_table_of_one_candidate_can_be_plotted(cells):
    cells = cells[200:].copy()
    annotate_anndata(cells, 0.3, 3)
    assert set(cells.obs["ldnotebook_group"]) == {"-1"} and len(cells.uns["ldnotebook_group"]["rows"]) == 0
    for key in ("ldnotebook", "ldnotebook_group"):
        sc.pl.rank_genes_groups(cells, key=key, n_genes=2, show=False)
        assert sc.pl.rank_genes_groups_dotplot(cells, key=key, n_genes=2, show=False)["mainplot_ax"].collections
    plt.close("all")


def test_a_group_that_is_most_of_the_cells_keeps_its_sign():
    rates = np.full((500, 60), 10.0)
    rates[:, :3] = np.where(np.arange(500) < 300, 200, 0.05)[:, None]
    cells = anndata.AnnData(np.log1p(np.random.default_rng(0).poisson(rates)), var=pd.DataFrame(index=GENES))
    annotate_anndata(cells)
    own, other = cells.varm["ldnotebook"][:3, cells.obs["ldnotebook"].iloc[[0, -1]].astype(int)].T
    assert (own - other).min() > 3 and ranked(cells).scores[GENES[:3]].min() > 10


def test_cells_without_counts_can_be_plotted(cells):
    cells.layers["counts"] = sparse.vstack([cells.layers["counts"][:-2], sparse.csr_matrix((2, 60))], format="csr")
    annotate_anndata(cells, 0.1, 6, layer="counts", scale="counts")
    assert set(cells.obs["ldnotebook_candidate"][-2:]) == {"-1"}
    sc.pl.rank_genes_groups_matrixplot(cells, n_genes=1, values_to_plot="scores", show=False, **KEY)
    plt.close("all")


def test_groups_are_in_obs_and_uns(cells):
    annotate_anndata(cells, 0.1, 3)
    labels, stored = cells.obs["ldnotebook_group"], cells.uns["ldnotebook_group"]
    assert np.flatnonzero(labels == labels.iloc[0]).tolist() == list(range(80)) and set(labels[160:]) == {"-1"}
    assert stored["rows"][int(labels.iloc[0])] == 80 and set(stored["names"][labels.iloc[0]][:3]) == set(GENES[:3])


def test_cells_and_controls_come_from_the_same_layer(cells):
    controls = cells[200:].copy()
    annotate_anndata(cells, 0.1, 6, layer="counts", scale="counts", baseline=controls)
    assert set(ranked(cells).index[:3]) == set(GENES[:3])
    sc.tl.filter_rank_genes_groups(cells, key_added="kept", max_out_group_fraction=2, **KEY)
    assert set(pd.Series(cells.uns["kept"]["names"][cells.obs["ldnotebook"].iloc[0]]).dropna()) == set(GENES[:3])
    counts = controls.layers.pop("counts").toarray()
    roots = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(cells.var["ldnotebook_baseline"], roots.mean(axis=0), rtol=1e-4)
    with pytest.raises(ValueError, match="baseline has no layer 'counts'"):
        annotate_anndata(cells, 0.1, 6, layer="counts", baseline=controls)


@pytest.mark.parametrize(("level", "fold"), [(30, 1), (5, np.nan), (-30, np.nan)])
def test_a_fold_change_is_given_only_where_the_scale_is_plain(level, fold):
    X = level * np.random.default_rng(0).normal(1, 0.05, (300, 60))
    X[:60, :3] *= 2
    cells = anndata.AnnData(X, var=pd.DataFrame(index=GENES))
    annotate_anndata(cells, 0.15, 3)
    assert ranked(cells).logfoldchanges["g0"] == pytest.approx(fold, abs=0.05, nan_ok=True)


@pytest.mark.parametrize("controls", [lambda cells: cells[200:].X, lambda cells: cells[200:, ::-1]])
def test_a_mask_chooses_the_genes(cells, controls):
    cells.var["wanted"] = np.arange(60) != 1
    annotate_anndata(cells, 0.1, 3, mask_var="wanted", baseline=controls(cells))
    assert set(ranked(cells).index[:2]) == {"g0", "g2"} and "g1" not in ranked(cells).index
    assert np.flatnonzero(cells.varm["ldnotebook"][:, int(cells.obs["ldnotebook"].iloc[0])]).tolist() == [0, 2]
    assert cells.var["ldnotebook_baseline"].isna().tolist() == (~cells.var["wanted"]).tolist()


def test_raw_has_genes_of_its_own(cells):
    cells.raw = cells.copy()
    cells = cells[:, ["g9", "g2", "g4"]].copy()
    annotate_anndata(cells, 0.1, 3, use_raw=True)
    assert set(ranked(cells).index[:3]) == set(GENES[:3])
    assert np.flatnonzero(cells.varm["ldnotebook"][:, int(cells.obs["ldnotebook"].iloc[0])]).tolist() == [1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use_raw": True}, "needs adata.raw"),
        ({"use_raw": True, "layer": "counts"}, "not both"),
        ({"mask_var": "highly_variable"}, "no column 'highly_variable'"),
        ({"batch": "run"}, "batch: the cells have no column 'run'"),
        ({"unit": pd.Series(range(500), map(str, range(499, -1, -1)))}, "another order"),
        ({"mask_var": np.arange(60)}, "True or False"),
        ({"mask_var": np.zeros(60, bool)}, "at least one"),
        ({"mask_var": pd.Series(True, GENES[::-1])}, "another order"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(cells, options, cause):
    with pytest.raises(ValueError, match=cause):
        annotate_anndata(cells, **options)
    assert not cells.uns and cells.obs.empty


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_gene_names_give_a_line_for_each_gene(cells):
    cells.var_names = [f"g{j // 3}" for j in range(60)]
    annotate_anndata(cells, 0.1, 3)
    assert sorted(ranked(cells).index) == sorted(cells.var_names)


def test_batches_and_units_come_from_obs(cells, tmp_path):
    cells.obs["run"] = pd.Categorical(np.tile(["a", "b"], 250))
    cells.obs["donor"] = np.arange(500) // 2
    factors = np.where((cells.obs["run"] == "b").to_numpy()[:, None] & (np.arange(60) >= 40), 6, 1)
    cells.layers["counts"] = sparse.csr_matrix(cells.layers["counts"].toarray() * factors)
    annotate_anndata(cells, layer="counts", scale="counts", batch="run", unit="donor")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    labels = cells.obs["ldnotebook_group"]
    assert np.flatnonzero(labels == labels.iloc[0]).tolist() == list(range(80)) and set(labels[160:]) == {"-1"}
    assert set(ranked(cells).index[:3]) == set(GENES[:3])
    assert cells.uns["ldnotebook"]["params"]["batch"] == "run"
