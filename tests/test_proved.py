"""The proved decoder meets its theorem, fails it without the filter, and certifies only what was proved."""

from functools import partial

import numpy as np
import pytest

from ldnotebook.pairs import proved
from ldnotebook.pairs.clique_bound import graph_energy
from ldnotebook.pairs.filter import difference_bound
from ldnotebook.pairs.proved import decode_proved, filter_by_weights, proved_error, proved_radius
from ldnotebook.sos.oracle import Certified, Undecided, Violation
from ldnotebook.sparse.contamination import ADVERSARIES, plant
from ldnotebook.sparse.moments import Direction, exact_moment
from ldnotebook.sparse.truncation import sparse_norm, truncate

pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
decode = partial(decode_proved, alpha=0.25, k=2)


def moment(rows, t):
    return exact_moment(rows - rows.mean(axis=0), 2, t).moment


def decoys(signal, t):
    planted = plant("decoys", m=200, n=10, k=2, alpha=0.25, signal=signal)
    return planted, moment(planted.X[planted.inliers], t)


def list_error(decoded, mean):
    return np.linalg.norm(truncate(decoded.centres, 2) - mean, axis=1).min()


@pytest.mark.parametrize("t", [2, 4])
def test_the_bound_holds_and_is_broken_without_the_filter(t, monkeypatch):
    planted, M = decoys(1e8, t)
    mean, claim = planted.X[planted.inliers].mean(axis=0), {"alpha": 0.25, "t": t, "moment_bound": M}
    bound = proved_error(200, sampling_error=sparse_norm(mean - planted.mean, 2), **claim)
    decoded = decode(planted.X, **claim)
    assert decoded.certified is True and len(decoded.centres) <= 8
    assert sparse_norm(decoded.centres - mean, 2).min() <= proved_radius(200, **claim)
    assert list_error(decoded, planted.mean) <= bound

    monkeypatch.setattr(proved, "plausible_pairs", lambda *args: np.ones((200, 200), dtype=bool))
    by_cuts_alone = decode(planted.X, **claim)
    assert by_cuts_alone.certified and list_error(by_cuts_alone, planted.mean) <= bound

    monkeypatch.setattr(proved, "cut", lambda weights, *args: weights)
    with pytest.warns(UserWarning, match="without a certificate"):
        unfiltered = decode(planted.X, **claim)
    assert not unfiltered.certified and list_error(unfiltered, planted.mean) > bound


@pytest.mark.parametrize("t", [2, 4])
@pytest.mark.parametrize("adversary", ADVERSARIES)
def test_the_graph_has_low_energy_and_half_of_the_inlier_pairs(adversary, t):
    planted = plant(adversary, m=60, n=5, k=2, alpha=0.25, signal=12)
    M = moment(planted.X[planted.inliers], t)
    graph, answer = filter_by_weights(planted.X, 2, t, M, lambda *args: None)
    assert isinstance(answer, Certified) and graph.diagonal().all()
    assert graph_energy(planted.X, graph, 2, t) <= answer.bound * M <= 8 * difference_bound(M, t)
    assert graph[np.ix_(planted.inliers, planted.inliers)].mean() >= 0.5


@pytest.mark.parametrize("t", [2, 4])
def test_the_cuts_keep_their_invariant_on_inliers_that_attain_the_bound(t, monkeypatch):
    x, cut, history = np.r_[np.resize([-1.0, 1.0], 20), np.linspace(-9, 9, 20)], proved.cut, []
    monkeypatch.setattr(proved, "cut", lambda *args: history.append(cut(*args)) or history[-1])
    filter_by_weights(x[:, None], 1, t, 1.0, lambda *args: None)
    i, j = np.nonzero(np.triu(proved.plausible_pairs(x[:, None], 4 * difference_bound(1, t), t)))
    lost = 1 - history[-1]
    assert 0 < lost[(i < 20) & (j < 20)].sum() <= 0.5**2 / 4 * lost.sum()


def test_a_poor_search_costs_the_certificate_and_not_the_truth(monkeypatch):
    planted, M = decoys(15, 2)
    monkeypatch.setattr(proved, "search_moment", lambda *args: Direction(0.0, np.eye(10)[0]))
    with pytest.warns(UserWarning, match="without a certificate"):
        assert not decode(planted.X, t=2, moment_bound=M).certified


@pytest.mark.parametrize("answer", [Violation(np.ones(1), 1e9, None), Undecided("gap", "a tie", 0, np.inf)])
def test_scores_from_the_relaxation_never_cut_and_never_certify(answer, monkeypatch):
    planted, M = decoys(15, 4)
    expected = decode(planted.X, t=4, moment_bound=M)
    monkeypatch.setattr(proved, "oracle", lambda *args: answer)
    with pytest.warns(UserWarning, match="without a certificate"):
        found = decode(planted.X, t=4, moment_bound=M)
    assert expected.certified and not found.certified and list_error(expected, planted.mean) < 1
    np.testing.assert_array_equal(found.members, expected.members)


@pytest.mark.parametrize(("unit", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e6)])
def test_one_answer_in_any_units_and_for_any_seed(unit, offset):
    planted, M = decoys(15, 2)
    found = decode(unit * planted.X + offset, t=2, moment_bound=M * unit**2, rng=1)
    np.testing.assert_array_equal(found.members, decode(planted.X, t=2, moment_bound=M).members)


def test_gross_errors_and_groups_without_spread_are_ordinary():
    Z = np.random.default_rng(0).standard_normal((40, 4)) * np.geomspace(1e3, 1e200, 40)[:, None]
    Z[:10] = 250, 0, 3, 0
    for bound in (0, 1):
        decoded = decode(Z, t=4, moment_bound=bound)
        assert decoded.certified
        np.testing.assert_array_equal(decoded.centres, Z[:1])


def test_a_bound_that_no_rows_meet_is_named():
    with pytest.warns(UserWarning, match="moment_bound is too small"):
        assert not decode(decoys(15, 2)[0].X, t=2, moment_bound=1e-3).certified


@pytest.mark.parametrize(
    ("Z", "change", "message"),
    [
        (np.ones((20, 3)), {"moment_bound": None}, "moment_bound must"),
        (np.ones((20, 3)), {"t": 3}, "even"),
        (np.ones((1001, 3)), {}, "limit is 1,000 rows"),
        (np.full((20, 3), 2**62 + 1), {}, "cannot hold exactly"),
    ],
)
def test_bad_input_is_named(Z, change, message):
    with pytest.raises(ValueError, match=message):
        decode(Z, **{"t": 2, "moment_bound": 1} | change)
