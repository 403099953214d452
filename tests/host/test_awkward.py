import numpy as np
import pytest

from tests import awkward


@pytest.fixture
def xp():
    return np


@pytest.fixture
def run():
    return lambda model, x: model(x)


class TestAlone(awkward.Alone):
    pass


class TestAfterAProduct(awkward.AfterAProduct):
    pass
