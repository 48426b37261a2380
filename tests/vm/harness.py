"""Stores and VMs, driven through vmctl as a user would drive them."""

import contextlib
import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

from clients import DEADLINE, Client, Connection, Terminal
from sanitizers import assert_no_reports

ROOT = Path(__file__).resolve().parents[2]
LONG = os.environ.get("VMFORK_TEST_LONG") == "1"
EMULATED = os.environ.get("VMFORK_LAB") == "emulated"
IS_ARM = os.uname().machine == "aarch64"
# As images name them.
PLATFORM, OTHER_PLATFORM = ("arm64", "amd64") if IS_ARM else ("amd64", "arm64")
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def wait_for(condition, what, deadline=DEADLINE):
    """Returns the first true value of condition(), for changes that announce themselves nowhere."""
    end = time.monotonic() + deadline
    interval = 0.01
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up after {deadline} s waiting for {what}"
        time.sleep(interval)
        interval = min(interval * 2, 1)
    return value


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH: run the tests under tools/lab"
    return Path(path)


def run(*command, status=0, stdin=b"", deadline=DEADLINE, **options):
    """Runs a command to its end, which must be `status` unless that is None."""
    command = [str(word) for word in command]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=deadline, **options)
    result.out = result.stdout.decode(errors="replace").strip()
    result.err = result.stderr.decode(errors="replace").strip()
    assert status in (None, result.returncode), (
        f"{shlex.join(command)[:1000]} exited with {result.returncode}, not {status}\n"
        f"stdout: {result.out[-2000:]}\nstderr: {result.err[-2000:]}"
    )
    return result


def read_proc(path, read=Path.read_text):
    """Whatever is under /proc may vanish at any moment, and then reads as empty."""
    try:
        return read(Path(path))
    except (FileNotFoundError, ProcessLookupError):
        return ""


def proc_status(process):
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def private_memory(pid):
    return int(proc_status(pid)["RssAnon"][0]) * KIB


def holds_file_below(process, directory):
    descriptors = read_proc(process / "fd", os.listdir)
    held = [read_proc(process / "fd" / number, os.readlink) + "/" for number in descriptors]
    return any(f"{directory}/" in text for text in [*held, read_proc(process / "maps")])


def is_alive(pid):
    status = read_proc(f"/proc/{pid}/status")
    return bool(status) and "\nState:\tZ" not in status


def kill(pid):
    """Kills a process that belongs to a test's store, and waits until it is dead."""
    with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(pid)
        stack.callback(os.close, pidfd)
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        assert select.select([pidfd], [], [], DEADLINE)[0], f"process {pid} survived SIGKILL"


@contextlib.contextmanager
def immutable(path):
    """Makes changes to a directory fail, even for root."""
    run("chattr", "+i", path)
    try:
        yield
    finally:
        run("chattr", "-i", path)


