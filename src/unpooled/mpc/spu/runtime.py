"""SPU's virtual machine, run on raw shares. No other file imports SPU.

SPU's Python interface takes only numbers of 64 bits in the clear. So its shares are built and read
here as bytes, in the layout of the pinned version, and its programs are written as text, which
spares the compiler. SPU opens no socket: all its messages go through a `TopicChannel`.
"""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from spu import libspu

from unpooled.mpc.channel import Channel
from unpooled.mpc.ring import Shape

_CHUNK_BYTES = 2**27  # protobuf stops at 2 GB
_KEPT_SIZE = 2**15
_DATA_TYPES = {"i1": libspu.DT_I1, "i64": libspu.DT_I64}

MULTIPLY = "%out = pphlo.multiply %x0, %x1 : ({0}, {1}) -> {out}"
DOT = "%out = pphlo.dot %x0, %x1 : ({0}, {1}) -> {out}"
IS_NEGATIVE = """%zero = pphlo.constant dense<0> : {public}
%out = pphlo.less %x0, %zero : ({0}, {public}) -> {out}"""
SELECT = """%bit = pphlo.convert %x0 : ({0}) -> {out}
%out = pphlo.multiply %bit, %x1 : {out}"""
# Adding is what makes SPU turn a bit that is shared by XOR into a number.
AS_NUMBER = """%bit = pphlo.convert %x0 : ({0}) -> {out}
%zero = pphlo.constant dense<0> : {public}
%out = pphlo.add %bit, %zero : ({out}, {public}) -> {out}"""


class TopicChannel(Channel, Protocol):
    """A channel on which SPU's threads can talk at once. Order holds within a topic and sender."""

    def send(self, recipient: str, content: bytes, topic: str = "") -> None: ...

    def receive(self, sender: str, topic: str = "") -> bytes: ...


class Value(NamedTuple):
    content: NDArray[Any]
    storage: str  # SPU's name for the kind of share
    element: str = "i64"  # which picks the operation. The content has the ring's width regardless.


class _Stream(libspu.link.IChannel):  # type: ignore[misc]
    """SPU's messages to and from one peer. The host does the waiting and the giving up."""

    def __init__(self, channel: TopicChannel, peer: str, prefix: str) -> None:
        super().__init__()
        self._channel, self._peer, self._prefix = channel, peer, prefix

    def Send(self, key: str, content: bytes) -> None:
        self._channel.send(self._peer, content, self._prefix + key)

    def Recv(self, key: str) -> bytes:
        return self._channel.receive(self._peer, self._prefix + key)

    def GetRecvTimeout(self) -> int:
        return 2**31 - 1

    def _ignore(self, *settings: int) -> None:
        pass

    SendAsync = SendAsyncThrottled = Send
    SetRecvTimeout = SetThrottleWindowSize = SetChunkParallelSendSize = _ignore
    WaitLinkTaskFinish = Abort = TestSend = TestRecv = _ignore


class _Link:
    def __init__(self, channel: TopicChannel, name: str) -> None:
        libspu._check_cpu_features()
        _silence()
        description = libspu.link.Desc()
        for rank in range(len(channel.names)):
            description.add_party(str(rank), str(rank))
        # Kept here, since SPU does not keep the Python half of a stream alive.
        self._streams = [
            None if peer == channel.name else _Stream(channel, peer, name) for peer in channel.names
        ]
        rank = channel.names.index(channel.name)
        self.context = libspu.link.create_with_channels(description, rank, self._streams)


class Runtime:
    """SPU's virtual machine, which runs Cheetah between two roles."""

    def __init__(self, channel: TopicChannel, ring_bits: int) -> None:
        config = libspu.RuntimeConfig(libspu.CHEETAH, getattr(libspu, f"FM{ring_bits}"), 1)
        # Cheetah sets up oblivious transfer once for each thread, and both sides must agree on
        # their number whatever their machines.
        config.max_concurrency = 1
        config.trunc_allow_msb_error = False
        self._link = _Link(channel, f"{ring_bits} ")
        self._machine = libspu.RuntimeWrapper(self._link.context, config)
        self._kept: list[tuple[NDArray[Any], str]] = []  # with their names; the latest use is last

    def run(self, code: str, values: Sequence[Value], shape: Shape, element: str = "i64") -> bytes:
        """Run `code` on the values, and return the content of `%out`, of this shape and element.

        In `code`, {0} and {1} are the types of %x0 and %x1, and {out} and {public} the result's.
        """
        names = tuple(self._stored(value, f"x{place}") for place, value in enumerate(values))
        types = tuple(_type(v.content.shape, v.element) for v in values)
        self._machine.Run(_executable(code, names, types, shape, element))
        return b"".join(map(_content, self._machine.GetVar("out").share_chunks))

    def _stored(self, value: Value, name: str) -> str:
        """Copy a value into SPU, and return its name there.

        The last two large matrices are kept: a table is multiplied in every step, and copying it in
        would take half the time.
        """
        if value.content.ndim == 2 and value.content.size >= _KEPT_SIZE:
            view = value.content.__array_interface__
            for place, (content, name) in enumerate(self._kept):
                if content.__array_interface__ == view:
                    self._kept.append(self._kept.pop(place))
                    return name
            name = self._kept.pop(0)[1] if len(self._kept) == 2 else f"kept{len(self._kept)}"
            self._kept.append((value.content, name))
        self._machine.SetVar(name, _share(value))
        return name


def _type(shape: Shape, element: str, public: bool = False) -> str:
    inner = element if public else f"!pphlo.secret<{element}>"
    return f"tensor<{'x'.join([*map(str, shape), inner])}>"


@lru_cache(maxsize=1024)
def _executable(
    code: str, names: tuple[str, ...], types: tuple[str, ...], shape: Shape, element: str
) -> Any:
    out = _type(shape, element)
    arguments = ", ".join(f"%x{place}: {kind}" for place, kind in enumerate(types))
    body = code.format(*types, out=out, public=_type(shape, "i64", public=True))
    text = (
        f'module attributes {{pphlo.version = "{libspu._get_version()}"}} {{\n'
        f"func.func @main({arguments}) -> {out} {{\n{body}\nreturn %out : {out}\n}}}}"
    )
    return libspu.Executable("main", list(names), ["out"], text)


def _share(value: Value) -> Any:
    """Wrap a value in SPU's protobuf messages ValueMetaProto and ValueChunkProto."""
    content = np.ravel(value.content).view(np.uint8).data
    share = libspu.Share()
    share.meta = b"".join(
        [
            _number(1, int(_DATA_TYPES[value.element])),
            _number(3, int(libspu.VIS_SECRET)),
            _bytes(4, b"".join(_number(1, length) for length in value.content.shape)),
            _bytes(5, value.storage.encode()),
        ]
    )
    share.share_chunks = [
        _bytes(3, content[at : at + _CHUNK_BYTES], _number(1, len(content)) + _number(2, at))
        for at in range(0, len(content), _CHUNK_BYTES)
    ]
    return share


def _content(serialized: bytes) -> bytes:
    chunk = libspu.ValueChunk()
    chunk.ParseFromString(serialized)
    return bytes(chunk.content)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _bytes(field: int, content: bytes | memoryview, before: bytes = b"") -> bytes:
    return b"".join([before, _varint(field << 3 | 2), _varint(len(content)), content])


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _silence() -> None:
    options = libspu.logging.LogOptions()
    options.enable_console_logger = False
    options.system_log_path = os.devnull
    options.log_level = libspu.logging.LogLevel.ERROR
    libspu.logging.setup_logging(options)
