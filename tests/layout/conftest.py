import pytest

from tests.layout import programs


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The test program, with debug information and relocations, and a recording of it."""
    program = tmp_path_factory.mktemp("layout") / "app"
    programs.build(program, "-g1", "-mllvm", "-pgo-analysis-map=all", link=["-Wl,--emit-relocs"])
    return program, programs.record(program)
