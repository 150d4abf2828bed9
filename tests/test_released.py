"""What release 0.1.0 exported and stored still works. The files in `data` were written by that release."""

import inspect
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ldnotebook import load_model, save_results, stability

DATA = Path(__file__).parent / "data"
ANSWERS = np.load(DATA / "answers-0.1.0.npz")
X = pd.DataFrame(ANSWERS["X"]).add_prefix("x")


def fault(line):
    """A line holds a name and its parameters: `?` ends an optional one, and those after `*` are keywords."""
    name, *parameters = line.split()
    try:
        thing = pkgutil.resolve_name(name)
        if parameters:
            signature, names = inspect.signature(thing), [p.rstrip("?") for p in parameters]
            positional = names[: names.index("*")] if "*" in names else names
            assert list(signature.parameters)[: len(positional)] == positional
            signature.bind(*positional, **dict.fromkeys(names[len(positional) + 1 :]))
            signature.bind(**{p: None for p in parameters if p[-1] not in "?*"})
    except (ImportError, AttributeError, TypeError, AssertionError) as error:
        return f"{name}: {error}"


def test_every_released_name_takes_its_released_arguments():
    lines = (DATA / "names-0.1.0.txt").read_text().splitlines()
    assert len(lines) > 200 and list(filter(None, map(fault, lines))) == []


@pytest.mark.parametrize("line", ["ldnotebook:gone", "ldnotebook:stability X model", "ldnotebook:stability model X?"])
def test_a_broken_promise_is_noticed(line):
    assert fault(line)


@pytest.fixture
def old():
    return pickle.loads((DATA / "model-0.1.0.pickle").read_bytes())


def test_a_released_pickle_gives_its_answers_and_can_be_saved(old, tmp_path):
    old.save(tmp_path / "model.npz")
    for model in (old, pickle.loads(pickle.dumps(old)), load_model(tmp_path / "model.npz")):
        np.testing.assert_allclose(model.means_, ANSWERS["means"])
        np.testing.assert_array_equal(model.predict(X), ANSWERS["labels"])
        np.testing.assert_allclose(model.transform(X[:5]), ANSWERS["distances"])
        assert set(model.verdicts_) == {"untested"}


def test_a_released_pickle_serves_every_analysis(old, tmp_path):
    mine = old.select(X[:5])
    assert set(old.markers(X).query(f"candidate == {mine}").feature[:3]) == {"x0", "x1", "x2"}
    assert set(stability(old, X, n_splits=1).query(f"candidate == {mine} and stable").feature) == {"x0", "x1", "x2"}
    assert old.guarantee(X, 2).verify(X)
    save_results(old, X, tmp_path, refits=False)
    assert "x0" in (tmp_path / "report.html").read_text("utf-8")
