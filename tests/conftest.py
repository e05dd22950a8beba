"""`stage` is a fresh folder for one test. `team` is one running team for a whole module, which is far quicker:
the module defines `set_up(stage)` to write its team file, and each test scripts `mock` afresh.
"""

import contextlib
import signal

import pytest
from hypothesis import settings

from mock_model import MockModel
from stage import Stage

# A shell ignores SIGINT for what it runs in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(MockModel()) as mock:
        yield mock


@pytest.fixture
def mock(server):
    server.reset()
    yield server
    assert not server.faults


@pytest.fixture
def stage(tmp_path, mock):
    with contextlib.closing(Stage(tmp_path, mock)) as stage:
        yield stage


@pytest.fixture(scope="module")
def team(request, tmp_path_factory, server):
    with contextlib.closing(Stage(tmp_path_factory.mktemp("team"), server)) as stage:
        request.module.set_up(stage)
        stage.up()
        yield stage
