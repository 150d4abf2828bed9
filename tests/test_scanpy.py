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
    rates = np.full((500, 60), 2.0)
    rates[:80, :3] = rates[80:160, 3:6] = 40
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(rates), dtype=np.float32)
    return anndata.AnnData(counts.log1p(), var=pd.DataFrame(index=GENES), layers={"counts": counts})


def ranked(cells):
    return sc.get.rank_genes_groups_df(cells, cells.obs["ldnotebook"].iloc[0], **KEY).set_index("names")


def test_the_ranking_agrees_with_scanpys_own_after_a_file(cells, tmp_path):
    annotate_anndata(cells, 0.1, 3)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    ours = ranked(cells := anndata.read_h5ad(tmp_path / "cells.h5ad"))
    assert set(ours.index[:3]) == set(ours.index[ours.pvals_adj < 0.05]) == set(GENES[:3])
    assert ours.scores.is_monotonic_decreasing and cells.obs["ldnotebook_verdict"].iloc[0] == "group"
    cells.obs["own"] = pd.Categorical((cells.obs["ldnotebook"] == cells.obs["ldnotebook"].iloc[0]).astype(str))
    sc.tl.rank_genes_groups(cells, "own", method="t-test", pts=True)
    theirs, shared = sc.get.rank_genes_groups_df(cells, "True").set_index("names"), ["logfoldchanges", "pct_nz_group"]
    np.testing.assert_allclose(ours[shared], theirs.loc[ours.index, shared], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"values_to_plot": "logfoldchanges"}])
def test_the_dot_plot_shows_the_markers_beside_unassigned_cells_and_after_a_second_fit(cells, options):
    cells.X = sparse.vstack([cells.X[:-1], np.full((1, 60), 9)], format="csr")
    cells.uns["dendrogram_ldnotebook"] = {"of": "an earlier fit"}
    annotate_anndata(cells, 0.1, 3)
    assert cells.obs["ldnotebook"].isna().any()
    axes = sc.pl.rank_genes_groups_dotplot(cells, n_genes=3, show=False, **KEY, **options)
    assert set(GENES[:6]) <= {label.get_text() for label in axes["mainplot_ax"].get_xticklabels()}
    plt.close("all")


def test_raw_counts_come_from_a_layer(cells):
    annotate_anndata(cells, 0.1, 6, layer="counts", scale="counts")
    assert set(ranked(cells).index[:3]) == set(GENES[:3])
    assert ranked(cells).logfoldchanges["g0"] == pytest.approx(np.log2(20), abs=0.3)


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
        ({"mask_var": np.arange(60)}, "True or False"),
        ({"mask_var": np.zeros(60, bool)}, "at least one"),
        ({"mask_var": pd.Series(True, GENES[::-1])}, "another order"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(cells, options, cause):
    with pytest.raises(ValueError, match=cause):
        annotate_anndata(cells, **options)
    assert not cells.uns and cells.obs.empty
