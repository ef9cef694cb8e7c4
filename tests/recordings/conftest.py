import pytest

from tests.support.recorded import write_app


@pytest.fixture
def app(tmp_path):
    return write_app(tmp_path / "app")
