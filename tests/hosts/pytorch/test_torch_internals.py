"""PyTorch's private API is used in one file, and what has a public fallback works without it."""

import re

from fresh_process import PACKAGE, run


def test_no_other_file_uses_the_private_api():
    private = re.compile(r"torch\._|forward_ad\._|\._is_(view|zerotensor)|\.node\.hint")
    assert [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))] == ["internals.py"]


def test_the_public_fallbacks():
    run("""
        from types import SimpleNamespace
        import torch, numba_act as na

        real, torch._C = torch._C, SimpleNamespace()
        from numba_act._hosts.torch import internals
        torch._C = real
        assert internals.increment_versions is torch.autograd.graph.increment_version

        for place in ["cpu", "cuda"][: 1 + (torch.cuda.is_available() and na.cuda_available())]:
            x = torch.tensor([-1.0, 2.0], device=place)
            assert na.relu(x).tolist() == na.relu(x, out=x).tolist() == [0, 2]
            assert x._version == 1
    """)
