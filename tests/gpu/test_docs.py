"""The manual's code runs as it is written."""

import pytest

from tests.host.test_docs import PAGES_WITH_CODE, assert_runs


@pytest.mark.parametrize("page", PAGES_WITH_CODE)
def test_code_runs(page, tmp_path):
    assert_runs(page, tmp_path, on_gpu=True)
