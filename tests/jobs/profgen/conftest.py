import pytest

from kit import profiles


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """Shared between tests, so not to be changed."""
    return profiles.build(tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="session")
def script(app):
    return profiles.recorded(app).write_text(app.with_name("app.script"))
