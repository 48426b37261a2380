"""Runs the emulator, carries the session's streams, and watches the heartbeat.

Usage: emulate.py WORK-DIRECTORY TERMINAL ADDRESS COMMAND...

Each stream has a virtio-serial port of QEMU's, or with an ADDRESS, a TCP connection to that. On a
fourth, host-emulated sends the lines `time`, `alive`, `stdout BYTES`, `stderr BYTES` and
`exit STATUS`. Exits with the session's status.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from pathlib import Path

LAB_FAILED = 99
PORTS = {"control": 7000, "stdin": 7001, "stdout": 7002, "stderr": 7003}
BOOT_SECONDS = 300
SILENCE_SECONDS = 30
CHUNK = 1 << 16

Ports = dict[str, socket.socket]


class LabError(Exception):
    """The emulated host itself failed, as opposed to the command in it."""


class Output(threading.Thread):
    """Copies a port to one of our descriptors, counting the bytes."""

    def __init__(self, port: socket.socket, fd: int) -> None:
        super().__init__(daemon=True)
        self.port = port
        self.fd = fd
        self.copied = 0
        self.ended = False
        self.progress = threading.Condition()

    def run(self) -> None:
        try:
            while data := self.port.recv(CHUNK):
                self.write(data)
        except BrokenPipeError:
            os.kill(os.getpid(), signal.SIGPIPE)
        finally:
            with self.progress:
                self.ended = True
                self.progress.notify()

    def write(self, data: bytes) -> None:
        while data:
            select.select([], [self.fd], [])  # The caller's descriptor may be non-blocking.
            written = os.write(self.fd, data)
            data = data[written:]
            with self.progress:
                self.copied += written
                self.progress.notify()

    def drain(self, length: int) -> None:
        with self.progress:
            self.progress.wait_for(lambda: self.ended or self.copied >= length)
        if self.copied < length:
            raise LabError("lost the end of the command's output")


def send_input(port: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, CHUNK)):
            port.sendall(data, socket.MSG_NOSIGNAL)
    # Only a half-close: on a hang-up QEMU drops what it has not yet read.
    with contextlib.suppress(OSError):
        port.shutdown(socket.SHUT_WR)


def hear_from(control: socket.socket, booted: bool) -> None:
    """Waits until the host has sent something, and prods it for each second of silence.

    QEMU 7.2 clears a bit of its pending interrupts without a lock when a nested guest exits, and
    so can lose the host's timer interrupt. It stays in the APIC until any other arrives.
    """
    patience = SILENCE_SECONDS if booted else BOOT_SECONDS
    # Counted in ticks, so that time spent suspended is not held against the host.
    for _ in range(patience):
        if select.select([control], [], [], 1)[0]:
            return
        if booted:
            with contextlib.suppress(BrokenPipeError):
                control.sendall(b"\n", socket.MSG_NOSIGNAL)
    raise LabError(f"is stuck: no heartbeat for {patience} seconds")


def messages(control: socket.socket) -> Iterator[str]:
    """Yields the control port's lines for as long as the host keeps sending them."""
    booted = False
    pending = b""
    while True:
        hear_from(control, booted)
        data = b""
        # A reset is an end with a prod left unread.
        with contextlib.suppress(ConnectionResetError):
            data = control.recv(CHUNK)
        if not data:
            raise LabError("crashed")
        booted = True
        *lines, pending = (pending + data).split(b"\n")
        yield from (line.decode() for line in lines)


def supervise(ports: Ports, work: Path) -> int:
    outputs = {"stdout": Output(ports["stdout"], 1), "stderr": Output(ports["stderr"], 2)}
    for output in outputs.values():
        output.start()
    threading.Thread(target=send_input, args=[ports["stdin"]], daemon=True).start()

    results: dict[str, int] = {}
    for message in messages(ports["control"]):
        match message.split():
            case ["time"]:
                ports["control"].sendall(f"{time.time():.6f}\n".encode(), socket.MSG_NOSIGNAL)
                # The emulator has it open by now, so its space comes back however the lab ends.
                (work / "disk").unlink()
            case [name, value]:
                results[name] = int(value)
        if results.keys() == {"exit", *outputs}:
            break
    for name, output in outputs.items():
        output.drain(results[name])
    return results["exit"]


def start(command: list[str], log: Path, fds: list[int]) -> subprocess.Popen[bytes]:
    with log.open("ab") as console:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *command],
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=fds,
            start_new_session=True,
        )


def start_qemu(command: list[str], log: Path) -> tuple[subprocess.Popen[bytes], Ports]:
    ports = {}
    fds = []
    command = [*command, "-serial", "stdio", "-device", "virtio-serial-pci"]
    for name in PORTS:
        ports[name], theirs = socket.socketpair()
        fds.append(theirs.detach())
        command += ["-chardev", f"socket,id={name},fd={fds[-1]}"]
        command += ["-device", f"virtserialport,chardev={name},name={name}"]
    qemu = start(command, log, fds)
    for fd in fds:
        os.close(fd)
    return qemu, ports


def accept_ports(address: str, emulator: subprocess.Popen[bytes]) -> Ports:
    listeners = {name: socket.create_server((address, port)) for name, port in PORTS.items()}
    ended = os.pidfd_open(emulator.pid)
    ports = {}
    for name, listener in listeners.items():
        if (
            listener.fileno()
            not in select.select([listener.fileno(), ended], [], [], BOOT_SECONDS)[0]
        ):
            raise LabError("did not boot")
        ports[name] = listener.accept()[0]
    return ports


def main() -> int:
    work, terminal, address, command = Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    if terminal:
        tty.setraw(0, termios.TCSANOW)  # tools/lab restores it.

    log = work / "console"
    emulator, ports = (start(command, log, []), {}) if address else start_qemu(command, log)
    try:
        return supervise(ports or accept_ports(address, emulator), work)
    except (LabError, ConnectionError) as error:
        reason = error if isinstance(error, LabError) else "crashed"
        lines = log.read_text(errors="replace").splitlines()[-60:]
        lines.append(f"lab: the emulated host {reason}; above is the end of its console")
        print(*lines, sep="\r\n" if terminal else "\n", file=sys.stderr)
        return LAB_FAILED
    finally:
        emulator.kill()
        emulator.wait()


if __name__ == "__main__":
    sys.exit(main())
