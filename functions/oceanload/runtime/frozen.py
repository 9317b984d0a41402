"""Immutable dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which for this package takes a sixth of a short run.
`frozen` compiles none, and leaves it to mypy to refuse assignments.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    # A dataclass with no docstring gets one made from its signature, which is slow too.
    cls.__doc__ = cls.__doc__ or cls.__name__
    declared = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
    compared, shown = [each.name for each in declared if each.compare], [each.name for each in declared if each.repr]

    def key(self: object) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in compared])

    methods = {
        "__init__": _initialiser(cls),
        "__repr__": lambda self: f"{cls.__qualname__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})",
        "__eq__": lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented,
        "__hash__": lambda self: hash(key(self)),
    }
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _initialiser(cls: Any) -> Callable[..., None]:
    defaults = {each.name: each.default for each in fields(cls)}
    factories = [(each.name, each.default_factory) for each in fields(cls) if each.default_factory is not MISSING]
    required = {name for name, default in defaults.items() if default is MISSING}.difference(dict(factories))
    finish = getattr(cls, "__post_init__", None)

    def initialise(self: object, /, *values: object, **named: object) -> None:
        given = dict(zip(defaults, values, strict=False), **named)
        if len(given) != len(values) + len(named) or not required <= given.keys() <= defaults.keys():
            raise TypeError(f"{cls.__name__} has the fields {list(defaults)}, and got {len(values)} and {list(named)}")
        for name, factory in factories:
            if name not in given:
                given[name] = factory()
        self.__dict__ = defaults | given
        if finish:
            finish(self)

    return initialise
