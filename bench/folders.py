"""A folder of the host's in a Linux guest, beside virtiofsd under QEMU."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from linux import MEMORY_MIB, Linux, VmforkLinux, build_root
from linux_peers import QemuLinux
from qemu import Qemu
from scenarios import Plan, Sample, Series
from throughput import dd, time_ms
from vmfork import Vmfork

from vmm import Vmm, spawn

NAME = "folders"
TITLE = "git status, a write and a read in a shared folder"

VIRTIOFSD = Path("/usr/lib/qemu/virtiofsd")
# With the second, a guest never sees the host's edits.
LIVE, NOT_LIVE = "virtiofsd", "virtiofsd-always"
CACHE_MODES = {LIVE: "auto", NOT_LIVE: "always"}
FILES_IN_DIRECTORY = 25
# Between two commands, as if they were typed.
THINKING_S = 2


def shell(script: str) -> list[str]:
    return ["/bin/sh", "-c", f"{script} && echo hello"]


STATUS = shell('changes=$(git -C /mnt status --porcelain) && [ -z "$changes" ]')
FORGET = shell("sync && echo 3 >/proc/sys/vm/drop_caches")


def make_root(work: Path) -> Path:
    """Busybox, and the host's git."""
    tree, root, git = work / "tree", work / "root.ext4", "/usr/bin/git"
    shutil.copytree(build_root().with_name("rootfs"), tree, symlinks=True)
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", git], text=True))
    subprocess.run(["cp", "-L", "--parents", git, *libraries, tree], check=True)
    subprocess.check_output(["mke2fs", "-qt", "ext4", "-d", tree, root, "64M"])
    return root


def make_repository(path: Path, files: int) -> None:
    for number in range(files):
        file = path / f"package-{number // FILES_IN_DIRECTORY}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 100)
    (path / ".gitignore").write_text("data\n")
    git = ["git", "-C", str(path), "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
    for command in "init -q", "add .", "commit -qm files":
        subprocess.run([*git, *command.split()], check=True)


def boot_qemu(peer: Qemu, root: Path, folder: Path, cache: str, stack: ExitStack) -> Linux:
    address = folder.with_suffix(".socket")
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        options = [f"--fd={listener.fileno()}", "-o", f"source={folder}", "-o", f"cache={cache}"]
        command = [str(VIRTIOFSD), "-o", "log_level=warn", *options]
        spawn(stack, command, pass_fds=[listener.fileno()])
    devices = f"""
        -object memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on -machine memory-backend=ram
        -chardev socket,id=folder,path={address}
        -device vhost-user-fs-device,chardev=folder,tag=folder
    """
    guest = QemuLinux(peer, root, stack, lends=False, more=devices.split())
    guest.boot()
    guest.run(shell("mount -t virtiofs folder /mnt"))
    return guest


def play(guest: Linux, mib: int) -> Sample:
    def timed(command: list[str], is_cached: bool = False) -> float:
        if is_cached:
            time.sleep(THINKING_S)
        else:
            guest.run(FORGET)
            os.sync()
        return time_ms(partial(guest.run, command))

    figures = {
        "status_cold_ms": timed(STATUS),
        "status_again_ms": timed(STATUS, is_cached=True),
        "write_ms": timed(dd(f"if=/dev/zero of=/mnt/data count={mib}")),
        "read_ms": timed(dd("if=/mnt/data of=/dev/null")),
    }
    guest.run(shell("rm /mnt/data"))
    return Sample(figures)


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    root, repository = make_root(work), work / "repository"
    make_repository(repository, plan.folder_files)

    def own_copy(name: str) -> Path:
        subprocess.run(["cp", "-a", repository, work / name], check=True)
        return work / name

    with ExitStack() as stack:
        mount = {"type": "bind", "source": str(own_copy("ours")), "path": "/mnt"}
        ours = VmforkLinux(vmfork, root, stack, mounts=[mount])
        ours.boot()
        guests: dict[str, Linux] = {vmfork.name: ours}
        for peer in peers:
            if isinstance(peer, Qemu) and VIRTIOFSD.exists():
                for name, cache in CACHE_MODES.items():
                    guests[name] = boot_qemu(peer, root, own_copy(name), cache, stack)
        rounds = plan.samples // 2 + 1
        print(f"{NAME}: {rounds + 1} rounds with {' and '.join(guests)}", file=sys.stderr)

        samples: dict[str, list[Sample]] = {name: [] for name in guests}
        for _round in range(rounds + 1):
            for name, guest in guests.items():
                samples[name].append(play(guest, plan.transfer_mib))
    return {name: Series(rest, first) for name, (first, *rest) in samples.items()}
