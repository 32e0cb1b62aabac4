"""A cached property whose value the roles work out together."""

from functools import cached_property
from typing import Any, Self, TypeVar, overload

T = TypeVar("T")


class cached_secret(cached_property[T]):
    """Takes no lock.

    In Python 3.11 all instances share the lock of a `cached_property`. Where the roles are threads,
    one would hold it while it waits for a message from another, which waits for the lock.
    """

    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> T: ...

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value
