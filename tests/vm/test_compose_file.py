"""What Compose and env files come to, however they are written. No VM is started."""

import json
import os

import pytest
from harness import MIB, run

pytestmark = pytest.mark.probe

CLEAN = """\
services:
  db:
    image: postgres:16
    environment: {POSTGRES_PASSWORD: "it's #1", VERSION: "1.10", DEBUG: "true"}
    healthcheck: {test: [CMD-SHELL, pg_isready -q], interval: 1500ms, retries: 5}
    volumes: [{type: volume, source: data, target: /data}]
    deploy: {resources: {limits: {cpus: 2, memory: 536870912}}}
    restart: always
  web:
    build: {context: ., args: {MODE: dev}}
    command: [serve, --title, two words, $$HOME]
    entrypoint: []
    working_dir: /app
    user: app
    ports:
      - {target: 80, published: 8080}
      - {target: 53, published: "5353", protocol: udp, host_ip: 0.0.0.0}
      - {target: 22}
      - {target: 90, published: 9000}
      - {target: 91, published: 9001}
    depends_on: {db: {condition: service_started}}
    volumes: [{type: bind, source: ., target: /app}]
    restart: always
volumes: {data: {}}
"""

AS_TYPED = """\
# A comment.
---
version: '3.8'
x-common: &common
    restart: always   # Another.
    user: ~

services:
    web:
        <<: [*common, {working_dir: /app}]
        user: '${WEB_USER:-app}'
        build:
            args:
            - MODE
        entrypoint: ""
        command: >
            serve --title "two words"
            $$HOME
        ports:
            - ${PORT}:80
            - '0.0.0.0:5353:53/udp'
            - 22
            - "9000-9001:90-91"
        depends_on:
            - db
        volumes:
            - ./:/app/:rw,z

    db:
        <<: *common
        image: "postgres:${TAG-16}"
        env_file: db.env
        environment:
            - DEBUG=true
            - NOT_SET_ANYWHERE
        healthcheck:
            test: pg_isready -q
            interval: 1.5s
            retries: "5"
        volumes: ["data:/data"]
        cpus: 1.5
        mem_limit: 512MiB
volumes:
    data:
"""
DOT_ENV = "# Ports\n\nexport PORT = 8080 # Not 80.\nMODE='dev'\nWEB_USER=\n"
DB_ENV = 'POSTGRES_PASSWORD="it\'s #1"\nVERSION=1.10\nDEBUG=overridden'


@pytest.fixture
def compose(tmp_path):
    directory = tmp_path / "My App"
    directory.mkdir()

    def call(files, *options, status=0, env=None):
        for name, text in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(text.encode())
        environment = {"PATH": os.environ["PATH"], **(env or {})}
        command = ("vmctl", "compose", *options, "config")
        result = run(*command, cwd=directory, env=environment, status=status)
        result.config = json.loads(result.out or "null")
        return result

    call.directory = directory
    return call


def test_a_file_comes_to_the_parameters_of_its_vms(compose):
    result, here = compose({"compose.yaml": CLEAN}), str(compose.directory)
    db, web = result.config["services"].values()
    assert (result.config["name"], result.err) == ("myapp", "")
    assert db["run"] == {
        "image": "postgres:16",
        "env": ["DEBUG=true", "POSTGRES_PASSWORD=it's #1", "VERSION=1.10"],
        "health_command": ["/bin/sh", "-c", "pg_isready -q"],
        "health_interval_ms": 1500,
        "health_retries": 5,
        "mounts": [{"type": "volume", "source": "data", "path": "/data"}],
        "cpus": 2,
        "memory": 512 * MIB,
        "restart": "always",
    }
    assert web["build"] == {"context": here, "arguments": {"MODE": "dev"}}
    assert web["depends_on"] == {"db": "service_started"}
    assert web["run"] == {
        "image": "myapp-web",
        "command": ["serve", "--title", "two words", "$HOME"],
        "entrypoint": [],
        "workdir": "/app",
        "user": "app",
        "ports": [
            "127.0.0.1:8080:80/tcp",
            "0.0.0.0:5353:53/udp",
            "127.0.0.1:0:22/tcp",
            "127.0.0.1:9000:90/tcp",
            "127.0.0.1:9001:91/tcp",
        ],
        "mounts": [{"type": "bind", "source": here, "path": "/app"}],
        "restart": "always",
    }


