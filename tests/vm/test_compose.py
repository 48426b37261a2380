"""Stacks: brought up in order, reaching one another by name, forked and taken down."""

import shutil

import pytest
from harness import Stack, wait_for
from images import free_port
from networks import address_of, ask, published

# `app` holds one connection to `db`, on which it asks for the next count whenever it is told to.
STACK = """
x-small: &small {image: "${IMAGE}", mem_limit: 128m, stop_grace_period: 1s}
services:
  app:
    <<: *small
    command: sh /srv/app.sh
    volumes: ["./src:/srv"]
    depends_on: {db: {condition: service_healthy}}
  db:
    <<: *small
    command: sh -c "echo $$GREETING; sleep 2; counter 7; exec sleep inf"
    environment: ["GREETING=${GREETING:-hello}"]
    healthcheck: {test: "nc 127.0.0.1 7 </dev/null", interval: 1s, retries: 100}
    ports: [7]
    volumes: ["home:/home"]
    networks: {default: {aliases: [database], ipv4_address: 172.20.0.2}}
volumes: {home: }
networks: {default: {ipam: {config: [{subnet: 172.20.0.0/24}]}}}
"""
APP = "mkfifo /run/ask; echo connecting; exec nc db 7 <>/run/ask >/run/answers"


def count(stack):
    """The next count on the connection that `app` holds, and the name of who gave it."""
    script = """
        n=$(wc -l </run/answers); echo >/run/ask
        until [ $(wc -l </run/answers) -gt $n ]; do sleep 0.1; done; tail -n 1 /run/answers
    """
    number, name, *_ = stack.do("exec", "app", "sh", "-c", script).out.split()
    return int(number), name


@pytest.fixture
def stack(store, scratch, layout, busybox_layer):
    (scratch / ".env").write_text(f"IMAGE={layout.add([busybox_layer])}\n")
    return Stack(store, scratch, "shop")


@pytest.mark.weight(12)
@pytest.mark.parametrize("who", ["root", pytest.param("user", marks=pytest.mark.long)])
def test_a_stack_comes_up_forks_with_its_connections_and_goes_down(
    request, store, scratch, stack, who
):
    if who == "user":
        request.getfixturevalue(who)
    (scratch / "compose.yaml").write_text(STACK)
    (scratch / "src").mkdir()
    (scratch / "src/app.sh").write_text(APP)
    stack.do("up", "-d")
    app, db = map(stack.vms().get, ("app", "db"))
    app.wait_until("[ -e /run/answers ]")
    assert count(stack) == (1, "shop-db-1")
    assert {"db  | hello", "app | connecting"} <= set(stack.do("logs").out.splitlines())
    db.sh("[ -d /home/app ]; echo before >/home/story")

    branch = stack.fork("branch")
    new_app, new_db = map(branch.vms().get, ("app", "db"))
    assert [count(branch), count(branch)] == [(2, "branch-db-1"), (3, "branch-db-1")]
    assert count(stack) == (2, "shop-db-1")
    number, name, _, client, *_ = new_app.sh("echo | nc database 7").split()
    assert (number, name, client) == ("4", "branch-db-1", "172.20.0.254")
    assert "172.20.0.2:7 " in new_app.sh("netstat -tn")
    assert [ask(published(vm, "7")).count for vm in (db, new_db)] == [3, 5]
    assert app.exec("nc", *address_of(new_db, 7), status=None).out == ""
    store.refuses("compose", "-p", "shop", "fork", "branch", saying=["branch", "taken"])

    # A new daemon, and a member that sleeps, change nothing.
    new_db.do("hibernate")
    store.vmctl("daemon", "stop")
    assert count(branch) == (6, "branch-db-1")
    branch.do("up", "-d")
    assert branch.vms()["db"].id == new_db.id
    new_db.sh("echo branch >>/home/story")
    branch.do("down", "--volumes")

    # What has changed is made anew, on its volume.
    store.env["GREETING"] = "changed"
    stack.do("up", "-d")
    assert (stack.vms()["app"].id, stack.vms()["db"].id != db.id) == (app.id, True)
    assert stack.do("exec", "db", "sh", "-c", "echo $GREETING $(cat /home/story)").out == (
        "changed before"
    )
    assert stack.do("down").err.splitlines() == ["vmctl: app: removed", "vmctl: db: removed"]
    assert store.ids() == []
    assert store.vmctl("prune", "--volumes").out == "volumes of shop"
    wait_for(lambda: not list(store.path.glob("volumes/*/*")), "the volumes to go")


