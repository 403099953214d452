import pytest

from rawfuse.runtime import gpu


@pytest.fixture
def no_gpu(monkeypatch):
    """Hides the GPU, if there is one."""

    def refuse():
        raise gpu.NoGpuError("hidden by a test")

    monkeypatch.setattr(gpu, "current_device", refuse)
