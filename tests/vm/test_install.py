"""vmfork as tests/install/prepare has installed and packaged it, from a clone that is gone."""

import os
import re
from pathlib import Path

import pytest
from clients import Client
from containers import RUNTIME, Containerd
from harness import MIB, run, wait_for
from probe import Probe, probe_options, start_probe

SYSTEM_PATH = "/usr/sbin:/usr/bin"

# In a mount namespace, with the package installed on an overlay of this machine's own files.
WITH_PACKAGE = """
    for top in usr etc var; do
        mkdir -p $SCRATCH/$top/upper $SCRATCH/$top/work
        mount -t overlay -o lowerdir=/$top,upperdir=$SCRATCH/$top/upper,workdir=$SCRATCH/$top/work \
            overlay /$top
    done
    rm -f /etc/shadow /etc/gshadow  # A lab that an ordinary user has started cannot read them.
    dpkg --no-triggers --install $PACKAGE >&2
    getent group vmfork >&2
    getent passwd vmfork-sandbox >&2
    test -L /etc/systemd/system/multi-user.target.wants/vmforkd.service
"""
USE = """
    cc "$PREFIX/share/doc/vmfork/examples/fork.c" $(pkg-config --cflags --libs vmfork) -o example
    child=$(./example "$ROOTFS")
    vmctl run -d -m 128M --rootfs "$ROOTFS" --name parent >&2
    vmctl exec parent sh -c 'echo kept >/run/note'
    vmctl exec $(vmctl fork parent) cat /run/note
    vmctl exec $child echo forked
    readlink /proc/$(vmctl doctor --json | sed -n 's/.*"daemon_pid": *\\([0-9]*\\).*/\\1/p')/exe
    vmctl rm -f $(vmctl ps -q) >&2
    vmctl daemon stop
"""


@pytest.fixture
def prefix(installed):
    return installed / "prefix"


def environment(store, prefix):
    return {
        "PATH": f"{prefix}/bin:{SYSTEM_PATH}",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "PREFIX": prefix,
        "TMPDIR": os.environ["TMPDIR"],
        "VMFORK_STORE": store.path,
    }


@pytest.mark.weight(6)
@pytest.mark.parametrize("way", ["meson", "package"])
def test_it_runs_forks_and_builds_an_example(store, scratch, installed, prefix, busybox, way):
    script, prefix = (USE, prefix) if way == "meson" else (WITH_PACKAGE + USE, "/usr")
    given = {"SCRATCH": scratch, "PACKAGE": installed / "vmfork.deb", "ROOTFS": busybox}
    options = {"cwd": scratch, "env": environment(store, prefix) | given, "deadline": 500}
    output = run("unshare", "--mount", "sh", "-ec", script, **options).out
    assert output.split() == ["kept", "forked", f"{prefix}/libexec/vmfork/vmforkd"]


@pytest.mark.probe
def test_removing_the_package_stops_every_unit(installed, prefix):
    script = run("dpkg-deb", "--info", installed / "vmfork.deb", "prerm").out
    stopped = " ".join(re.findall("deb-systemd-invoke stop (.*) >", script)).replace("'", "")
    assert sorted(stopped.split()) == sorted(os.listdir(prefix / "lib/systemd/system"))


@pytest.mark.probe
@pytest.mark.weight(2)
def test_cplusplus_links_with_the_static_library(store, scratch, prefix):
    (scratch / "a.cc").write_text(
        "#include <vmfork.h>\n"
        'extern "C" void read_full() {}\n'
        "int main() {\n"
        "  vmfork_store *store;\n"
        "  vmfork_open_options options{sizeof(options), 1, {}, 0};\n"
        "  return vmfork_open(&options, &store, nullptr) ||\n"
        '         vmfork_call(store, "version", 0, 0, 0);\n'
        "}\n"
    )
    flags = "-Wall -Wextra -pedantic -Werror $(pkg-config --cflags --libs --static vmfork)"
    script = f"g++ a.cc -Wl,-Bstatic {flags} -Wl,-Bdynamic && ./a.out && ldd a.out"
    assert "vmfork" not in run("sh", "-ec", script, cwd=scratch, env=environment(store, prefix)).out
    assert store.processes()


