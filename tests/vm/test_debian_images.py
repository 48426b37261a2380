"""Debian images from tests/images/Dockerfile. test_image and test_compose are the short forms."""

import json
import urllib.request

import pytest
from harness import Stack, run, wait_for
from images import FORMS, parse_listing, publish, registry
from networks import published
from users import USER

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

# What the guest mounts over, or writes as it boots.
THE_GUESTS_OWN = ("dev", "proc", "sys", "run", "etc/hostname", "etc/hosts", "etc/resolv.conf")


def of_the_image(listing):
    return {
        path: listed
        for path, listed in parse_listing(listing).items()
        if path != "etc" and not any(f"{path}/".startswith(f"{own}/") for own in THE_GUESTS_OWN)
    }


@pytest.mark.weight(20)
@pytest.mark.parametrize("form", FORMS)
def test_the_guest_has_the_files_that_buildah_has(store, scratch, debian_oci, form):
    with registry(scratch) as host:
        image = publish(f"dir:{debian_oci}/base", form, host, scratch)
        # As the image's user, who can read that only through the program's capability.
        assert "root:*:" in store.vmctl("run", "--rm", "--image", image, deadline=1200).out
    command = ("run", "--rm", "--image", image, "-u", "root", "list-tree", "/")
    seen = store.vmctl(*command, deadline=1200).stdout
    assert of_the_image(seen) == of_the_image((debian_oci / "listing").read_bytes())


COMPOSE = """
x-common: &common {image: "${IMAGE}", mem_limit: 256m}
x-patient: &patient {interval: 2s, timeout: 2m, retries: 300}
services:
  web:
    <<: *common
    command: python3 /srv/app.py
    volumes: ["./app.py:/srv/app.py"]
    ports: [8000]
    healthcheck: {<<: *patient, test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8000"]}
    depends_on: {db: {condition: service_healthy}, cache: {condition: service_healthy}}
  db:
    <<: *common
    user: postgres
    command: >
      postgres -D /etc/postgresql/15/main -c listen_addresses=* -c ssl=off -c jit=off
      -c unix_socket_directories=/tmp -c external_pid_file=/tmp/pid -c shared_buffers=16MB
    volumes: ["data:/var/lib/postgresql"]
    healthcheck: {<<: *patient, test: pg_isready -h 127.0.0.1 -t 60}
  cache:
    <<: *common
    command: redis-server --protected-mode no
    healthcheck: {<<: *patient, test: [CMD, redis-cli, ping]}
volumes: {data: }
"""

APP = """
import http.server, json, psycopg2.pool, redis

pool = psycopg2.pool.SimpleConnectionPool(1, 1, host="db", user="postgres")
cache = redis.Redis("cache", decode_responses=True)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with pool.getconn() as connection, connection.cursor() as sql:
            sql.execute("create table if not exists story (n serial, word text)")
            sql.execute("insert into story (word) values (%s)", [self.path[1:]])
            sql.execute("select array_agg(word order by n), pg_backend_pid() from story")
            rows, backend = sql.fetchone()
        pool.putconn(connection)
        cache.rpush("story", self.path[1:])
        self.send_response(200)
        self.end_headers()
        answer = [rows, cache.lrange("story", 0, -1), backend, cache.client_id()]
        self.wfile.write(json.dumps(answer).encode())

http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def get(address, path=""):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open("http://{}:{}/{}".format(*address, path), timeout=300) as answer:
        return json.load(answer)


def tell(stack, word):
    """Returns the story so far, and the servers' names for the connections that carried it."""
    rows, items, *connections = get(published(stack.vms()["web"], "8000"), word)
    assert rows == items
    return " ".join(rows), connections


@pytest.mark.weight(80)
def test_python_postgresql_and_redis_fork_as_one(store, scratch, debian_oci):
    (scratch / "compose.yaml").write_text(COMPOSE)
    (scratch / "app.py").write_text(APP)
    (scratch / ".env").write_text(f"IMAGE=dir:{debian_oci}/stack\n")
    stack = Stack(store, scratch, "shop")
    stack.do("up", "--wait", deadline=2400)
    story, connections = tell(stack, "shared")
    assert story == "shared"

    branch = stack.fork("branch")
    assert tell(stack, "old") == ("shared old", connections)
    assert tell(branch, "new") == ("shared new", connections)
    stack.do("down", "--volumes")
    assert tell(branch.fork("twig"), "newer") == ("shared new newer", connections)
    assert tell(branch, "last") == ("shared new last", connections)


