"""Running an image: its files and configuration as the guest sees them, and what run adds."""

import json

import pitfalls
import pytest
from harness import GIB, Vm, run, wait_for
from images import file, layer, parse_listing, publish, registry

SMALL = ("-m", "128M", "--append", "norandmaps")
SECOND_NS = 10**9


@pytest.mark.weight(4)
def test_one_command_runs_an_image_from_a_registry(store, layout, scratch, busybox_layer):
    config = {"Entrypoint": ["sh", "-c"], "Cmd": ["list-tree /t; echo done >&2; exit 7"]}
    source = layout.add([busybox_layer, *pitfalls.LAYERS], config=config)
    with registry(scratch) as host:
        name = publish(source, "tar+zstd", host, scratch)
        result = store.vmctl("run", "--rm", *SMALL, "--image", name, status=7)
    seen = {f"t/{path}": listed for path, listed in parse_listing(result.stdout).items()}
    assert seen | {"t": pitfalls.EXPECTED["t"]} == pitfalls.EXPECTED
    assert result.err.endswith("done")

    # With the registry gone, and with another entrypoint, which drops the image's command.
    again = store.vmctl("run", "--rm", *SMALL, "--image", name, "--entrypoint", "echo")
    assert (again.stdout, again.err) == (b"\n", "")


@pytest.mark.weight(5)
def test_the_configuration_applies_as_in_docker(store, layout, scratch, busybox_layer):
    script = b"""#!/bin/sh
        trap 'exit 42' USR1
        echo "$(id -un) $HOME $PWD $PATH $A $B $C $* $(cat /etc/new/note)" >/tmp/seen
        while :; do sleep 1 & wait; done
    """
    config = {
        "Entrypoint": ["serve"],
        "Cmd": ["replaced"],
        "User": "app",
        "WorkingDir": "/srv/made",
        "Env": ["PATH=/opt:/bin", "A=image", "B=image", "C=image"],
        "StopSignal": "SIGUSR1",
        "Healthcheck": {
            "Test": ["CMD-SHELL", "cat /tmp/seen"],
            "Interval": SECOND_NS,
            "StartPeriod": 100 * SECOND_NS,
            "Retries": 2,
        },
    }
    image = layout.add([busybox_layer, layer(file("opt/serve", script, 0o755))], config=config)
    (scratch / "env").write_text("B=file\n")
    (scratch / "note").write_text("copied")
    for name in ("rw", "ro"):
        (scratch / name).write_text(name * 2048)

    options = ["--image", image, "--wait", "--env-file", "env", "-e", "C=flag", "--disk-size", "3G"]
    options += ["--copy", "note:/etc/new/note", "--disk", "rw", "--disk", "ro:ro"]
    vm = Vm(store, store.vmctl("run", *SMALL, *options, "given", cwd=scratch).out)
    assert vm.inspect()["health"]["status"] == "healthy"
    assert (
        vm.sh("cat /tmp/seen") == "app /home/app /srv/made /opt:/bin image file flag given copied"
    )
    assert int(vm.sh("stat -f -c %b /")) * 4096 > 2.8 * GIB

    # The disks fork with the VM, which needs its image no more.
    root = {"flags": ("-u", "root")}
    store.vmctl("rmi", image)
    vm.sh("printf A >/dev/vdb; sync /dev/vdb; ! printf A >/dev/vdc", **root)
    child = vm.fork()
    child.sh("printf AB >/dev/vdb; sync /dev/vdb", **root)
    heads = "echo 1 >/proc/sys/vm/drop_caches; head -c 3 /dev/vdb; head -c 3 /dev/vdc"
    assert [each.sh(heads, **root) for each in (vm, child)] == ["Awrror", "ABrror"]
    assert (scratch / "rw").read_text() == "rw" * 2048

    child.sh("rm /tmp/seen")
    wait_for(lambda: "(unhealthy)" in store.vmctl("ps").out, "the child to be unhealthy")
    assert vm.inspect()["health"]["status"] == "healthy"
    assert vm.call("vm.stop", timeout_ms=100_000)["exit_code"] == 42


