"""Real programs on a Debian root filesystem."""

import pytest
from checks import assert_kernel_log_is_clean
from harness import run, wait_for
from networks import published

POSTGRESQL = "/usr/lib/postgresql/15/bin"
PG_CTL = f"{POSTGRESQL}/pg_ctl -D /etc/postgresql/15/main -t 300"
PSQL = f"{POSTGRESQL}/psql -XqAt -v ON_ERROR_STOP=1"
REDIS = "redis-cli -s /run/redis.sock"
AS_POSTGRES = ("-u", "postgres")


def sql(vm, statements):
    return vm.sh(PSQL, flags=AS_POSTGRES, stdin=statements.encode())


def start_postgresql(vm):
    settings = (
        "-c ssl=off -c listen_addresses= -c shared_buffers=16MB -c autovacuum=off -c jit=off"
        " -c recovery_init_sync_method=syncfs"
    )
    script = f"{PG_CTL} -o '{settings}' -l /var/log/postgresql/log start; echo $? >/tmp/started"
    vm.sh("rm -f /tmp/started; install -d -o postgres /run/postgresql")
    vm.detach("sh", "-c", script, flags=AS_POSTGRES)
    vm.wait_until("[ -s /tmp/started ]", deadline=300)
    assert vm.sh("cat /tmp/started") == "0", vm.sh("cat /var/log/postgresql/log")


def start_databases_and_writers(vm):
    """Each writer records in RAM, a line each, the rows that it was told are committed."""
    options = "--port 0 --unixsocket /run/redis.sock --dir /var/lib/redis"
    vm.detach("redis-server", *options.split(), "--appendonly", "yes", "--appendfsync", "always")
    start_postgresql(vm)
    sql(vm, "create table load (n int primary key); create table story (vm text);")
    vm.wait_until("[ -S /run/redis.sock ]")

    insert = "insert into load select & from pg_sleep(0.05) returning n;"
    writer = f"seq inf | sed 's/.*/{insert}/' | {PSQL} >/dev/shm/postgresql"
    vm.sh("touch /dev/shm/redis /dev/shm/postgresql; chown postgres /dev/shm/postgresql")
    vm.detach("sh", "-c", writer, flags=AS_POSTGRES)
    vm.detach("sh", "-c", f"{REDIS} -r -1 -i 0.05 rpush load row >/dev/shm/redis")


def committed(vm):
    """How many rows PostgreSQL and Redis have acknowledged, with none repeated or skipped."""
    counts = []
    for log in vm.sh("cat /dev/shm/postgresql; echo /; cat /dev/shm/redis").split("/"):
        rows = log.split()
        assert rows == [str(number) for number in range(1, len(rows) + 1)]
        counts.append(len(rows))
    return counts


def wait_for_more_rows(vm, earlier):
    def progress():
        counts = committed(vm)
        return all(now >= then + 10 for now, then in zip(counts, earlier, strict=True)) and counts

    return wait_for(progress, f"the writers in {vm} to get past {earlier}")


def assert_holds(vm, counts, story):
    rows, tellers = sql(
        vm,
        f"select count(*) from load where n <= {counts[0]};"
        "select string_agg(vm, ' ' order by ctid) from story;",
    ).split("\n")
    assert (int(rows), tellers.split()) == (counts[0], story)
    length, *tellers = vm.sh(f"{REDIS} llen load; {REDIS} lrange story 0 -1").split()
    assert int(length) >= counts[1]
    assert tellers == story


def tell(vm, word):
    sql(vm, f"insert into story values ('{word}');")
    vm.sh(f"{REDIS} rpush story {word}")


SQLITE = """
import sqlite3
first, second = sqlite3.connect("/data/a.db"), sqlite3.connect("/data/a.db")
first.executescript("pragma journal_mode=wal; create table t (n); insert into t values (7)")
print(*second.execute("select * from t, pragma_integrity_check").fetchone())
"""


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_postgresql_on_a_shared_folder_forks_under_write_load(store, scratch, debian):
    (scratch / "data").mkdir()
    parent = store.boot(debian, "-v", f"{scratch}/data:/data", memory="384M")
    assert parent.exec("python3", "-c", SQLITE).out == "7 ok"
    parent.sh(
        "cp -a /var/lib/postgresql/15 /data; mount --bind /data /var/lib/postgresql", deadline=600
    )
    start_databases_and_writers(parent)
    wait_for_more_rows(parent, [0, 0])
    child = parent.fork()
    for vm in (parent, child):
        wait_for_more_rows(vm, committed(vm))
        tell(vm, vm.id)
    for vm in (parent, child):
        vm.sh(f"{PG_CTL} -m immediate stop", flags=AS_POSTGRES)
        counts = committed(vm)
        vm.sh("sync; echo 3 >/proc/sys/vm/drop_caches")
        start_postgresql(vm)
        assert_holds(vm, counts, [vm.id])
        check = f"{POSTGRESQL}/pg_amcheck --install-missing --heapallindexed postgres"
        assert vm.sh(check, flags=AS_POSTGRES, deadline=600) == ""