WORKING_DAY = """
x-common: &common {image: "dir:${HOME}/image", mem_limit: 256m, stop_grace_period: 1s}
x-patient: &patient {interval: 2s, timeout: 2m, retries: 300}
services:
  web:
    <<: *common
    command: python3 /srv/server.py
    volumes: ["./src:/srv", "uploads:/uploads"]
    secrets: [password]
    ports: ["8000:8000"]
    healthcheck: {<<: *patient, test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8000"]}
    depends_on: {db: {condition: service_healthy}}
  db:
    <<: *common
    user: postgres
    command:
      - sh
      - -ec
      - |
        initdb -N -A scram-sha-256 --pwfile /run/secrets/password /var/lib/postgresql/data
        echo host all all all scram-sha-256 >>/var/lib/postgresql/data/pg_hba.conf
        exec postgres -D /var/lib/postgresql/data -h '*' -k /tmp -c jit=off -c shared_buffers=16MB
    volumes: ["data:/var/lib/postgresql"]
    secrets: [password]
    healthcheck: {<<: *patient, test: pg_isready -h 127.0.0.1 -t 60}
  worker:
    <<: *common
    command: sleep inf
    volumes: ["uploads:/uploads"]
volumes: {data: , uploads: }
secrets: {password: {file: password}}
"""

RELOADING_SERVER = """
import ctypes, http.server, json, os, psycopg2, threading

def reload():
    global title
    title = open("/srv/title").read()

def follow(events):
    while os.read(events, 4096):
        reload()

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        password = open("/run/secrets/password").read()
        with psycopg2.connect(host="db", user="postgres", password=password) as db:
            sql = db.cursor()
            sql.execute("select count(*) from pg_tables where tablename = 'orders'")
            answer = [title, *sql.fetchone(), os.listdir("/uploads")]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

libc, IN_MODIFY = ctypes.CDLL(None), 2
events = libc.inotify_init()
libc.inotify_add_watch(events, b"/srv", IN_MODIFY)
reload()
threading.Thread(target=follow, args=[events]).start()
http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def migrate(stack, statement):
    script = 'PGPASSWORD=$(cat /run/secrets/password) psql -h db -U postgres -c "$0"'
    stack.do("exec", "web", "sh", "-c", script, statement, deadline=300)


@pytest.mark.weight(80)
def test_an_ordinary_users_working_day(store, scratch, debian_oci, user):
    (scratch / "src").mkdir()
    files = {"compose.yaml": WORKING_DAY, "src/server.py": RELOADING_SERVER}
    for name, text in (files | {"password": "secret", "src/title": "first"}).items():
        (scratch / name).write_text(text)
    run("cp", "-r", debian_oci / "stack", scratch / "image", deadline=600)
    run("chown", "-R", USER, scratch)
    stack, port = Stack(store, scratch, "shop"), ("127.0.0.1", 8000)
    stack.do("up", "--wait", deadline=2400)
    migrate(stack, "create table orders (n int)")
    stack.vms()["worker"].sh("touch /uploads/photo")
    (scratch / "src/title").write_text("edited")
    wait_for(lambda: get(port) == ["edited", 1, ["photo"]], "the server to reload")

    branch = stack.fork("try")
    migrate(branch, "drop table orders")
    branch.vms()["web"].sh("mv /uploads/photo /uploads/cropped; printf tried >/srv/title")
    changed = ["tried", 0, ["cropped"]]
    assert get(published(branch.vms()["web"], "8000")) == changed
    assert get(port) == ["edited", 1, ["photo"]]
    assert (scratch / "src/title").read_text() == "edited"
    listed = branch.vms()["web"].do("diff", deadline=600)
    assert listed.err == ""
    assert {"D /uploads/photo", "A /uploads/cropped", "C /srv/title"} <= set(listed.out.split("\n"))
    assert " /var/lib/postgresql/data/" in branch.vms()["db"].do("diff", deadline=600).out

    stack.do("promote", "try", deadline=600)
    assert get(port) == changed
