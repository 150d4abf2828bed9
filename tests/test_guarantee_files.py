"""A guarantee is true as written, and someone else can recheck it from its file, but cannot change it."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ldnotebook import ListDecodableMean, load_guarantee, save_results
from ldnotebook.cli import main
from ldnotebook.data.filling import lent_values
from ldnotebook.sparse.contamination import plant
from ldnotebook.sparse.truncation import sparse_norm

PROBLEM = plant("background", m=400, n=12, k=2, alpha=0.2, signal=9)
X = 100 + PROBLEM.X
STORED = Path(__file__).parent / "data" / "guarantee-format-1.npz"


@pytest.fixture(scope="module")
def proof():
    return ListDecodableMean(0.2, 2, baseline="median", scale=None).fit(X).guarantee(X, 2)


@pytest.fixture
def path(proof, tmp_path):
    proof.save(tmp_path / "proof")
    return tmp_path / "proof"


def rewrite(path, entries):
    with path.open("wb") as file:
        np.savez(file, **entries)


def test_the_json_is_true_in_the_tables_own_units(proof):
    written = json.loads(json.dumps(proof.to_dict(), allow_nan=False))
    distances = sparse_norm(written["means"] - X[PROBLEM.inliers].mean(axis=0), 2)
    assert written["units"] == "the table's own units" and distances.min() <= written["radius"] < 4
    assert (distances <= np.array(written["radii"], float)).any()
    assert np.allclose(written["means"], written["baseline"] + np.multiply(written["centres"], written["scale"]))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scale", ["auto", "robust", "counts", "embeddings"])
def test_every_kind_of_table_is_proved_in_the_units_that_the_sentence_names(scale, tmp_path):
    table = np.random.default_rng(0).poisson(20 + 10 * np.abs(PROBLEM.X * (PROBLEM.mean != 0)))
    model = ListDecodableMean(scale=scale).fit(table)
    model.guarantee(table).save(tmp_path / "proof.npz")
    loaded = load_guarantee(tmp_path / "proof.npz")
    assert loaded.verify(table) and not loaded.verify(table + np.eye(*table.shape))
    assert all(words in loaded.sentence for words in (f"alpha={model.alpha_:g}", f"k={model.k_}", loaded.units))
    rows = np.sqrt(table / table.sum(axis=1, keepdims=True)) if "shares" in loaded.units else table
    assert np.allclose(loaded.proof.sizes @ loaded.proof.means, rows.sum(axis=0))
    assert np.array_equal(loaded.means[: loaded.n_candidates], model.means_)
    assert scale == "auto" or ("shares" in loaded.units) == (scale == "counts")


def test_a_loaded_guarantee_says_the_same_and_verifies_only_its_own_table(proof, path):
    loaded, changed = load_guarantee(path), X.copy()
    changed[5, 5] += 1e-6
    assert loaded.to_dict() == proof.to_dict() and repr(loaded) == repr(proof) and loaded.verify(X)
    assert not any(loaded.verify(table) for table in (changed, X[::-1], X[:, ::-1], X[1:]))


def test_a_file_of_format_1_still_verifies():
    table = np.arange(60).reshape(30, 2) % 7 + 50 * (np.arange(30)[:, None] < 10)
    loaded = load_guarantee(STORED)
    assert loaded.verify(table) and 0 < loaded.radius < 5


def test_a_change_to_any_entry_is_refused(path):
    with np.load(path) as archive:
        entries = dict(archive)
    for key, value in entries.items():
        if value.size:
            changed = ~value if value.dtype == bool else value + 1
            rewrite(path, entries | {key: changed})
            with pytest.raises(ValueError, match="is damaged"):
                load_guarantee(path)


def test_a_forgery_with_a_fresh_digest_loads_but_does_not_verify(proof, path):
    replace(proof, radii=proof.radii / 2, radius=proof.radius / 2).save(path)
    assert not load_guarantee(path).verify(X)


def test_a_damaged_file_is_refused_or_unharmed(proof, path):
    whole = path.read_bytes()
    for place in np.random.default_rng(0).integers(len(whole), size=30):
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :]):
            path.write_bytes(content)
            try:
                assert repr(load_guarantee(path)) == repr(proof)
            except ValueError as error:
                assert "is damaged" in str(error)


@pytest.mark.parametrize(("change", "message"), [({"version": 3}, "newer"), ({"format": "a model"}, "holds 'a model'")])
def test_another_format_is_named(path, change, message):
    meta = {"format": "ldnotebook guarantee", "version": 1} | change
    rewrite(path, {"meta": np.frombuffer(json.dumps(meta).encode(), np.uint8)})
    with pytest.raises(ValueError, match=message):
        load_guarantee(path)


def test_the_command_verifies_a_result_and_refuses_all_else_in_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X).add_prefix("x").assign(site="north")
    frame.iloc[3, 4] = np.nan
    frame.to_csv("t.csv", index=False)
    frame.assign(x2=frame["x2"] + 0.01).to_csv("moved.csv", index=False)
    frame[1:].to_csv("short.csv", index=False)
    fit = "fit t.csv --alpha 0.2 --k 2 --baseline median --moment-bound 2 --no-refits --out"
    assert main([*fit.split(), "result", "--guarantee"]) == main(["verify", "result", "t.csv"]) == 0
    printed = capsys.readouterr().out
    assert "Verified for t.csv:\nIf the inliers" in printed and "1 missing cells filled" in printed

    def refusal(result="result", file="t.csv"):
        assert main(["verify", result, file]) == 2
        out, err = capsys.readouterr()
        assert not out and err.count("\n") == 1
        return err

    assert "does not hold" in refusal(file="moved.csv") and "399 rows" in refusal(file="short.csv")
    assert "no result" in refusal("absent") and "not a saved guarantee" in refusal("result/model.npz")
    text = Path("result/settings.json")
    settings = json.loads(text.read_text("utf-8"))
    settings["guarantee"]["radius"] /= 2
    text.write_text(json.dumps(settings))
    assert "differ in the guarantee's radius" in refusal()
    text.write_text("[")
    assert "settings.json is damaged" in refusal()
    Path("result/guarantee.npz").write_bytes(b"PK")
    assert "guarantee.npz is damaged" in refusal()
    Path("result/guarantee.npz").unlink()
    assert "--guarantee" in refusal()


def test_the_command_verifies_a_proof_that_was_saved_by_itself(path):
    table = path.with_name("t.npy")
    np.save(table, X)
    assert main(["verify", str(path), str(table)]) == 0


def test_pickled_proofs_of_an_earlier_release_still_verify():
    table = np.arange(60).reshape(30, 2) % 7 + 50 * (np.arange(30)[:, None] < 10)
    guarantee, certificate = pickle.loads(STORED.with_name("proofs-0.2.0.pickle").read_bytes())
    assert guarantee.verify(table) and certificate.verify(table) and not guarantee.verify(table + 1)


def test_a_folder_of_format_1_with_blank_cells_still_verifies():
    """Its proof does not hold the filled cells, so this pins `lent_values`. Never store the folder anew."""
    folder = STORED.with_name("result-format-1")
    assert main(["verify", str(folder), str(folder / "table.csv")]) == 0


def test_the_filler_of_format_1_has_not_changed():
    """Proofs of format 1 are about a table as `lent_values` filled it, in narrow and in wide tables."""
    sums = []
    for n in (3, 60):
        rng = np.random.default_rng(0)
        table = rng.integers(100, size=(300, n)) + 400.0 * (np.arange(300) < 60)[:, None]
        table[rng.random(table.shape) < 0.1] = np.nan
        values = lent_values(table, *np.nonzero(np.isnan(table)))
        sums.append(values @ np.arange(len(values)))
    assert sums == [239791, 107779427]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    frame = pd.DataFrame(X).add_prefix("x")
    frame.iloc[::7, 4] = np.nan
    frame.to_csv(folder / "t.csv", index=False)
    flags = ["--alpha", "0.2", "--k", "2", "--baseline", "median", "--moment-bound", "2", "--guarantee"]
    assert main(["fit", str(folder / "t.csv"), *flags, "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def result(written, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(written, tmp_path / "result"))
    assert main(["verify", ".", "t.csv"]) == 0


@pytest.mark.parametrize("place", [".", "guarantee.npz"])
def test_a_proof_verifies_whatever_becomes_of_the_filler(result, monkeypatch, place):
    for module in ("tables.missing", "cli.verify"):
        monkeypatch.setattr(f"ldnotebook.{module}.lent_values", lambda X, rows, columns: np.zeros(len(rows)))
    assert main(["verify", place, "t.csv"]) == 0
    frame = pd.read_csv("t.csv", float_precision="round_trip")
    assert load_guarantee("guarantee.npz").verify(frame)
    frame.iloc[1, 4] = np.nan
    frame.to_csv("t.csv", index=False)
    assert main(["verify", place, "t.csv"]) == 2


def test_every_entry_of_the_stated_guarantee_is_checked(result, capsys):
    settings = json.loads(Path("settings.json").read_text("utf-8"))
    stated = settings["guarantee"]
    edits = dict.fromkeys(stated, "other") | {
        "findings": [finding | {"radius": 0.01} for finding in stated["findings"]],
        "curve": stated["curve"] | {"radius": [0.01] * len(stated["curve"]["radius"])},
    }
    for name, value in edits.items():
        Path("settings.json").write_text(json.dumps(settings | {"guarantee": stated | {name: value}}))
        assert main(["verify", ".", "t.csv"]) == 2
        assert f"the guarantee's {name}" in capsys.readouterr().err


@pytest.mark.parametrize("radius", [0.01, np.nan])
def test_moved_candidates_are_refused_though_all_files_agree(result, radius):
    proof = load_guarantee("guarantee.npz")
    fitted = np.arange(len(proof.means)) < proof.n_candidates
    forged = replace(proof, means=proof.means + 100 * fitted[:, None], radii=np.where(fitted, radius, proof.radii))
    forged.save("guarantee.npz")
    settings = json.loads(Path("settings.json").read_text("utf-8"))
    Path("settings.json").write_text(json.dumps(settings | {"guarantee": forged.to_dict()}))
    for name in ("report.html", "candidates.csv"):
        Path(name).unlink()
    assert main(["verify", ".", "t.csv"]) == 2
    assert main(["verify", "guarantee.npz", "t.csv"]) == (0 if np.isnan(radius) else 2)  # alone, it names no model


def test_an_edited_report_is_refused(result, capsys):
    page = Path("report.html")
    page.write_text(page.read_text("utf-8").replace("(radius ", "(radius 0.", 1), "utf-8")
    assert main(["verify", ".", "t.csv"]) == 2 and page.name in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("candidates.csv", "mean = mean + 1"),
        ("labels.csv", "candidate = candidate + 1"),
        ("labels.csv", "candidate = -1"),
        ("labels.csv", "group = -1 - group"),
        ("groups.csv", "candidates = candidates - 1"),
        ("groups.csv", "rows = rows + 50"),
    ],
)
def test_an_edited_table_of_the_folder_is_refused(result, capsys, name, edit):
    pd.read_csv(name).eval(edit).to_csv(name, index=False)
    assert main(["verify", ".", "t.csv"]) == 2 and name in capsys.readouterr().err


def test_a_folder_with_no_group_verifies(scratch):
    np.save("t.npy", X[~PROBLEM.inliers])
    assert main(["fit", "t.npy", "--guarantee", "--out", "out"]) == main(["verify", "out", "t.npy"]) == 0
    assert pd.read_csv("out/groups.csv").empty


def test_a_guarantee_of_another_fit_is_not_saved_with_a_model(proof, tmp_path):
    other = ListDecodableMean(0.2, 1, baseline="median", scale=None).fit(X)
    with pytest.raises(ValueError, match="of another fit"):
        save_results(other, X, tmp_path, guarantee=proof)


@pytest.mark.parametrize("flags", ["--scale counts", "--scale robust --id x0 --categories x11", "--scale embeddings"])
def test_the_folder_of_every_kind_of_table_verifies(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    table = np.random.default_rng(0).poisson(20 + 10 * np.abs(PROBLEM.X * (PROBLEM.mean != 0)))
    table[:, 11] %= 2
    np.save("t.npy", table)
    assert (
        main(["fit", "t.npy", *flags.split(), "--guarantee", "--out", "out"]) == main(["verify", "out", "t.npy"]) == 0
    )


def test_a_folder_that_was_saved_from_an_array_verifies(proof, tmp_path):
    save_results(ListDecodableMean(0.2, 2, baseline="median", scale=None).fit(X), X, tmp_path, guarantee=proof)
    np.save(tmp_path / "t.npy", X)
    assert main(["verify", str(tmp_path), str(tmp_path / "t.npy")]) == 0
