"""Private modules that files from the release 0.1.0 name. They are gone, but those names still load."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from .._hosts.numba import numba_type

# Each old module: the public one that now has its objects, and their names there.
_MOVED = {
    "_custom": ("", {"activation": "activation", "_unpickle": "_unpickle"}),
    "_devices": ("", {name: name for name in ("cuda_available", "to_device", "to_host")}),
    "_registry": ("", {"activations": "activations", "get": "get"}),
    "_jit": ("", {}),
    "_torch": ("", {}),
    "_torch.modules": (".torch", {"PReLU": "_PReLU", "WideningActivation": "_WideningActivation"}),
}


def _stand_in(path: str, home: str, names: dict[str, str]) -> ModuleType:
    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(name)
        return getattr(import_module(home), names[name])

    module = ModuleType(path)
    vars(module).update(__getattr__=find, __path__=[])
    return module


for _old, (_home, _names) in _MOVED.items():
    sys.modules[f"numba_act.{_old}"] = _stand_in(f"numba_act.{_old}", f"numba_act{_home}", _names)
vars(sys.modules["numba_act._jit"])["numba_type"] = numba_type
