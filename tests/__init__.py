import pytest

pytest.register_assert_rewrite("tests.awkward", "tests.gpu.helpers")
