import pytest
import torch

from numba_act._fusing import operands
from numba_act._fusing.rewriting import choosing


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
    for device in operands.LEAST_ELEMENTS:
        monkeypatch.setitem(operands.LEAST_ELEMENTS, device, 0)
    choosing._by_shapes.cache_clear()
    yield
    choosing._by_shapes.cache_clear()
