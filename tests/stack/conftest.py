import pytest


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Shared, so that each target's harness is compiled once."""
    return tmp_path_factory.mktemp("stack")