@pytest.mark.parametrize("mark, newline", [("", "\n"), ("\ufeff", "\r\n")], ids=["unix", "windows"])
def test_a_file_as_people_write_it_comes_to_the_same(compose, mark, newline):
    clean = compose({"clean.yaml": CLEAN}, "-f", "clean.yaml").config
    files = {"docker-compose.yml": AS_TYPED, ".env": DOT_ENV, "db.env": DB_ENV}
    result = compose({name: mark + text.replace("\n", newline) for name, text in files.items()})
    assert (result.config, result.err) == (clean, "")


def test_an_override_the_shell_and_profiles_each_have_their_say(compose):
    files = {
        ".env": "A=file\nB=file\n",
        "compose.yaml": """
            name: named
            services:
              web: {image: a, command: [one], ports: [80], environment: [A=$A, B=$B, C=base]}
              tool: {image: b, profiles: [debug]}
        """,
        "compose.override.yaml": """
            services:
              web: {command: [two], ports: [80, 81], environment: {C: over}}
        """,
    }
    config = compose(files, env={"A": "shell"}).config
    assert (config["name"], list(config["services"])) == ("named", ["web"])
    web = config["services"]["web"]["run"]
    assert web["env"] == ["A=shell", "B=file", "C=over"]
    assert (web["command"], len(web["ports"])) == (["two"], 2)
    config = compose({}, "--profile", "debug", "-p", "other").config
    assert (config["name"], list(config["services"])) == ("other", ["web", "tool"])


# Each file is for a section of the specification.
PARTS = {
    "compose.yaml": """
        include:
          - {path: [lib/compose.yaml, lib/more.yaml]}
        services:
          web:
            extends: {file: lib/base.yaml, service: base}
            environment: {OWN: web}
            ports: ["8080:80"]
            dns: 192.0.2.1
            volumes: ["uploads:/uploads", "./code:/app", /app/node_modules]
            networks: [front, back]
            secrets: [password, {source: token, target: key, mode: 0400, uid: "7"}]
            configs: [{source: motd, target: /etc/motd}]
          worker:
            extends: web
            ports: !reset []
            secrets: !reset []
            configs: !reset []
            networks: !override [back]
            hostname: hand
            extra_hosts: {db: 10.0.0.9}
            tmpfs: /run:size=1m
            shm_size: 1g
            sysctls: [net.core.somaxconn=9]
            ulimits: {nproc: 5, nofile: {soft: 6, hard: 7}}
            read_only: true
            deploy: {replicas: 2}
        volumes: {uploads: }
        networks: {front: , back: {internal: true}}
        secrets: {password: {file: ./password}, token: {environment: TOKEN}}
        configs: {motd: {content: "hello $TOKEN"}}
    """,
    "compose.override.yaml": """
        services:
          web:
            ports: !override ["9090:80"]
            environment: {GONE: !reset null}
            volumes: ["./other:/app:ro"]
    """,
    "lib/base.yaml": """
        services:
          root: {image: a, environment: [GONE=1, OWN=root]}
          base: {extends: root, volumes: ["./data:/data"]}
    """,
    "lib/compose.yaml": "services: {db: {build: ., environment: [A=$A, TOKEN=$TOKEN]}}",
    "lib/more.yaml": "services: {db: {user: db}}",
    "lib/.env": "A=lib\nTOKEN=lib\n",
    ".env": "TOKEN=t\n",
    "password": "secret",
}


