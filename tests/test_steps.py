"""Each step of the fast method has a table that is decoded with it, and lost when a stand-in does nothing."""

import math
from dataclasses import replace

import numpy as np
import pytest

from ldnotebook import ListDecodableMean
from ldnotebook.fast.profile import Profile
from ldnotebook.fast.tree import _fit_node
from ldnotebook.fast.view import View, spread_view
from ldnotebook.sparse.contamination import Planted, plant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def nothing(*arguments):
    return None


def first_view(Z, squares, R, least_spread):
    return spread_view(Profile(Z.copy()), least_spread)


def as_given(rows, rng):
    return rows, np.zeros(rows.Z.shape[1])


# Where in `ldnotebook` each step is called, and its stand-in.
STAND_INS = {
    "repeats": ("fast.method.thin", lambda ids, heavy: (np.arange(len(ids)), np.ones(len(ids), int))),
    "own centre": ("fast.tree.in_own_units", as_given),
    "grain": ("fast.grain.steps", lambda Z: np.zeros(Z.shape[1])),
    "prune": ("fast.rounds.prune", lambda Z, *arguments: np.ones(len(Z), bool)),
    "suspicion": ("fast.profile.Profile.suspicion", property(lambda self: self.spread)),
    "spread view": ("fast.rounds.spread_view", lambda profile, least: View.spanning(profile.rows.T[:, :0], least)),
    "cover": ("fast.rounds.cover", lambda points, size, rng: np.ones((1, len(points)))),
    "hollow": ("fast.mixture.Mixture.hollowed", lambda self, cloud, R: self),
    "merge": ("fast.merge.merge", lambda cloud, R, size: R),
    "best cut": ("fast.rounds.best_cut", nothing),
    "gap view": ("fast.rounds.gap_view", nothing),
    "kin": ("fast.rounds.kin_view", nothing),
    "regroup": ("fast.rounds.common_view", first_view),
    "rounds": ("fast.rounds._ROUNDS", 1),
    "deeper nodes": ("fast.tree._fit_node", lambda *arguments: (_fit_node(*arguments)[0], {})),
    "pieces": ("model.listing.pieces", lambda *arguments: []),
    "wide columns": ("fast.pieces.wide_view", spread_view),
    "marks": ("model.listing.clear_of_noise", lambda shift, *arguments: shift != 0),
}
