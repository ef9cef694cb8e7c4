import pytest

from kit import kernels
from kit.tools import need


@pytest.fixture(scope="session")
def debian():
    """Gives one of Debian's kernels by name."""
    need("apt-get")
    return kernels.debian