@pytest.mark.probe
def test_the_manual_has_every_command_and_no_warning(store, prefix):
    pages = {page.name: page for page in prefix.glob("share/man/*/*")}
    assert sorted(pages) == ["libvmfork.3", "vmctl.1", "vmfork-sandboxd.8", "vmforkd.8"]
    for name, page in pages.items():
        shown = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page)
        assert shown.err == ""
        pages[name] = shown.out
    for command in store.json("help")["commands"]:
        assert command["usage"] in pages["vmctl.1"]
    for daemon in ("vmforkd", "vmfork-sandboxd"):
        for option in re.findall(r"--[\w-]+", run(daemon, "--help").out):
            assert option in pages[f"{daemon}.8"]


@pytest.mark.probe
def test_bash_and_zsh_complete_commands_options_and_names(store, prefix, probe):
    probe.do("snapshot", "point")
    bash = (
        f". {prefix}/share/bash-completion/completions/vmctl; COMP_WORDS=(vmctl $@) COMP_CWORD=$#"
    )
    for typed, offered in {
        "hib": "hibernate",
        "compose -p x fo": "fork",
        "fork --pa": "--paused",
        "fork --ram b": "borrowed",
        "rm -f other f": "first",
        "rollback first p": "point",
        "exec first f": "",
    }.items():
        script = f'{bash}; _vmctl vmctl; echo "${{COMPREPLY[@]}}"'
        assert run("bash", "-c", script, "-", *typed.split(), env=store.env).out == offered

    zsh = "words=(vmctl fork f) CURRENT=3; compadd() { print -r -- ${(P)2} }; f() { . $1 }; f $1"
    completion = prefix / "share/zsh/site-functions/_vmctl"
    assert run("zsh", "-fc", zsh, "-", completion, env=store.env).out == "first"


@pytest.fixture
def cgroup(tmp_path):
    """One of its own, since systemd takes over all that is in the group where it starts."""
    run("mount", "-t", "cgroup2", "cgroup2", tmp_path)
    path = tmp_path / f"vmfork-test-{os.urandom(4).hex()}"
    path.mkdir()
    (tmp_path / "cgroup.subtree_control").write_text("+cpu +io +memory +pids")
    yield path
    (path / "cgroup.kill").write_text("1")
    wait_for(lambda: "populated 0" in (path / "cgroup.events").read_text(), "an empty group")
    run("find", path, "-depth", "-type", "d", "-delete")
    run("umount", tmp_path)


# As PID 1 of namespaces of its own, with none of this machine's units. Nothing else may ever be in
# its cgroup, which could then not hand down its controllers.
ENTER = 'echo 0 >"$1"/cgroup.procs; exec unshare --cgroup sh -ec "$0"'
SYSTEMD = """
    mkdir -p /run/systemd
    mount -t tmpfs tmpfs /run/systemd
    mount -t tmpfs tmpfs /var/lib
    mount -t tmpfs tmpfs /sys/fs
    mkdir /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    exec /lib/systemd/systemd --system --unit vmforkd.service --log-level warning
"""


