import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("CLIP4CAP_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[t for t in items if t.get_closest_marker("slow")])
        items[:] = [test for test in items if not test.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference outputs, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is absent; set CLIP4CAP_SHARED to the folder of public test data")
    return SHARED