@pytest.mark.weight(35)
@pytest.mark.timeout(1200)
def test_redis_and_postgresql_fork_under_write_load(store, debian):
    parent = store.boot(debian, "--cpus", 2, memory="384M")
    start_databases_and_writers(parent)
    tell(parent, "shared")
    session = parent.terminal("env", "PS1=prompt>", "sh")
    session.expect("prompt>")
    session.send("kept=41\n")
    session.expect("prompt>")
    before = wait_for_more_rows(parent, [0, 0])

    child = parent.fork()
    tell(parent, "parent")
    tell(child, "child")
    for vm, word in ((parent, "parent"), (child, "child")):
        assert_holds(vm, wait_for_more_rows(vm, committed(vm)), ["shared", word])
    assert min(now - then for now, then in zip(committed(child), before, strict=True)) > 0

    session.send("exit $((kept + 1))\n")
    assert session.wait() == 42

    parent.remove()
    grandchild = child.fork()
    child.remove()
    tell(grandchild, "grandchild")
    wait_for_more_rows(grandchild, committed(grandchild))

    # After a crash with no cache, PostgreSQL has only what is on the twice-forked disk.
    grandchild.sh(f"{PG_CTL} -m immediate stop", flags=AS_POSTGRES)
    grandchild.sh("sync; echo 1 >/proc/sys/vm/drop_caches")
    counts = committed(grandchild)
    start_postgresql(grandchild)
    assert_holds(grandchild, counts, ["shared", "child", "grandchild"])
    assert_kernel_log_is_clean(grandchild)


@pytest.mark.long
@pytest.mark.weight(15)
def test_a_node_server_counts_on_apart_in_parent_and_child(store, debian):
    server = """
        let count = 0;
        require("net").createServer(c => c.end(`${++count}`)).listen(8000, "127.0.0.1",
            () => console.log("listening"));
    """
    parent = store.boot(debian, "--", "node", "-e", server, memory="384M")
    store.spawn("logs", "-f", parent).expect("listening")

    def count(vm):
        return int(vm.exec("bash", "-c", "cat </dev/tcp/127.0.0.1/8000").out)

    assert count(parent) == 1
    child = parent.fork()
    assert [count(child), count(child), count(parent)] == [2, 3, 2]


@pytest.mark.long
@pytest.mark.weight(40)
@pytest.mark.timeout(1800)
def test_systemd_boots_takes_a_login_forks_and_stops(store, scratch, debian):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", scratch / "key")
    options = ("-p", "0:22", "--copy", f"{scratch}/key.pub:/root/.ssh/authorized_keys")
    parent = store.boot(debian, "--init", "/sbin/init", *options, memory="384M")
    parent.wait_until("systemctl is-system-running | grep -E 'running|degraded'", deadline=600)
    assert parent.sh("cat /proc/1/comm; systemctl is-system-running").split() == [
        "systemd",
        "running",
    ]
    nice = "cut -d' ' -f19 /proc/1/stat /proc/$PPID/stat /proc/self/stat"
    assert parent.sh(nice).split() == ["0", "-20", "0"]
    parent.sh("systemd-run --unit=witness -p 'ExecStop=touch /var/stopped' sleep infinity")
    parent.sh("systemctl start ssh", deadline=300)
    main_pid = "systemctl show --value -p MainPID witness"
    before = parent.sh(main_pid)

    child = parent.fork()
    for vm in (parent, child):
        address, port = published(vm, "22")
        trust = ("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null")
        login = ("-F", "none", *trust, "-i", scratch / "key", "-p", port, f"root@{address}")
        assert run("ssh", *login, "uname -n").out == vm.sh("uname -n")
    parent.remove()
    assert child.sh(main_pid) == before != "0"
    assert store.call("vm.stop", vm=child.id, timeout_ms=100_000)["state"] == "stopped"
    child.do("start")
    child.sh("[ -e /var/stopped ]")


@pytest.mark.long
@pytest.mark.weight(60)
@pytest.mark.timeout(3600)
def test_docker_runs_a_container_that_survives_a_fork(store, debian):
    parent = store.boot(debian, "--", "dockerd", memory="768M")
    parent.wait_until("[ -S /run/docker.sock ] && docker version >/dev/null", deadline=900)
    parent.sh("tar -C /bin -c busybox | docker import - local", deadline=600)
    container = "docker run --pull never -d --name kept local /busybox sleep 99999"
    parent.sh(f"{container}; docker exec kept /busybox touch /before", deadline=600)

    child = parent.fork()
    parent.remove()
    assert child.sh("docker exec kept /busybox ls /before", deadline=600) == "/before"
    fresh = "docker run --pull never --rm local /busybox ip -o -4 address show eth0"
    assert "inet " in child.sh(fresh, deadline=600)
