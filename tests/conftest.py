import pytest


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    """Printed tables wrap at the terminal's width, so every test gets the same one."""
    monkeypatch.setenv("COLUMNS", "120")