@pytest.mark.weight(3)
def test_a_failure_restarts_until_the_limit(store, busybox):
    script = "echo run >>/var/runs; echo $(wc -l </var/runs) times; exit 3"
    vm = store.boot(busybox, "--restart", "on-failure:1", "--", "sh", "-c", script)
    assert "2 times" in store.vmctl("logs", "-f", vm).out
    ended = vm.inspect()
    assert (ended["exit_code"], ended["restart_count"], ended["restarting"]) == (3, 1, False)


@pytest.mark.weight(3)
def test_options_override_the_images_check_and_its_time_to_stop(store, layout, busybox_layer):
    check = {"Test": ["CMD", "sleep", "inf"], "Timeout": 3600 * SECOND_NS, "Retries": 1000}
    config = {"Healthcheck": check, "Cmd": ["sleep", "inf"]}
    image = layout.add([busybox_layer], config=config)
    hasty = "--health-timeout 1s --health-retries 2 --health-interval 100ms"
    hasty += " --health-start-period 1s --health-start-interval 100ms"
    assert (
        "unhealthy" in store.vmctl("run", "--wait", *SMALL, *hasty.split(), image, status=125).err
    )

    options = ("--no-healthcheck", "--stop-timeout", "1h", "--dns-search", "lab.example")
    vm = Vm(store, store.vmctl("run", "-d", *SMALL, *options, image).out)
    assert vm.inspect()["health"] is None
    assert "search lab.example" in vm.sh("cat /etc/resolv.conf")
    record = json.loads((vm.directory / "vm.json").read_text())
    assert record["spec"]["stop_timeout_ms"] == 3600_000


def test_wait_quotes_the_check_that_failed(store, busybox):
    check = ("--health-cmd", "echo no luck; false", "--health-interval", "100ms")
    failure = store.vmctl("run", "--wait", *SMALL, "--rootfs", busybox, *check, status=125)
    assert "unhealthy" in failure.err and "no luck" in failure.err


@pytest.mark.probe
def test_a_dockerfile_is_built_into_an_image(store, scratch):
    context = scratch / "context"
    context.mkdir()
    run("cp", "/bin/busybox", context)
    (context / "Other").write_bytes(
        b"FROM scratch\r\nARG WORD\r\nCOPY busybox /\r\nENV WORD=$WORD\r\n"
        b'RUN ["/busybox", "touch", "/made"]\r\nHEALTHCHECK CMD ["true"]\r\n'
    )
    store.env["TMPDIR"] = str(scratch)
    options = ("-t", "built", "-f", context / "Other", "--build-arg", "WORD=a b;$c")
    image = store.json("build", *options, context)
    assert image["names"] == ["built:latest"]
    assert "WORD=a b;$c" in image["config"]["Env"]
    assert image["config"]["Healthcheck"]["Test"] == ["CMD", "true"]
    (disk,) = store.path.glob("images/*/disk")
    assert "made" in run("debugfs", "-R", "ls", disk).out

    (context / "Dockerfile").write_text("FROM scratch\nCOPY absent /\n")
    assert "absent" in store.vmctl("build", "-t", "failed", context, status=1).err
    assert len(store.json("images")) == 1

    (context / "Dockerfile").write_text("FROM scratch\nCOPY Other /\nARG N=0\nENV N=$N\n")
    for number, given in enumerate([(), ("--build-arg", "N=1"), ("--build-arg", "N=2")]):
        assert f"N={number}" in store.json("build", "-t", "n", *given, context)["config"]["Env"]
    assert not list(scratch.glob("vmctl-build-*"))

    (context / "Dockerfile").write_text('FROM scratch\nCOPY busybox /\nRUN ["/busybox", "id"]\n')
    builds = [store.vmctl("build", "-t", "n", *how, context) for how in ([], [], ["--no-cache"])]
    assert ["uid=0" in each.out + each.err for each in builds] == [True, False, True]


@pytest.mark.probe
@pytest.mark.parametrize(
    "options, saying",
    [
        (("--copy", "file"), "HOST:GUEST"),
        (("--copy", "/absent:/x"), "/absent"),
        (("--disk", "/absent:ro"), "/absent"),
        (("--restart", "often"), "on-failure"),
        (("--restart", "always", "--rm"), "--rm"),
        (("--stop-signal", "SIGNONE"), "SIGNONE"),
    ],
)
def test_a_bad_option_is_refused_before_anything_boots(store, options, saying):
    store.vmctl("daemon", "start")
    with store.unchanged():
        store.refuses("run", "--rootfs", "/", *options, saying=[saying])
