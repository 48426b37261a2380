"""The host's side of src/wire/agent_protocol.h, as far as the benchmark needs it."""

import os
import socket
import struct
from enum import IntEnum
from pathlib import Path

from vmm import DEADLINE_S, BenchError

VERSION = 1
PORT = 1024
HOST_PORT_LOG = 1
PATH = "/vmfork-agent"
MAX_PAYLOAD = 64 << 10
STDIN_WINDOW = 256 << 10
HEADER = struct.Struct("<II")


class Frame(IntEnum):
    BOOT = 1
    CLONED = 2
    EXEC = 3
    OK = 32
    STDIN = 48
    STDOUT = 64
    STDIN_ACK = 66
    EXIT = 67


def receive(stream: socket.socket, size: int) -> bytes:
    stream.settimeout(DEADLINE_S)
    data = b""
    while len(data) < size:
        if not (more := stream.recv(size - len(data))):
            raise BenchError("the guest's agent closed the connection")
        data += more
    return data


def expect(stream: socket.socket, wanted: Frame) -> bytes:
    kind, size = HEADER.unpack(receive(stream, HEADER.size))
    payload = receive(stream, size)
    if kind != wanted:
        raise BenchError(f"the guest's agent sent frame {kind}, {payload!r}, not {wanted.name}")
    return payload


def request(stream: socket.socket, kind: Frame, fields: list[str]) -> None:
    payload = "".join(f"{field}\0" for field in [f"version={VERSION}", *fields]).encode()
    stream.sendall(HEADER.pack(kind, len(payload)) + payload)
    expect(stream, Frame.OK)


def identity() -> list[str]:
    name = os.urandom(6).hex()
    return [f"id={name}", f"hostname={name}", "parent=", "index=0", f"seed={os.urandom(32).hex()}"]


def await_output(stream: socket.socket, wanted: bytes) -> None:
    """Follows a command, which is to print `wanted` in one write, to its successful end."""
    output = expect(stream, Frame.STDOUT)
    status, _ = struct.unpack("<II", expect(stream, Frame.EXIT))
    if status or output != wanted:
        raise BenchError(f"a guest's command printed {output!r} and exited with status {status}")


def feed(stream: socket.socket, size: int) -> None:
    """Sends `size` zeros to a command, and waits until it has taken them."""
    frame = HEADER.pack(Frame.STDIN, MAX_PAYLOAD) + bytes(MAX_PAYLOAD)
    sent = taken = 0
    while taken < size:
        if sent < size and sent + MAX_PAYLOAD - taken <= STDIN_WINDOW:
            stream.sendall(frame)
            sent += MAX_PAYLOAD
        else:
            taken += int.from_bytes(expect(stream, Frame.STDIN_ACK), "little")
    stream.sendall(HEADER.pack(Frame.STDIN, 0))


def drain(stream: socket.socket, size: int) -> None:
    """Reads `size` bytes of a command's output, and its end."""
    while size > 0:
        size -= len(expect(stream, Frame.STDOUT))
    expect(stream, Frame.EXIT)


def make_initramfs(agent: Path) -> bytes:
    """As src/daemon/host/boot_files.c does."""
    archive = b""
    for name, mode, data in (PATH[1:], 0o100755, agent.read_bytes()), ("TRAILER!!!", 0, b""):
        numbers = 1, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0
        header = "070701" + "".join(f"{number:08x}" for number in numbers) + name + "\0"
        for part in header.encode(), data:
            archive += part + bytes(-len(part) % 4)
    return archive
