"""The geometry under 3D perception, on the CPU and CUDA, with nothing to build."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import boxes, io

__version__ = "0.1.0"
__all__ = ["boxes", "io"]


def __getattr__(name: str) -> ModuleType:
    """Import each domain when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
