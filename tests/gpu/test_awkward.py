import pytest

from tests import awkward, paths
from tests.gpu import helpers


@pytest.fixture
def xp(cp):
    return cp


@pytest.fixture
def run():
    return helpers.run


class TestAlone(awkward.Alone):
    pass


@pytest.mark.parametrize("path", paths.MAIN, indirect=True)
@pytest.mark.usefixtures("path")
class TestAfterAProduct(awkward.AfterAProduct):
    pass