class Store:
    """A store of the tests' own. Its daemon starts on demand."""

    in_use = []  # noqa: RUF012

    def __init__(self, path):
        self.path = Path(path)
        self.socket = self.path / "vmforkd.sock"
        self.env = {**os.environ, "VMFORK_STORE": str(path)}
        self.clients = contextlib.ExitStack()

    def __enter__(self):
        Store.in_use.append(self)
        return self

    def __exit__(self, *_):
        Store.in_use.remove(self)
        try:
            self.clients.close()
            if self.processes():
                self.clear()
                self.vmctl("daemon", "stop")
                wait_for(lambda: not self.processes(), "the daemon and every VMM to exit")
        finally:
            for pid in self.processes():
                kill(pid)
            for entry in self.path.glob("*"):
                if entry.is_dir():
                    shutil.rmtree(entry)
            assert_no_reports()

    def vmctl(self, *arguments, **options):
        return run("vmctl", *arguments, env=self.env, **options)

    def json(self, command, *arguments, **options):
        return json.loads(self.vmctl(command, "--json", *arguments, **options).stdout)

    def doctor_check(self, name):
        checks = self.json("doctor", status=None)["checks"]
        (found,) = [each for each in checks if each["name"] == name]
        return found

    def refuses(self, *arguments, saying, **options):
        """Checks that vmctl fails with one line, which holds each of `saying`."""
        result = self.vmctl(*arguments, status=None, **options)
        assert result.returncode > 0, f"{arguments} ended with {result.returncode}: {result.err}"
        assert result.out == "", f"an error came with output: {result.out}"
        assert len(result.err.splitlines()) == 1, f"not one line: {result.err}"
        for words in saying:
            assert str(words) in result.err, f"{str(words)!r} is missing from: {result.err}"
        return result

    def spawn(self, *arguments):
        """Starts vmctl with pipes for streams."""
        return self.clients.enter_context(Client(["vmctl", *arguments], self.env))

    def spawn_on_terminal(self, *arguments):
        return self.clients.enter_context(Terminal(["vmctl", *arguments], self.env))

    def connect(self):
        """Opens the socket. The daemon must be running."""
        return self.clients.enter_context(Connection(self.socket))

    def call(self, method, **params):
        with Connection(self.socket) as connection:
            return connection.call(method, **params)

    def daemon_pid(self):
        """Starts the daemon if need be."""
        self.vmctl("daemon", "start")
        return self.call("version")["pid"]

    def run(self, *arguments, kind=None, **options):
        return (kind or Vm)(self, self.vmctl("run", "-d", *arguments, **options).out)

    def boot(self, rootfs, *arguments, memory="128M", append="", **options):
        """Boots Linux. Without address randomisation an emulated host translates less code."""
        machine = ("--rootfs", rootfs, "-m", memory, "--append", f"norandmaps {append}".strip())
        return self.run(*machine, *arguments, **options)

    def ids(self):
        return self.vmctl("ps", "-a", "-q").out.split()

    def snapshots(self):
        return sorted(entry.name for entry in self.path.glob("snapshots/*"))

    def clear(self, keep=()):
        """Removes every snapshot, and every VM but those in `keep`."""
        if ids := [found for found in self.ids() if found not in keep]:
            self.vmctl("rm", "-f", *ids)
        for name in self.snapshots():
            self.vmctl("rmsnapshot", name)

    def processes(self, names=("vmforkd", "vmfork-vmm", "vmfork-folder")):
        """Finds this store's processes without asking its daemon: they hold its files."""
        return {
            int(process.name)
            for process in Path("/proc").glob("[0-9]*")
            if read_proc(process / "comm").strip() in names and holds_file_below(process, self.path)
        }

    def contents(self):
        """Every trace of a VM or a snapshot, finished or not."""
        files = {
            str(entry.relative_to(self.path))
            for folder in ("vms", "snapshots", "tmp")
            for entry in self.path.glob(f"{folder}/*")
        }
        return files | {f"process {pid}" for pid in self.processes(["vmfork-vmm"])}

    def used(self):
        """The bytes in use on its file system, which had better be its own."""
        run("sync", "--file-system", self.path)
        usage = os.statvfs(self.path)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def wait_until_empty(self, used):
        """Checks that every file and VMM goes, and that the space in use returns to `used`."""
        wait_for(lambda: not self.contents(), "every file and VMM to go", 30)
        # A file system keeps some of the metadata blocks that it grew.
        wait_for(lambda: self.used() < used + 2 * MIB, "the space to be freed", 30)

    def wait_until_tidy(self):
        wait_for(lambda: not any(self.path.glob("tmp/*")), "tmp/ to be emptied")

    @contextlib.contextmanager
    def unchanged(self):
        """Checks that the block leaves nothing behind, and takes nothing away."""
        self.wait_until_tidy()
        before = self.contents()
        yield
        wait_for(lambda: self.contents() <= before, f"the store to hold only {sorted(before)}", 30)
        # A process may have been on its way out already.
        lost = [gone for gone in before - self.contents() if not gone.startswith("process")]
        assert not lost, f"lost: {lost}"

    def logs(self):
        """Yields the path and the end of each log."""
        for log in [*self.path.glob("*.log"), *sorted(self.path.glob("vms/*/log"))[:8]]:
            with contextlib.suppress(FileNotFoundError):
                yield log, log.read_bytes()[-4000:].decode(errors="replace")

    def threads(self):
        """Yields each VMM, and where its threads are in the kernel, which tells hangs apart."""
        for pid in sorted(self.processes(["vmfork-vmm"]))[:8]:
            tasks = Path(f"/proc/{pid}/task").glob("*")
            files = [task / name for task in tasks for name in ("comm", "schedstat", "stack")]
            yield f"VMM {pid}", "".join(map(read_proc, files))


@contextlib.contextmanager
def store_in(image, mount_point):
    """The loop device goes with the mount, once the kernel has closed the last VMM's files."""
    mount_point.mkdir(exist_ok=True)
    run("mount", "-o", "loop", image, mount_point)
    try:
        with Store(mount_point / "store") as store:
            yield store
    finally:
        run("umount", "--lazy", mount_point)


def store_on(filesystem, scratch, size="2G"):
    image = scratch / "image"
    run("truncate", "-s", size, image)
    run(f"mkfs.{filesystem}", "-q", image)
    return store_in(image, scratch / "mount")


