import pytest

from benchmarks import kernels
from tests.kernel import fixtures
from tests.support.tools import need


@pytest.fixture(scope="session")
def vmlinux(tmp_path_factory):
    """A small kernel with every table."""
    return fixtures.build_kernel(tmp_path_factory.mktemp("kernel"))


@pytest.fixture(scope="session")
def module(tmp_path_factory):
    return fixtures.build_module(tmp_path_factory.mktemp("module"))


@pytest.fixture(scope="session")
def debian():
    """Gives one of Debian's kernels by name."""
    need("apt-get")
    return kernels.debian
