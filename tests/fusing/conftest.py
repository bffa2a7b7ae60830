import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """Beside other workers, PyTorch's threads would spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def any_size_is_large(monkeypatch):
    """On small tensors, a fused module leaves a short formula to the stock code."""
    monkeypatch.setattr("numba_act._fusing.fuse.LEAST_ELEMENTS", {"cpu": 0, "cuda": 0})
