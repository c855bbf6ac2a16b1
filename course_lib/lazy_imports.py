"""Names that a package offers without importing their modules until they are used."""

import importlib
import sys
from typing import Any


def export_lazily(package: str, **modules: str) -> None:
    """Add names to a package. Each keyword is a module of it, with its names between spaces.

    Call this last in the package's ``__init__``.
    """
    namespace = vars(sys.modules[package])
    homes = {name: module for module, names in modules.items() for name in names.split()}
    public = [name for name in (*namespace, *homes) if not name.startswith("_")]

    def find(name: str) -> Any:
        if name not in homes and name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{homes.get(name, name)}")
        return getattr(module, name) if name in homes else module

    namespace.update(__getattr__=find, __all__=public, __dir__=lambda: {*namespace, *homes})
