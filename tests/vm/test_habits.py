"""What people type because Docker has taught them to."""

import io
import re
import tarfile

import pytest
from harness import Vm
from probe import start_probe


@pytest.mark.weight(5)
def test_dockers_options_and_commands_do_what_they_do_there(store, layout, busybox_layer):
    image = layout.add([busybox_layer], config={"ExposedPorts": {"80/tcp": {}, "53/udp": {}}})
    script = "trap 'echo usr1' USR1; echo one; echo two; while :; do sleep inf & wait; done"
    options = "-P --hostname box --add-host db:10.0.0.9 --dns 192.0.2.1 --read-only --tmpfs /mnt"
    options += " --sysctl net.core.somaxconn=77 --ulimit nofile=99:199 -m 128m --name old"
    vm = Vm(store, store.vmctl("run", "-d", *options.split(), image, "sh", "-c", script).out)
    assert sorted(port["guest"] for port in vm.inspect()["ports"]) == [53, 80]
    assert vm.sh("""
        hostname; grep -o ".*db" /etc/hosts; tail -n 1 /etc/resolv.conf; ulimit -n
        cat /proc/sys/net/core/somaxconn; touch /mnt/a; touch /var/a 2>/dev/null || echo read-only
    """).split() == ["box", "10.0.0.9", "db", "nameserver", "192.0.2.1", "99", "77", "read-only"]
    assert "sleep inf" in vm.do("top").out

    logs = store.spawn("logs", "-f", "--tail", "1", vm)
    logs.expect("two")
    vm.do("kill", "-s", "USR1")
    logs.expect("usr1")
    assert vm.do("logs", "--tail", "2").out.split() == ["two", "usr1"]
    stamp, word = vm.do("logs", "-t", "-n", "1").out.split()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", stamp) and word == "usr1"
    assert vm.do("logs", "--since", stamp).out == "usr1"
    assert "one" in vm.do("logs", "--since", "1h").out
    assert vm.do("logs", "--since", "2999-01-01").out == ""

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("dir/file")
        entry.size = 4
        tar.addfile(entry, io.BytesIO(b"data"))
    store.vmctl("cp", "--chown", "app", "-", f"{vm}:/mnt", stdin=archive.getvalue())
    assert vm.sh("stat -c %U:%a /mnt; stat -c %U /mnt/dir/file").split() == ["root:1777", "app"]
    with tarfile.open(fileobj=io.BytesIO(store.vmctl("cp", f"{vm}:/mnt/dir", "-").stdout)) as tar:
        assert tar.extractfile("dir/file").read() == b"data"

    vm.do("rename", "new")
    vm.do("restart", "-t", "0")
    assert store.vmctl("exec", "new", "ls", "/mnt").out == ""
    vm.do("kill")
    assert vm.do("inspect", "-f", "{{.State.Status}} {{.State.ExitCode}}").out == "stopped 137"


@pytest.mark.probe
def test_formats_name_fields(store):
    vm = start_probe(store, "--name", "first", "-l", "a.b=c")
    vm.do("pause")
    vm.do("unpause")
    template = "{{.ID}} {{ .Names }} {{.State.Running}} {{.labels.a.b}} {{json .Config.Labels}}"
    assert vm.do("inspect", "-f", template).out == f'{vm} first true c {{"a.b":"c"}}'
    table = store.vmctl("ps", "--format", r"table {{.name}}\t{{.cpus}}").out
    assert table.splitlines() == ["NAME    CPUS", "first   1"]
    store.refuses("ps", "--format", "{{.colour}}", saying=["colour"])
    store.refuses("ps", "--format", "{{if .name}}", saying=["{{.FIELD}}"])
    assert re.search(r"(?i)vms +1 ", store.vmctl("system", "df").out)


@pytest.mark.probe
@pytest.mark.parametrize(
    "words, saying",
    [
        ("run --mount type=bind oci:absent", "-v HOST:GUEST"),
        ("run --init oci:absent", "leave Docker's --init out"),
        ("run -h box oci:absent", "--hostname"),
        ("run --privileged oci:absent", "kernel of its own"),
        ("start -a vm", "vmctl logs"),
        ("container ls", "vmctl ps"),
        ("system prune", "vmctl prune"),
        ("logs --since yesterday vm", "yesterday"),
    ],
)
def test_what_is_lacking_or_different_names_our_way(store, words, saying):
    store.refuses(*words.split(), saying=[saying])