def test_files_include_extend_and_reset_one_another(compose):
    result, here = compose(PARTS), compose.directory
    db, web, worker = map(result.config["services"].get, ("db", "web", "worker"))
    assert result.err == ""
    assert db["build"] == {"context": f"{here}/lib"}
    assert db["run"] == {"image": "myapp-db", "env": ["A=lib", "TOKEN=t"], "user": "db"}

    def mounts(service):
        return {mount.pop("path"): mount for mount in service["run"].pop("mounts")}

    def bind(source, **more):
        return {"type": "bind", "source": f"{here}/{source}", **more}

    common = {
        "/app/node_modules": {"type": "image"},
        "/data": bind("lib/data"),
        "/uploads": {"type": "volume", "source": "uploads", "shared": True},
    }
    assert mounts(web) == common | {
        "/app": bind("other", read_only=True),
        "/etc/motd": {"type": "text", "text": "hello t", "mode": 0o444},
        "/run/secrets/key": {"type": "text", "text": "t", "mode": 0o400, "uid": 7},
        "/run/secrets/password": bind("password", read_only=True),
    }
    assert web["run"] == {
        "image": "a",
        "env": ["OWN=web"],
        "ports": ["127.0.0.1:9090:80/tcp"],
        "dns": ["192.0.2.1"],
        "networks": ["front", "back"],
    }
    assert mounts(worker) == common | {
        "/app": bind("code"),
        "/dev/shm": {"type": "tmpfs", "options": f"size={1 << 30},mode=1777"},
        "/run": {"type": "tmpfs", "options": "size=1m"},
    }
    assert worker["replicas"] == 2
    assert worker["run"] == {
        "image": "a",
        "env": ["GONE=1", "OWN=web"],
        "dns": ["192.0.2.1"],
        "networks": ["back"],
        "network": "restricted",
        "hostname": "hand",
        "extra_hosts": ["db=10.0.0.9"],
        "sysctls": ["net.core.somaxconn=9"],
        "ulimits": ["nproc=5:5", "nofile=6:7"],
        "read_only": True,
    }


def test_each_key_that_is_not_supported_is_named(compose):
    text = """
        models: {}
        volumes: {v: {driver: nfs}}
        networks: {n: {enable_ipv6: true}}
        services:
          web:
            image: a$UNSET
            cap_drop: [ALL]
            imagee: b
            deploy: {resources: {reservations: {}}}
            ports: [{target: 80, colour: red}]
            volumes: [{type: npipe, target: /t}]
            networks: {n: {priority: 1}}
    """
    lines = compose({"compose.yaml": text}).err.splitlines()
    named = "UNSET models v.driver n.enable_ipv6 web.cap_drop web.imagee"
    named += " resources.reservations ports.colour npipe n.priority"
    for line, name in zip(lines, named.split(), strict=True):
        assert "warning" in line and name in line


BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "text, saying",
    [
        ("", "no services"),
        ("services:\n\tweb: {}", "line 2: found character that cannot start any token"),
        ("services: {a: {}, a: {}}", "line 1: the key a is there twice"),
        ("services: {a: {user: b}}", "services.a has neither an image nor a build"),
        ("services: {a: {image: '${TAG:?set it}'}}", "TAG needs a value: set it"),
        ("services: {a: {image: a, ports: ['80:http']}}", 'services.a.ports: "80:http"'),
        ("services: {a: {image: a, environment: [A: b]}}", "environment: there is a mapping"),
        ("services: {a: {image: a, mem_limit: lots}}", 'services.a.mem_limit: "lots"'),
        ("services: {a: {image: a, env_file: absent}}", "absent: No such file"),
        ("services: {a: {image: a, volumes: ['v:/v']}}", "there is no volume v"),
        ("services: {a: {image: a, depends_on: [b]}}", "there is no service b"),
        ("services: {a: {image: a, depends_on: [a]}}", "depends on itself"),
        ("services: {a: {image: a, secrets: [b]}}", 'there is no "b"'),
        ("services: {a: {extends: b}, b: {extends: a}}", "extends itself"),
        ("services: {a: {extends: b}}", 'has no service "b"'),
        ("include: [compose.yaml]", "includes itself"),
        ("services: {a: {image: a, scale: 2, container_name: b}}", "container_name"),
        pytest.param(BOMB, "over the limit", id="aliases"),
        pytest.param("[" * 500_000, "nested over", id="nesting"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(compose, text, saying):
    (line,) = compose({"compose.yaml": text}, status=1).err.splitlines()
    assert saying in line
