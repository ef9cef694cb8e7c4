import shutil

import pytest
from hypothesis import HealthCheck, settings

from benchmarks import corpus
from tests.support.tools import lacking

# Seeded, so that a failure in CI is the same failure on a developer's machine.
settings.register_profile(
    "postlink",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("postlink")


@pytest.fixture(scope="session")
def gtest():
    """GoogleTest built with every compiler table. Its objects are in `gtest.objects` beside it."""
    if not (corpus.GOOGLETEST.exists() and all(map(shutil.which, corpus.TOOLS))):
        lacking(f"googletest's sources and {', '.join(corpus.TOOLS)}")
    return corpus.gtest()
