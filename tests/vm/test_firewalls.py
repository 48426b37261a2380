"""Guests on a host whose own firewall drops what it does not know."""

import pytest
from conftest import image_directory
from firewalls import Docker, Firewalld, LegacyUfw, Ufw
from harness import Store, Vm, wait_for
from networks import HOST, Neighbour, another_host, ask, listen, reaches

pytestmark = pytest.mark.weight(12)


@pytest.fixture(scope="module")
def booted(module_store, busybox):
    """A store with no daemon, and the snapshot "booted" of a guest with a counter on port 7."""
    vm = module_store.boot(busybox)
    vm.exec("counter", 7)
    vm.do("snapshot", "booted")
    vm.remove()
    module_store.vmctl("daemon", "stop")
    return module_store


@pytest.fixture
def host(request, booted, scratch):
    with (
        another_host(),
        request.param(image_directory("firewalls") / "rootfs.ext4", scratch) as firewall,
    ):
        firewall.store = store = Store(booted.path)
        store.env["PATH"] = firewall.install()
        firewall.start()
        firewall.public = firewall.enter_context(Neighbour("public", "198.51.100"))
        firewall.greeter = firewall.public.listen()
        firewall.callback(store.vmctl, "daemon", "stop")
        firewall.callback(lambda: store.vmctl("rm", "-f", *store.ids()))
        yield firewall


def member(store, service, **params):
    reply = store.call(
        "vm.run", **{"from": "booted", "stack": "shop", "service": service}, **params
    )
    assert not reply.get("warnings")
    return Vm(store, reply["id"])


def gets_through(vm, address):
    """Not by a ping, which ufw lets pass."""
    return bool(vm.exec("nc", "-w", 3, *address, status=None).out)


@pytest.mark.parametrize(
    "host", [Docker, Ufw, Firewalld, pytest.param(LegacyUfw, marks=pytest.mark.long)], indirect=True
)
def test_guests_work_as_they_do_without_it_and_are_still_confined(host):
    store = host.store
    assert store.doctor_check("firewall")["status"] == "ok"
    with listen("0.0.0.0") as (_, allowed), listen("0.0.0.0") as (_, other):
        app = member(store, "app", allow=[f"{HOST}:{allowed}"])
        db = member(store, "db", ports=["0.0.0.0:7007:7"])
        assert reaches(app, host.greeter) == host.public.gateway
        assert db.inspect()["name"] in app.sh("echo | nc db 7")
        assert reaches(app, (HOST, allowed)) == app.inspect()["ip"]
        assert not reaches(app, (HOST, other))
        assert not reaches(app, (db.inspect()["ip"], 7))
    assert ask(("127.0.0.1", 7007)).count == 2
    with host.public.inside():
        assert ask((host.public.gateway, 7007)).client == host.public.address

    if not isinstance(host, LegacyUfw):  # It gives no notice of a reload.
        host.reload()
        wait_for(lambda: gets_through(app, host.greeter), "the firewall to be opened again", 300)


@pytest.mark.parametrize(
    "host", [Ufw, pytest.param(Firewalld, marks=pytest.mark.long)], indirect=True
)
def test_left_alone_it_gets_a_warning_whose_cure_lasts(host):
    store = host.store
    store.env["VMFORK_FIREWALL"] = "manual"
    result = store.vmctl("run", "-d", "--from", "booted")
    vm = Vm(store, result.out)
    assert host.name in result.err
    assert not gets_through(vm, host.greeter)

    host.cure(result.err)
    host.reload()
    assert reaches(vm, host.greeter)
    if isinstance(host, Ufw):
        detail = store.doctor_check("firewall")["detail"]
        assert "chain INPUT" in detail
        host.cure(detail)
    assert store.doctor_check("firewall")["status"] == "ok"
