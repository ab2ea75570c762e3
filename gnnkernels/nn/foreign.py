"""Recognises PyG's objects without importing it: if the caller holds one, its module is already loaded."""

import sys
from typing import Any


def pyg_class(path: str) -> Any:
    """The class at a path such as "data.Batch", or None if PyG is not in use."""
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(f"torch_geometric.{module}"), name, None)


def is_pyg(value: Any, path: str) -> bool:
    cls = pyg_class(path)
    return cls is not None and isinstance(value, cls)
