"""Importing timm without torchvision, whose wheels do not load beside a CPU build of PyTorch."""

import importlib.util
import sys
from unittest.mock import MagicMock

import pytest

# timm names these as it loads. It needs them to read images, and not to build or run a model.
_UNUSED = [f"torchvision{part}" for part in ("", ".datasets", ".ops.misc", ".transforms", ".transforms.functional")]


def import_timm():
    """The package. Without it, the test is skipped."""
    if importlib.util.find_spec("torchvision"):
        return pytest.importorskip("timm")
    sys.modules.update(dict.fromkeys(_UNUSED, MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}))))
    try:
        return pytest.importorskip("timm")
    finally:
        for name in _UNUSED:
            del sys.modules[name]
