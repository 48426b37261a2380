"""An ordinary user, who may use /dev/kvm and /dev/net/tun as on a desktop."""

import contextlib
import functools
import os
import shutil
from pathlib import Path

from harness import program, run
from sanitizers import directory

USER = 4242
HELPERS = ("vmfork-vmm", "vmfork-agent", "vmfork-convert", "vmfork-folder", "vmlinux")


@functools.cache
def as_user(daemon):
    """A directory whose vmctl runs as the user. It has copies, as the build may be out of reach."""
    copies, wrapper = directory("programs"), directory("user") / "vmctl"
    for name in ("vmctl", "libvmfork.so.0", "vmforkd", *HELPERS):
        shutil.copy(daemon.with_name(name), copies)
    become = f"{program('setpriv')} --reuid={USER} --regid={USER} --clear-groups"
    wrapper.write_text(f'#!/bin/sh\nexec {become} {copies}/vmctl "$@"\n')
    wrapper.chmod(0o755)
    return wrapper.parent


@contextlib.contextmanager
def device_of_mode(device, mode):
    """Changes a copy, since the native lab shares /dev with its host."""
    copy = Path(os.environ["TMPDIR"], f"{Path(device).name}-{mode:o}")
    run("cp", "-a", device, copy)
    copy.chmod(mode)
    run("mount", "--bind", copy, device)
    try:
        yield
    finally:
        run("umount", "--lazy", device)
        copy.unlink()


@contextlib.contextmanager
def ordinary_user(store, home):
    """The store and `home` become the user's, and so does each vmctl that the store runs."""
    run("chown", "-R", f"{USER}:{USER}", store.path, home)
    store.env |= {"PATH": f"{as_user(program('vmforkd'))}:{store.env['PATH']}", "HOME": str(home)}
    with device_of_mode("/dev/kvm", 0o666), device_of_mode("/dev/net/tun", 0o666):
        yield
