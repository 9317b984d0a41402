"""Properties and imports that are put off until their first use."""

import os
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """A cached property with no lock.

    Python 3.11's `cached_property` has one lock for all instances, so one slow source would hold up every job.
    """

    def __init__(self, find: Callable[[Any], T]) -> None:
        self._find, self.__doc__ = find, find.__doc__

    def __get__(self, instance: object, _: type | None = None) -> T:
        found = vars(instance)[self._find.__name__] = self._find(instance)
        return found


class LazyModule:
    """A module that is imported on first use. Unlike Python 3.11's `importlib.util.LazyLoader`, it is thread-safe."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._module: ModuleType | None = None

    def __getattr__(self, name: str) -> Any:
        module = self._module = self._module or import_module(self._name)
        return getattr(module, name)


def start_imports(*names: str) -> None:
    """Imports the modules in another thread, for a caller that is about to wait."""
    if missing := [name for name in names if name not in sys.modules]:
        threading.Thread(target=list, args=(map(import_module, missing),)).start()


def defer_modules(package: str) -> None:
    """Makes `from package import module` put off the import until the module is first used.

    A call uses about half of the modules that it could reach, and a cold start has to compile each one that it imports.
    """
    namespace = vars(sys.modules[package])

    def find(name: str) -> LazyModule:
        if not os.path.isfile(os.path.join(namespace["__path__"][0], f"{name}.py")):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return LazyModule(f"{package}.{name}")

    namespace["__getattr__"] = find
