"""A saved model answers as the fitted one did, and a file that is not a whole model is refused."""

import copy
import json
import pickle
import pickletools
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from ldnotebook import ListDecodableMean, load_model
from ldnotebook.model.checking import fit_clusters
from ldnotebook.model.estimator import fit_of
from ldnotebook.sparse.contamination import plant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATA = Path(__file__).parent / "data"
STORED = DATA / "model-format-1.npz"
X = plant("decoys", m=600, n=20, k=3, alpha=0.2).X
FAR = np.vstack([X, X + 1e7, X + 1e7]).astype(np.float32)
BATCH = np.array(["early", "late"])[np.arange(600) // 300]
CASES = {
    "plain": (X, {}),
    "far apart": (FAR, {"alpha": 0.06}),
    "robust": (np.exp(X), {"baseline": "median", "scale": "robust"}),
    "controls": (X, {"baseline": X[:50], "scale": np.arange(1, 21), "random_state": np.random.default_rng(0)}),
    "counts": (sparse.csr_array(np.random.default_rng(0).poisson(np.exp(X / 2))), {"scale": "counts"}),
    "embeddings": (X / np.linalg.norm(X, axis=1, keepdims=True), {"scale": "embeddings"}),
    "rough": (X, {"refine": False, "k": np.int64(3)}),
    "tuples": (pd.DataFrame(X, columns=pd.MultiIndex.from_product([["a", "b"], range(10)])), {}),
    "dates": (pd.DataFrame(X, columns=pd.date_range("2026-01-01", periods=20)), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_round_trip_changes_no_answer(case, tmp_path):
    table, options = CASES[case]
    model = ListDecodableMean(**{"alpha": 0.2, "k": 3} | options).fit(table)
    model.save(tmp_path / "saved")
    for loaded in (load_model(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        for name in (
            "means_",
            "weights_",
            "labels_",
            "sigmas_",
            "verdicts_",
            "p_values_",
            "held_out_",
            "group_labels_",
        ):
            np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
        np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
        np.testing.assert_array_equal(loaded.score_samples(table), model.score_samples(table))
        np.testing.assert_array_equal(loaded.explain(table).iloc[:, 2:], model.explain(table).iloc[:, 2:])
        assert loaded.groups_.equals(model.groups_) and (loaded.alpha_, loaded.k_) == (model.alpha_, model.k_)
        assert loaded.select(table[:9]) == model.select(table[:9])
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def copies(model, folder):
    model.save(folder / "model.npz")
    return load_model(folder / "model.npz"), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("case", ["plain", "counts"])
def test_batches_and_units_are_kept(case, tmp_path):
    table, options = CASES[case]
    model = ListDecodableMean(0.2, 3, **options).fit(table, batch=BATCH, unit=np.arange(600) // 3)
    new = np.repeat(["late", "next"], 100)
    for loaded in copies(model, tmp_path):
        np.testing.assert_array_equal(loaded.predict(table), model.labels_)
        pd.testing.assert_frame_equal(loaded.explain(table[:200], batch=new), model.explain(table[:200], batch=new))
        pd.testing.assert_frame_equal(loaded.markers(table), model.markers(table))
        np.testing.assert_array_equal(fit_of(loaded).row_units, np.arange(600) // 3)
        np.testing.assert_array_equal(fit_of(loaded).ranges, fit_of(model).ranges)
        with pytest.raises(ValueError, match="batch"):
            loaded.predict(table[:200])


def test_a_users_labels_are_kept_for_their_own_table_alone(tmp_path):
    mine = np.where(np.arange(600) % 10 == 0, "odd", np.where(X[:, 0] > 0, "up", "down"))
    model, names = fit_clusters(ListDecodableMean(), X, mine)
    for loaded in (model, *copies(model, tmp_path)):
        np.testing.assert_array_equal(np.array(names)[loaded.predict(X)], mine)
        as_new = np.r_[loaded.predict(X[:300]), loaded.predict(X[300:])]
        np.testing.assert_array_equal(loaded.predict(X[::-1])[::-1], as_new)
        assert (as_new != model.labels_).any() and len(loaded.predict(np.tile(X, (2, 1)))) == 1200


def test_a_theorem_is_kept(tmp_path):
    model = ListDecodableMean(0.2, 3, method="proved", moment_bound=2).fit(X)
    assert model.theorem_.radius > 0
    for loaded in copies(model, tmp_path):
        assert loaded.theorem_ == model.theorem_ and loaded.certified_


def test_a_pickle_keeps_the_arguments_and_pins_no_class_but_the_estimator():
    frame = CASES["dates"][0]
    unfitted = ListDecodableMean(0.2, 3, baseline=frame[:50], random_state=np.random.default_rng(0))
    model = clone(unfitted).fit(frame)
    model.owner = "lab 4"
    for again in (pickle.loads(pickle.dumps(unfitted)), clone(model)):
        assert again.baseline.equals(frame[:50]) and not hasattr(again, "means_")
    again = copy.deepcopy(model)
    assert (
        again.baseline.equals(frame[:50]) and again.settings_["baseline"].equals(frame[:50]) and again.owner == "lab 4"
    )
    assert again.summary().equals(model.summary()) and vars(again).keys() == vars(model).keys()
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(model)) if isinstance(word, str)}
    assert {word for word in words if word.startswith("ldnotebook")} == {"ldnotebook.model.estimator"}


def test_saved_settings_repeat_the_fit_with_controls_of_counts(tmp_path):
    table = CASES["counts"][0]
    model = ListDecodableMean(scale="counts", baseline=table[:1]).fit(table)
    model.save(tmp_path / "saved")
    again = ListDecodableMean(**load_model(tmp_path / "saved").settings_).fit(table)
    np.testing.assert_allclose(again.baseline_, model.baseline_)


def test_saving_names_the_given_path_and_keeps_a_files_mode(tmp_path):
    model, path = load_model(STORED), tmp_path / "model.npz"
    with pytest.raises(FileNotFoundError, match=r"absent.{1,2}model\.npz"):
        model.save(tmp_path / "absent" / "model.npz")
    path.touch(0o600)
    mode = path.stat().st_mode
    model.save(path)
    assert path.stat().st_mode == mode and load_model(path).groups_.candidates.tolist() == [(1,), (2,)]


def test_no_array_may_be_nan_or_of_another_size(tmp_path):
    path = tmp_path / "model.npz"
    ListDecodableMean(0.2, 3, scale="robust").fit(X, batch=BATCH, unit=np.arange(600) // 2).save(path)
    arrays = dict(np.load(path))
    for key, array in arrays.items():
        spoilt = [np.concatenate([array, array])] if array.ndim and array.size else []
        spoilt += [array * np.nan] if array.dtype.kind == "f" and array.size and "p_values" not in key else []
        for value in spoilt:
            np.savez(path, **arrays | {key: value})
            with pytest.raises(ValueError, match="is damaged"):
                load_model(path)


@pytest.mark.parametrize("change", [{"alpha": -1}, {"k": "x"}, {"limit": 0}, {"m": 7}, None])
def test_an_impossible_request_or_verdict_is_refused(change, tmp_path):
    arrays = dict(np.load(DATA / "given-format-2.npz"))
    meta = json.loads(arrays["meta"].tobytes())
    meta["request"] |= change or {}
    arrays["meta"] = np.frombuffer(json.dumps(meta).encode(), np.uint8)
    np.savez(tmp_path / "model.npz", **arrays | ({} if change else {"verdicts": np.char.upper(arrays["verdicts"])}))
    with pytest.raises(ValueError, match="is damaged"):
        load_model(tmp_path / "model.npz")


def test_sizes_are_compared_before_an_array_is_read(tmp_path, monkeypatch):
    arrays = dict(np.load(STORED)) | {"labels": np.zeros(10**7, np.int8)}
    path = tmp_path / "model.npz"
    np.savez_compressed(path, **arrays)
    tracemalloc.start()
    with pytest.raises(ValueError, match="does not fit"):
        load_model(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
    monkeypatch.setattr("ldnotebook.storage.formats.free_memory", lambda: 2000)
    with pytest.raises(ValueError, match="unpacks to"):
        load_model(STORED)


def test_a_file_of_format_1_opens():
    model = load_model(STORED)
    rows = pd.DataFrame(np.load(DATA / "answers-0.1.0.npz")["X"]).add_prefix("x")
    np.testing.assert_array_equal(model.predict(rows), np.repeat([2, 1, 0, -1], [60, 70, 167, 3]))
    assert model.verdicts_[:3].tolist() == ["background", "group", "group"] and model.notes_ == {"week": 12}
    np.testing.assert_allclose(model.means_[2, :3], 22, atol=0.6)


def rewritten(path, meta=(), **changes):
    arrays = dict(np.load(STORED))
    arrays["meta"] = np.frombuffer(json.dumps(json.loads(arrays["meta"].tobytes()) | dict(meta)).encode(), np.uint8)
    np.savez(path, **{name: value for name, value in (arrays | changes).items() if value is not None})


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(STORED.read_bytes()[:-40]),
    "a pickle": lambda path: path.write_bytes(pickle.dumps([1])),
    "a pickle inside": lambda path: rewritten(path, shifts=np.array([{}], object)),
    "another archive": lambda path: np.savez(path, X=X),
    "a missing part": lambda path: rewritten(path, **{"node0.view.basis": None}),
    "a part of another shape": lambda path: rewritten(path, shifts=np.zeros((3, 5))),
    "a loop": lambda path: rewritten(path, **{"node0.children": np.zeros(4, int)}),
    "bad parameters": lambda path: rewritten(path, {"parameters": {"alpha": 7}}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused(damage, tmp_path):
    DAMAGE[damage](tmp_path / "model.npz")
    with pytest.raises(ValueError, match="is damaged, or is not a saved model"):
        load_model(tmp_path / "model.npz")


def test_a_newer_file_is_refused(tmp_path):
    rewritten(tmp_path / "model.npz", {"version": 4})
    with pytest.raises(ValueError, match=r"newer ldnotebook.*Upgrade"):
        load_model(tmp_path / "model.npz")


def test_any_entry_of_the_json_may_be_damaged(tmp_path):
    """Whatever is put in its place, the file is refused, or else gives a model that works."""
    path = tmp_path / "model.npz"
    frame = pd.DataFrame(X).add_prefix("x")
    ListDecodableMean(0.2, 3).fit(frame, unit=np.arange(600) // 2).save(path)
    arrays = dict(np.load(path))
    meta = json.loads(arrays["meta"].tobytes())
    refused = set()
    for key in meta:
        for value in (None, -1, 2, "x", [], [{}] * 20, {"radius": "x"}):
            text = np.frombuffer(json.dumps(meta | {key: value}).encode(), np.uint8)
            np.savez(path, **arrays | {"meta": text})
            try:
                model = load_model(path)
            except ValueError as error:
                assert "is damaged" in str(error)
                refused.add(key)
            else:
                assert len(model.explain(X[:2])) == 6 and len(model.summary())
    assert refused == set(meta) - {"notes", "given", "fingerprint"}


def test_a_small_file_cannot_ask_for_all_the_memory(tmp_path, monkeypatch):
    wide = sparse.hstack([X, sparse.csr_array((600, 20_000))], "csr")
    model = ListDecodableMean(0.2, 3).fit(wide)
    model.save(tmp_path / "model.npz")
    stored = sum(array.nbytes for array in np.load(tmp_path / "model.npz").values())
    monkeypatch.setattr("ldnotebook.storage.formats.PROFILE_BYTES", 1000)
    monkeypatch.setattr("ldnotebook.storage.formats.free_memory", lambda: stored)
    with pytest.raises(ValueError, match="more memory than is free"):
        load_model(tmp_path / "model.npz")
