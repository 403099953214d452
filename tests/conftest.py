import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")


@pytest.fixture(autouse=True)
def repeatable_parameters():
    np.random.seed(0)
