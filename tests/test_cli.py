"""The command line gives the estimator's answer, or exits 2 with one line."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ldnotebook import ListDecodableMean
from ldnotebook.cli import main
from ldnotebook.sparse.contamination import plant

pytestmark = pytest.mark.usefixtures("frame_file")

DATA = plant(m=200, n=24, k=3, alpha=0.25, seed=3)
FRAME = pd.DataFrame(DATA.X.round(4), columns=[f"c{j}" for j in range(24)])
FIT = ["--alpha", "0.25", "--k", "3"]


@pytest.fixture
def fit(run):
    def fit(*arguments):
        found = json.loads(run("fit", *arguments, *FIT, "--json"))
        return {key: found[key] for key in found.keys() - {"command", "headline", "notes"}}

    return fit


def expected(X=FRAME, **parameters):
    model = ListDecodableMean(0.25, 3, **parameters).fit(X)
    shifts = [pd.Series(mean - model.baseline_, FRAME.columns) for mean in model.means_]
    return {
        "candidates": [
            {
                "rows": (model.labels_ == j).sum(),
                "share": share,
                "shift": pytest.approx(dict(shift[shift != 0])),
                "verdict": model.verdicts_[j],
                "p_value": pytest.approx(model.p_values_[j]),
            }
            for j, (share, shift) in enumerate(zip(model.weights_, shifts, strict=True))
        ],
        "groups": [
            {
                "candidates": list(group.candidates),
                "rows": group.rows,
                "share": pytest.approx(group.rows / len(X)),
                "shift": ANY,
                "description": ANY,
                "p_value": pytest.approx(group.p_value),
                "parent": group.parent,
            }
            for group in model.groups_.itertuples()
        ],
        "unassigned": (model.labels_ < 0).sum(),
    }


def test_json_is_the_estimators_answer(fit):
    assert fit("t.csv") == expected()
    flags = "--baseline median --scale robust --sigma 1.5 --max-candidates 2 --random-state 5 --no-refine"
    parameters = {"sigma": 1.5, "max_candidates": 2, "random_state": 5, "refine": False}
    assert fit("t.csv", *flags.split()) == expected(baseline="median", scale="robust", **parameters)


def test_every_parameter_has_a_flag(capsys):
    assert main(["fit", "--help"]) == 0
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    assert {"--" + name.replace("_", "-") for name in ListDecodableMean().get_params()} <= flags


def test_saved_variants_give_the_same_candidates(fit):
    FRAME.to_csv("german.csv", sep=";", decimal=",", index=False)
    FRAME.to_csv("t.tsv", sep="\t", index=False)
    Path("title.csv").write_text("Readings\n" + FRAME.to_csv(index=False))
    FRAME.rename_axis("run").to_csv("id.csv")
    FRAME.to_excel("t.xlsx", index=False)
    clean = fit("t.csv")
    for arguments in ["german.csv", "t.tsv", "t.tsv --sep tab", "title.csv", "id.csv --id run", "t.xlsx"]:
        assert fit(*arguments.split()) == clean


def test_files_without_names_number_their_columns(fit):
    np.save("t.npy", FRAME)
    sparse.save_npz("t.npz", sparse.csr_array(FRAME))
    for path in ("t.npy", "t.npz"):
        assert json.loads(json.dumps(fit(path)).replace('"x', '"c')) == expected()


def test_baseline_and_scale_files_are_matched_by_name(fit):
    controls, scale = FRAME[~DATA.inliers][:40], pd.Series(np.linspace(1, 2, 24), FRAME.columns)
    controls.iloc[:, ::-1].to_csv("controls.csv", index=False)
    controls.iloc[:1, ::-1].to_csv("one.csv", index=False)
    scale[::-1].to_csv("scale.csv")
    assert fit("t.csv", "--baseline", "controls.csv", "--scale", "robust") == expected(
        baseline=controls, scale="robust"
    )
    assert fit("t.csv", "--baseline", "one.csv", "--scale", "scale.csv") == expected(
        baseline=controls.iloc[0], scale=scale
    )


def test_trusted_rows_select_and_certify_proves(fit):
    FRAME[DATA.inliers].iloc[:5, ::-1].to_csv("trusted.csv")
    listing = fit("t.csv", "--trusted", "trusted.csv", "--certify", "--moment-bound", "3", "--overlap", "0.8")
    assert set(listing["candidates"][listing["selected"]]["shift"]) == set(FRAME.columns[DATA.mean != 0])
    model = ListDecodableMean(0.25, 3).fit(FRAME)
    assert listing["certificate"]["radii"] == pytest.approx(list(model.certify(FRAME, 3, 0.8).radii))


def test_method_sos(fit):
    flags = ["--method", "sos", "--t", "2", "--moment-bound", "2", "--no-refine"]
    assert fit("t.csv", *flags) == expected(method="sos", moment_bound=2, refine=False)


def test_the_table_lists_columns_strongest_first_and_notices_go_to_stderr(fit, capsys):
    FRAME.assign(note="x").to_csv("t.csv", index=False)
    listing = fit("t.csv")
    assert main(["fit", "t.csv", *FIT, "--certify", "--candidates"]) == 0
    out, err = capsys.readouterr()
    assert err == "ldnotebook: left out the text column 'note'\n"
    assert "Assumed, not checked" in out
    lines = [line for line in out.split("strongest shifts")[1].split("\n(")[0].splitlines() if re.match(r" +\d", line)]
    assert len(lines) == sum(candidate["rows"] > 0 for candidate in listing["candidates"])
    for line in lines:
        candidate = listing["candidates"][int(line.split()[0])]
        assert line.split()[1:4] == [str(candidate["rows"]), f"{candidate['share']:.1%}", candidate["verdict"]]
        assert re.findall(r"c\d+", line) == sorted(candidate["shift"], key=lambda c: -abs(candidate["shift"][c]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required"),
        ("fit", "FILE"),
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit .", "directory"),
        ("fit flat.npy", "two-dimensional"),
        ("fit gaps.csv --missing error", "--missing fill"),
        ("fit t.csv --k many", "--k"),
        ("fit t.csv --alpha 0", "alpha"),
        ("fit t.csv --alpha nan", "alpha"),
        ("fit t.csv --alpha 0.001", "n_samples=200"),
        ("fit t.csv --alpha half", "--alpha"),
        ("fit t.csv --k 0", "k must"),
        ("fit t.csv --sigma -1", "sigma"),
        ("fit t.csv --method sos --t 3", "even"),
        ("fit t.csv --certify --t 20", "too many to certify"),
        ("fit t.csv --certify --overlap 2", "--overlap"),
        ("fit t.csv --baseline medain", "--baseline must be auto, zero, median, offsets or a file"),
        ("fit t.csv --baseline gaps.csv", "lacks"),
        ("fit t.csv --scale t.csv", "one row"),
        ("fit t.csv --trusted absent.csv", "absent.csv"),
        ("fit t.csv --id nobody", "no column 'nobody'"),
        ("fit t.csv --encoding klingon", "klingon"),
        ("fit t.csv --sep ;;", "--sep"),
        ("fit t.csv --out t.csv", "not a folder"),
        ("fit t.csv --colour", "--colour"),
        ("fit t.csv --controls c0", "COLUMN=VALUE"),
        ("fit t.csv --controls nobody=1", "no column 'nobody'"),
        ("fit gaps.csv --controls note=y", "no row has 'y' in column 'note', which holds 'x'"),
        ("fit gaps.csv --controls a=1 --missing drop", "has a missing cell"),
        ("fit gaps.csv --controls note=x --baseline median", "leave out --baseline"),
        ("fit gaps.csv --time note", "holds 'x' in row 0"),
        ("fit t.csv --describe nobody", "no column 'nobody'"),
        ("fit t.csv --layer counts", "--layer is for .h5ad"),
        ("fit t.csv --scale counts", "negative"),
        ("predict absent t.csv", "no result at absent"),
        ("predict . t.csv", "holds no model.npz"),
        ("predict flat.npy t.csv", "flat.npy"),
        ("demo --random-state -1", "--random-state"),
    ],
)
def test_bad_input_exits_2_with_one_line(capsys, arguments, cause):
    np.save("flat.npy", np.ones(5))
    Path("gaps.csv").write_text("a,b,note\n1,,x\n2,3,x\n")
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_the_demo_beats_the_other_estimates(capsys):
    assert main(["demo"]) == 0
    errors = {name: float(e) for name, e in re.findall(r"(?m)^(\S.*?) +\d+ +(\d+\.\d+)$", capsys.readouterr().out)}
    assert errors["ldnotebook"] < 0.5 < min(errors["plain mean"], errors["median"], errors["k-means"])


def test_the_installed_command_prints_its_version():
    done = subprocess.run([Path(sys.executable).with_name("ldnotebook"), "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"ldnotebook {version('ldnotebook')}\n")


def test_a_plain_fit_imports_nothing_that_only_reports_and_proofs_need():
    script = "import sys; from ldnotebook.cli import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "fit", "t.csv"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "sklearn" in loaded and not {"matplotlib", "cvxpy", "jinja2", "networkx"} & set(loaded)
