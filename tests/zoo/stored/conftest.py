import pytest

from zoo._processes import parallel


@pytest.fixture
def tasks_run(monkeypatch):
    """Runs a job's tasks in this process, which is quick, and lists their names."""
    names = []

    def run(function, items, **_):
        for position, item in enumerate(items):
            names.append(item[0].name)
            yield position, function(item)

    monkeypatch.setattr(parallel, "run", run)
    return names
