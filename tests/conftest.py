import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from kit import corpus, layout_program, small_kernel
from kit.recorded import write_app
from kit.tools import lacking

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


@pytest.fixture
def app(tmp_path):
    """A made-up program with a block map, for made-up recordings."""
    return write_app(tmp_path / "app")


@pytest.fixture(scope="session")
def vmlinux(tmp_path_factory):
    """A small kernel with every table."""
    return small_kernel.build_kernel(tmp_path_factory.mktemp("kernel"))


@pytest.fixture(scope="session")
def module(tmp_path_factory):
    return small_kernel.build_module(tmp_path_factory.mktemp("module"))


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The layout program, with debug information and relocations, and a recording of it."""
    program = tmp_path_factory.mktemp("layout") / "app"
    layout_program.build(
        program, "-g1", "-mllvm", "-pgo-analysis-map=all", link=["-Wl,--emit-relocs"]
    )
    return program, layout_program.record(program)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """For painted-stack programs. Shared, so that each target's harness is compiled once."""
    return tmp_path_factory.mktemp("stack")


@pytest.fixture(scope="session", autouse=True)
def heeding_control_c():
    """A background job ignores SIGINT, and so would the programs that tests send it to."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
