"""Immutable dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which for this package takes a sixth of a short run.
`frozen` compiles each method when it is first used, and leaves it to mypy to refuse assignments.
"""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")
_OPTION_FOR = {"__init__": "init", "__repr__": "repr", "__eq__": "eq", "__hash__": "unsafe_hash"}
_NO_METHODS: dict[str, Any] = dict.fromkeys(_OPTION_FOR.values(), False)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    # A dataclass with no docstring gets one made from its signature, which is slow too.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclass(**_NO_METHODS)(cls)
    for name in _OPTION_FOR:
        if vars(cls).get(name) is None:
            setattr(cls, name, _Uncompiled(cls, name))
    return cls


class _Uncompiled:
    """Stands in for a method, and replaces itself with the method of an ordinary dataclass that has the same fields."""

    def __init__(self, cls: Any, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        cls = self._cls
        options: dict[str, Any] = _NO_METHODS | {_OPTION_FOR[self._name]: True}
        same_fields = [(each.name, each.type, each) for each in fields(cls)]
        twin = make_dataclass(cls.__name__, same_fields, namespace={"__doc__": cls.__doc__}, **options)
        setattr(cls, self._name, method := vars(twin)[self._name])
        return method.__get__(instance, owner)