@pytest.mark.weight(7)
def test_a_service_waits_for_another_to_succeed(store, scratch, stack):
    (scratch / "compose.yaml").write_text("""
        services:
          migrate: {build: {args: [STATUS]}, mem_limit: 128m}
          web:
            image: $IMAGE
            mem_limit: 128m
            command: sh -c "trap 'exit 5' TERM; echo serving; sleep inf & wait"
            depends_on: {migrate: {condition: service_completed_successfully}}
    """)
    (scratch / "Dockerfile").write_text(
        "FROM scratch\nCOPY busybox /bin/sh\nARG STATUS=1\nENV STATUS=$STATUS\nCMD exit $STATUS\n"
    )
    shutil.copy("/bin/busybox", scratch)
    assert "web: it waits for migrate, which has failed" in stack.do("up", status=1).err
    assert list(stack.vms()) == ["migrate"]

    store.env["STATUS"] = "0"
    stack.do("pull", "web")
    stack.do("build")
    up = store.spawn("compose", "-f", scratch / "compose.yaml", "-p", "shop", "up")
    up.expect(r"web +\| serving")
    up.process.terminate()
    up.finish()
    assert stack.vms()["web"].inspect()["exit_code"] == 5


WORKING_DAY = """
x-small: &small {image: "${IMAGE}", mem_limit: 128m, stop_grace_period: 0s}
services:
  app:
    <<: *small
    command: sh -c "counter 7; exec sleep inf"
    environment: ["MODE=${MODE:-a}"]
    ports: ["${PORT}:7"]
    volumes: ["./src:/srv", "uploads:/mnt"]
    networks: [front, back]
    depends_on: [db]
  db:
    <<: *small
    command: sh -c "counter 7; exec sleep inf"
    secrets: [password]
    volumes: ["data:/var"]
    networks: {back: {ipv4_address: 172.20.0.2}}
  worker:
    <<: *small
    command: sleep inf
    volumes: ["uploads:/mnt"]
    networks: [front]
volumes: {uploads: , data: }
networks: {front: , back: {internal: true}}
secrets: {password: {file: password}}
"""


@pytest.mark.weight(14)
def test_a_users_fork_rehearses_a_change_and_is_promoted(store, scratch, stack, user):
    port = ("127.0.0.1", free_port())
    store.env["PORT"] = str(port[1])
    (scratch / "compose.yaml").write_text(WORKING_DAY)
    (scratch / "password").write_text("secret")
    stack.do("up", "-d")
    app, db, worker = map(stack.vms().get, ("app", "db", "worker"))
    (scratch / "src/code").write_text("edited")
    assert app.sh("echo photo >/mnt/a; cat /srv/code") == "edited"
    assert db.sh("echo rows >/var/table; cat /run/secrets/password") == "secret"
    assert worker.sh("cat /mnt/a") == "photo"
    assert "shop-db-1" in app.sh("echo | nc 172.20.0.2 7")
    assert worker.exec("nc", "db", "7", status=None).returncode == 1
    assert stack.do("port", "app", "7").out == f"127.0.0.1:{port[1]}"

    branch = stack.fork("try")
    new_db, new_worker = map(branch.vms().get, ("db", "worker"))
    new_db.sh("rm /var/table")
    branch.do("exec", "app", "sh", "-c", "echo cropped >/mnt/a; echo changed >/srv/code")
    assert [each.sh("cat /mnt/a") for each in (worker, new_worker)] == ["photo", "cropped"]
    assert (scratch / "src/code").read_text() == "edited"
    assert "C /mnt/a" in new_worker.do("diff").out.split("\n")
    assert "D /var/table" in new_db.do("diff").out.split("\n")

    # A fork that is brought up to date keeps its ports, its copies and what did not change.
    own_port = branch.do("port", "app", "7").out
    store.env["MODE"] = "b"
    branch.do("up", "-d", "--force-recreate", "app")
    assert (branch.do("port", "app", "7").out, branch.vms()["db"].id) == (own_port, new_db.id)
    assert branch.vms()["app"].sh("echo $MODE; cat /srv/code /mnt/a").split() == [
        "b",
        "changed",
        "cropped",
    ]

    stack.do("promote", "try")
    assert ask(port).name == "try-app-1"
    assert stack.vms()["db"].id == new_db.id and db.state == "hibernated"
    assert "try-db-1" in stack.vms()["app"].sh("echo | nc db 7")
    assert sorted(store.vmctl("compose", "ls", "-q").out.split()) == ["shop", "shop-old"]
    assert (scratch / "src/code").read_text() == "edited"


