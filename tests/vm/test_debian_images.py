"""Debian images from tests/images/Dockerfile. test_image and test_compose are the short forms."""

import json
import urllib.request

import pytest
from harness import Stack
from images import FORMS, parse_listing, publish, registry
from networks import published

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


def tell(stack, word):
    """Returns the story so far, and the servers' names for the connections that carried it."""
    address, port = published(stack.vms()["web"], "8000")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}:{port}/{word}", timeout=300) as answer:
        rows, items, *connections = json.load(answer)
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