class Vm:
    def __init__(self, store, id):
        self.store = store
        self.id = id
        self.directory = store.path / "vms" / id

    def __str__(self):
        return self.id

    def __repr__(self):
        return f"<VM {self.id}>"

    def inspect(self):
        return json.loads(self.store.vmctl("inspect", self).stdout)

    @property
    def state(self):
        return self.inspect()["state"]

    @property
    def pid(self):
        return self.call("vm.inspect")["pid"]

    def call(self, method, **params):
        """Quicker than vmctl, but the daemon must be running."""
        return self.store.call(method, vm=self.id, **params)

    def children(self, **params):
        """Forks through the socket."""
        ids = self.call("vm.fork", **params)["children"]
        return [type(self)(self.store, child) for child in ids]

    def layers(self):
        return sorted(self.directory.glob("layer-*"))

    def mappings(self):
        """The VMM's mappings of the store's files, each as a dict of what smaps says of it."""
        text = Path(f"/proc/{self.pid}/smaps").read_text()
        pattern = (
            rf"^\S+ (\S+) \S+ \S+ (\d+) +{re.escape(str(self.store.path))}/.*\n((?:[A-Z].*\n)+)"
        )
        return [
            {"access": access, "inode": int(inode)}
            | {key: int(size) * KIB for key, size in re.findall(r"(\w+): +(\d+) kB", fields)}
            for access, inode, fields in re.findall(pattern, text, re.MULTILINE)
        ]

    def do(self, command, *arguments, **options):
        return self.store.vmctl(command, self, *arguments, **options)

    def remove(self):
        self.store.vmctl("rm", "-f", self)

    def fork_many(self, count, *arguments):
        ids = self.store.vmctl("fork", "-n", count, *arguments, self).out.split("\n")
        assert len(set(ids)) == count, f"asked for {count} children and got {ids}"
        return [type(self)(self.store, child) for child in ids]

    def fork(self, *arguments):
        return type(self)(self.store, self.store.vmctl("fork", *arguments, self).out)

    def restore(self, snapshot, *arguments):
        """Starts another VM of the same kind from a snapshot."""
        return self.store.run("--from", snapshot, *arguments, kind=type(self))

    def clone(self, how):
        """Returns a VM that goes on from this instant, by way of one of WAYS_TO_CLONE."""
        if how == "fork":
            return self.fork("--ram", "own")
        if how == "borrow":
            return self.fork("--ram", "borrowed")
        name = f"of-{self.id}"
        self.do("snapshot", name)
        if how == "restore":
            clone = self.restore(name)
        else:
            self.do("rollback", name)
            clone = self
        self.store.vmctl("rmsnapshot", name)
        return clone

    def exec(self, *command, flags=(), **options):
        if "stdin" in options:
            flags = ("-i", *flags)
        try:
            return self.store.vmctl("exec", *flags, self, "--", *command, **options)
        except AssertionError as failure:
            if f"exited with {128 + signal.SIGSEGV}," in str(failure):
                # Only the guest's kernel knows the address and the instruction.
                failure.add_note(self.store.vmctl("exec", self, "dmesg", status=None).out[-2000:])
            raise

    def sh(self, script, **options):
        """Runs a script, which stops at its first failure, and returns its output."""
        return self.exec("sh", "-ec", script, **options).out

    def detach(self, *command, flags=()):
        self.exec(*command, flags=("-d", *flags))

    def spawn(self, script):
        return self.store.spawn("exec", "-i", self, "--", "sh", "-c", script)

    def terminal(self, *command):
        return self.store.spawn_on_terminal("exec", "-it", self, "--", *command)

    def console(self):
        return self.store.connect().open("vm.console", vm=self.id)

    def wait_until(self, script, deadline=DEADLINE):
        """Waits until a script succeeds in the guest."""
        self.exec("sh", "-c", f"until {script}; do sleep 0.2; done", deadline=deadline)


# Taken in turn from a booted VM, the first is own, and each of the others starts from the last.
WAYS_TO_CLONE = ("fork", "borrow", "restore", "rollback")


class Stack:
    def __init__(self, store, directory, name):
        self.store, self.directory, self.name = store, directory, name

    def do(self, *arguments, **options):
        return self.store.vmctl(
            "compose", "-p", self.name, *arguments, cwd=self.directory, **options
        )

    def vms(self):
        listed = json.loads(self.do("ps", "-a", "--json").out)
        return {vm["service"]: Vm(self.store, vm["id"]) for vm in listed}

    def fork(self, name):
        assert self.do("fork", name).out == name
        return Stack(self.store, self.directory, name)