@pytest.mark.weight(12)
def test_a_volume_follows_its_name_and_a_failed_replacement_loses_nothing(store, scratch, stack):
    def write(name, more=""):
        (scratch / "compose.yaml").write_text(f"""
            services:
              {name}: {{image: $IMAGE, mem_limit: 128m, stop_grace_period: 0s,
                        volumes: ["data:/var"], {more or "command: sleep inf"}}}
            volumes: {{data: }}
        """)

    write("db")
    stack.do("up", "-d")
    first = stack.vms()["db"]
    first.sh("echo rows >/var/table; touch /root/mine")
    write("db", "command: absent")
    assert "absent" in stack.do("up", "-d", status=1).err
    assert (stack.vms()["db"].id, first.sh("ls /root")) == (first.id, "mine")

    write("store")
    stack.do("up", "-d")
    assert list(stack.vms()) == ["store"]
    assert (
        stack.do("run", "--rm", "store", "sh", "-c", "cat /var/table; exit 3", status=3).out
        == "rows"
    )

    same = stack.vms()["store"]
    for command in ("restart", "start"):
        same.sh("touch /dev/shm/before")
        if command == "start":
            stack.do("stop")
        stack.do(command)
        same.sh("[ ! -e /dev/shm/before ]")

    write("store", "command: sleep inf, scale: 2")
    stack.do("up", "-d")
    stack.do("exec", "--index", "2", "store", "sh", "-c", "echo more >>/var/table")
    stack.do("cp", "store:/var/table", "table")
    assert (scratch / "table").read_text() == "rows\nmore\n"
    stack.do("down")
    assert store.vmctl("volume", "ls", "-q").out == "shop/data"


@pytest.mark.weight(8)
def test_options_narrow_what_up_and_run_do(scratch, stack):
    def write(**services):
        common = "image: $IMAGE, mem_limit: 128m, stop_grace_period: 0s, command: sleep inf"
        lines = (f"  {name}: {{{common}, {more}}}\n" for name, more in services.items())
        (scratch / "compose.yaml").write_text("services:\n" + "".join(lines))

    write(db="", app="depends_on: [db], ports: [53/udp]")
    stack.do("run", "-d", "--no-deps", "--service-ports", "--name", "once", "app")
    assert len(stack.store.ids()) == 1
    assert stack.store.vmctl("port", "once", "53/udp").out.startswith("127.0.0.1:")
    stack.store.clear()

    stack.do("up", "-d", "--no-deps", "app")
    (first,) = stack.store.ids()
    address = stack.store.vmctl("port", first, "53/udp").out
    assert stack.do("port", "--protocol", "udp", "app", "53").out == address

    write(app="environment: [CHANGED=1]")
    stack.do("up", "-d", "--no-recreate")
    assert stack.store.ids() == [first]

    write(other="")
    assert "app is no longer in the file" in stack.do("up", "-d").err
    assert sorted(stack.vms()) == ["app", "other"]
    stack.do("up", "-d", "--remove-orphans")
    assert list(stack.vms()) == ["other"]
