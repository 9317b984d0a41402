from dataclasses import asdict, field, replace

import msgspec
import pytest

from oceanload.runtime.frozen import frozen


@frozen
class Point:
    x: int
    tags: tuple[str, ...] = ()
    secret: list[str] = field(default_factory=list, compare=False, repr=False)


@frozen
class Pin(Point):
    colour: str = "red"


def test_it_behaves_as_a_frozen_dataclass_does():
    pin = Pin(1, secret=["s"])
    assert repr(pin) == "Pin(x=1, tags=(), colour='red')"
    assert asdict(replace(pin, x=2)) == {"x": 2, "tags": (), "secret": ["s"], "colour": "red"}
    assert {pin, Pin(1), Point(1), Pin(2)} == {Pin(1), Point(1), Pin(2)}
    assert pin != Point(1)
    assert Point(1).secret is not Point(1).secret
    assert msgspec.json.decode(msgspec.json.encode(pin), type=Pin).secret == ["s"]
    with pytest.raises(TypeError, match="'x'"):
        Pin()


@pytest.mark.parametrize(("values", "named"), [((1, (), [], "a", 5), {}), ((1,), {"x": 2}), ((1,), {"shade": "a"})])
def test_a_surplus_repeated_or_unknown_argument_is_refused(values, named):
    with pytest.raises(TypeError, match="Pin has the fields"):
        Pin(*values, **named)
