import shlex

import pytest

from ldnotebook.cli import main

OPTIONAL = "anndata", "dask", "distributed", "h5py", "networkx", "openpyxl", "polars", "scanpy", "yaml"


def pytest_addoption(parser):
    parser.addoption("--without-extras", action="store_true", help="skip the tests that lack an optional package")


def skip_if_optional(report, node, error):
    """Turn a failure into a skip, if it is only that an optional package is not installed."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    if error is not None and node.config.getoption("--without-extras") and error.name.split(".")[0] in OPTIONAL:
        report.outcome = "skipped"
        report.longrepr = (str(node.path), 0, f"needs {error.name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return skip_if_optional(report, collector, report.call.excinfo.value) if report.failed else report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    return skip_if_optional(report, item, call.excinfo and call.excinfo.value) if report.failed else report


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    """Printed tables wrap at the terminal's width, so every test gets the same one."""
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The test works in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame_file(scratch, request):
    """That folder holds the test module's `FRAME` as t.csv."""
    request.module.FRAME.to_csv("t.csv", index=False)


@pytest.fixture
def run(capsys):
    """Run a command, check its exit status, and return what it printed. `run.err` has its warnings and errors."""

    def run(command, *words, status=0):
        done = main([*shlex.split(command), *words])
        out, run.err = capsys.readouterr()
        assert done == status, run.err
        return out

    return run
