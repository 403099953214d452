import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")
    parser.addoption("--models", type=int, default=400, help="how many random models to run on the GPU")
    parser.addoption("--first-seed", type=int, default=0, help="for those models")


@pytest.fixture(autouse=True)
def repeatable_parameters():
    np.random.seed(0)
