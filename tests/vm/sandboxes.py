"""A vmfork-sandboxd, and clients that hold every reply of it to docs/openapi.yaml."""

import functools
import http.client
import json
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import jsonschema
import yaml
from clients import DEADLINE
from harness import ROOT, program, run, wait_for

NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
TOKENS = "secret-1 name=first\nsecret-2 name=second\n"


@functools.cache
def api():
    return yaml.load((ROOT / "docs/openapi.yaml").read_text(), yaml.CSafeLoader)


def strict(schema):
    """With references followed, every property that all releases give required, and no other."""
    if isinstance(schema, list):
        return [strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return strict(api()["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    schema = {key: strict(value) for key, value in schema.items()}
    if "properties" in schema:
        always = [name for name, each in schema["properties"].items() if "x-since" not in each]
        schema = {"required": always, "additionalProperties": False} | schema
    return schema


def find_operation(method, target):
    for pattern, path in api()["paths"].items():
        if re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), target.partition("?")[0]):
            return path.get(method.lower())
    return None


def decode(operation, status, kind, data):
    """Checks a reply's body, and returns it: as JSON, a list of lines of JSON, or bytes."""
    responses = operation["responses"] if operation else {}
    described = responses.get(str(status))
    if status >= 400:
        described = api()["paths"]["/healthz"]["get"]["responses"]["default"]
    assert described, f"the status {status} is not described"
    if "content" not in described:
        assert data == b""
        return None

    schema = strict(described["content"][kind.partition(";")[0]].get("schema", {}))
    if not kind.endswith("json"):
        return data
    values = [json.loads(line) for line in data.splitlines()]
    for value in values:
        jsonschema.Draft202012Validator(schema).validate(value)
    return values if kind.endswith("ndjson") else values[0]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: object

    def __getitem__(self, key):
        return self.body[key]

    @property
    def code(self):
        return self.body["error"]["code"] if self.status >= 400 else None


class Tenant:
    def __init__(self, service, token):
        self.service, self.token = service, token

    def request(self, method, target, body=None, headers=None):
        given = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        reply = self.service.fetch(target, method, data, given | (headers or {}))
        operation = find_operation(method, target)
        reply.body = decode(operation, reply.status, reply.headers["Content-Type"], reply.body)
        if reply.status < 400:
            self.service.called.add(operation["operationId"])
        return reply

    def call(self, method, target, body=None, **options):
        reply = self.request(method, target, body, **options)
        assert reply.status < 400, f"{method} {target}: {reply.status} {reply.body}"
        return reply.body

    def refuses(self, method, target, body=None, *, status, saying="", **options):
        reply = self.request(method, target, body, **options)
        assert f"{reply.status} {reply.code}" == status, f"{method} {target}: {reply.body}"
        assert saying in reply["error"]["message"]
        return reply

    def build(self, name, rootfs, **spec):
        spec = {"name": name, "rootfs": str(rootfs), "memory": "128M"} | spec
        return self.call("POST", "/v1/templates", spec)

    def template(self, name):
        return self.call("GET", f"/v1/templates/{name}")

    def await_pool(self, name, running=0, paused=0):
        wanted = {"running": running, "paused": paused}
        wait_for(lambda: self.template(name)["ready"] == wanted, f"a pool of {wanted}")

    def create(self, template="box", **fields):
        made = self.call("POST", "/v1/sandboxes", {"template": template, **fields})
        return Sandbox(self, made["id"], made)

    def ids(self):
        return [each["id"] for each in self.call("GET", "/v1/sandboxes")["sandboxes"]]

    def metric(self, name, **labels):
        """The sum of the series that have those labels."""
        # Importing it takes seconds on an emulated host.
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.call("GET", "/metrics").decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"vmfork_sandbox_{name}" and labels.items() <= sample.labels.items()
        )