@pytest.fixture
def beside(cgroup, store, scratch, prefix, service):
    """The words that run a command beside systemd, which runs the installed units with the test's
    store and root's group."""
    for unit in prefix.glob("lib/systemd/system/*"):
        text = unit.read_text().replace("/var/lib/vmfork", str(store.path))
        text = re.sub("(User|SupplementaryGroups|ProtectSystem)=.*", "", text)
        text = text.replace("/etc/vmfork/tokens", str(service.token_file))
        (scratch / unit.name).write_text(text.replace("--group vmfork", "--group root"))
    for target in ("sysinit", "basic", "sockets", "shutdown"):
        (scratch / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    env = {"container": "test", "SYSTEMD_UNIT_PATH": f"/run/systemd/transient:{scratch}"}
    env |= {"PATH": SYSTEM_PATH, "SYSTEMD_GENERATOR_PATH": "/dev/null"}
    unshare = ["unshare", "--mount", "--ipc", "--uts", "--pid", "--kill-child", "--mount-proc"]
    client = Client([*unshare, "sh", "-ec", ENTER, SYSTEMD, cgroup], env)
    outer = store.clients.enter_context(client).process.pid
    wait_for(store.socket.exists, "systemd to listen")
    (pid,) = Path(f"/proc/{outer}/task/{outer}/children").read_text().split()
    return ["nsenter", "--target", pid, "--mount", "--pid"]


@pytest.mark.weight(8)
def test_systemd_delegates_to_vms_which_outlive_a_restart_and_hibernate_at_shutdown(
    cgroup, store, beside, service
):
    def systemctl(*words):
        return run(*beside, "systemctl", *words).out

    probe = start_probe(store, "--host-memory", "300M")
    (group,) = cgroup.glob("machine.slice/vmfork-*.service")
    assert systemctl("show", "--value", "-pDelegate", group.name) == "yes"
    assert not list(cgroup.glob("vmfork-*"))

    before = (store.daemon_pid(), probe.pid, probe.count())
    systemctl("daemon-reload")
    systemctl("restart", "vmforkd")
    assert (
        store.daemon_pid() == int(systemctl("show", "--value", "-pMainPID", "vmforkd")) != before[0]
    )
    assert (probe.pid, probe.count()) == (before[1], before[2] + 1)
    assert f"{300 * MIB}\n" in [limit.read_text() for limit in group.glob("*/*/memory.max")]

    service.address = "127.0.0.1:7070"
    for verb in ("start", "reload", "stop"):
        systemctl(verb, "vmfork-sandboxd.service")
        assert service.ids() == []

    systemctl("start", "shutdown.target")
    assert not store.processes()
    assert not group.exists()
    assert (probe.state, probe.count()) == ("hibernated", before[2] + 2)


@pytest.mark.weight(5)
def test_under_systemd_the_running_vms_of_0_3_0_keep_their_cgroups(
    cgroup, store, beside, installed
):
    def old(*arguments):
        return run(*beside, installed / "releases/0.3.0/vmctl", *arguments, env=store.env).out

    store.call("version")
    run(*beside, "systemctl", "stop", "vmforkd.socket", "vmforkd.service")
    probe = Probe(store, old("run", "-d", *probe_options(), "--host-memory", "300M"))
    old("daemon", "stop")
    run(*beside, "systemctl", "start", "vmforkd.socket")

    probe.do("update", "--host-memory", "400M")
    assert f"{400 * MIB}\n" in [limit.read_text() for limit in cgroup.glob("vmfork-*/*/memory.max")]
    assert probe.fork().count() == probe.count()

    store.clear()
    run(*beside, "systemctl", "restart", "vmforkd")
    store.call("version")
    assert not list(cgroup.glob("vmfork-*"))
    assert list(cgroup.glob("machine.slice/vmfork-*.service"))


@pytest.mark.weight(6)
def test_the_shim_has_systemd_make_a_containers_cgroup_in_its_slice(
    cgroup, store, beside, scratch, busybox_directory
):
    server = Containerd(store, scratch)
    server.start([*beside, "--cgroup"])
    try:
        place = ("--cgroup", "pods-a.slice:cri:one", "--cpus", "0.75", "--memory-limit", 128 * MIB)
        source = ("--rootfs", busybox_directory, "one", "sleep", "inf")
        server.ctr("run", "-d", "--null-io", *RUNTIME, *place, *source)
        (vm,) = server.vms()
        scope = cgroup / "pods.slice/pods-a.slice/cri-one.scope"
        assert (scope / "cpu.max").read_text() == "75000 100000\n"
        vm.do("hibernate")
        vm.do("wake")
        processes = (scope / "cgroup.procs").read_text().split()
        assert "vmfork-vmm\n" in [Path(f"/proc/{pid}/comm").read_text() for pid in processes]
        server.remove("one")
        wait_for(lambda: not scope.exists(), "the scope to go")
    finally:
        server.kill()