class Sandbox:
    def __init__(self, tenant, id, made=None):
        self.tenant, self.id, self.made = tenant, id, made
        self.path = f"/v1/sandboxes/{id}"

    def get(self):
        return self.tenant.call("GET", self.path)

    def post(self, route, **body):
        return self.tenant.call("POST", f"{self.path}/{route}", body)

    def exec(self, command, **fields):
        return self.post("exec", command=command, **fields)

    def sh(self, script, **fields):
        output = self.exec(["sh", "-ec", script], **fields)
        assert output["exit_code"] == 0, output
        return output["stdout"].strip()

    def file(self, path):
        return f"{self.path}/files?path={quote(path)}"

    def fork(self, **fields):
        return Sandbox(self.tenant, self.post("fork", **fields)["id"])

    def destroy(self):
        self.tenant.call("DELETE", self.path)


class Service(Tenant):
    """It is also a client, as the tenant "first". Its address stays the same through restarts."""

    def __init__(self, store, directory):
        super().__init__(self, "secret-1")
        self.store, self.directory = store, directory
        self.second = Tenant(self, "secret-2")
        self.token_file = directory / "tokens"
        self.token_file.write_text(TOKENS)
        self.state = directory / "state"
        self.log = store.path / "sandboxd.log"
        self.address, self.deadline = "127.0.0.1:0", DEADLINE
        self.process, self.options, self.called = None, (), set()
        self.program = ("sanitized-sandboxd",)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            died = self.process.poll()
            self.stop("kill")
            assert died is None, f"the service ended with {died}: {self.log.read_text()[-4000:]}"

    def command(self, *options):
        files = ("--token-file", self.token_file, "--state", self.state, "--store", self.store.path)
        words = (*self.program, "--listen", self.address, *files, *options)
        return list(map(str, words))

    def drop_privileges(self):
        """It is to run as users would run it: unsanitized, in the daemon's group and no more."""
        library = f"LD_LIBRARY_PATH={program('vmctl').parent}"
        self.program = (*NOBODY, "env", library, "vmfork-sandboxd")
        self.directory.chmod(0o755)
        self.state.mkdir()
        shutil.chown(self.state, 65534)
        self.start_daemon()

    def start_daemon(self):
        run("vmforkd", "--store", self.store.path, "--detach", "--group", "nogroup")

    def start(self, *options):
        """Options stay until others are given."""
        self.options = options or self.options
        with self.log.open("a") as log:
            since = log.tell()
            self.process = subprocess.Popen(self.command(*self.options), stderr=log)

        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(rb'"address": *"(.*?)"', self.log.read_bytes()[since:])

        self.address = wait_for(address, "the service to listen")[1].decode()
        return self

    def stop(self, how="terminate"):
        process, self.process = self.process, None
        getattr(process, how)()
        assert process.wait(DEADLINE) == 0 or how == "kill"

    def connect(self):
        if self.address.startswith("/"):
            client = socket.socket(socket.AF_UNIX)
            client.connect(self.address)
            return client
        return socket.create_connection(self.address.rsplit(":", 1), self.deadline)

    def fetch(self, url, method="GET", data=None, headers=None):
        """Whatever host the URL names, this goes to the service."""
        parts = urlsplit(url)
        connection = http.client.HTTPConnection(parts.netloc or self.address.rpartition("/")[2])
        with self.connect() as connection.sock:
            target = parts._replace(scheme="", netloc="").geturl()
            connection.request(method, target, data, headers or {})
            with connection.getresponse() as response:
                return Reply(response.status, response.headers, response.read())

    def pooled(self):
        """Its VMs that are nobody's sandbox, as vmforkd describes them."""
        leased = self.ids() + self.second.ids()
        return [vm for vm in self.store.call("vm.list", all=True)["vms"] if vm["id"] not in leased]

    def clear(self, keep):
        for tenant in (self, self.second):
            for id in tenant.ids():
                Sandbox(tenant, id).destroy()
            for template in tenant.call("GET", "/v1/templates")["templates"]:
                if (tenant, template["name"]) != (self, keep):
                    tenant.call("DELETE", f"/v1/templates/{template['name']}")
