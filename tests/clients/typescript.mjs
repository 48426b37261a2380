// Our TypeScript SDK against the service that VMFORK_SANDBOX_URL names, which has the template "base".
import assert from "node:assert/strict";
import {
  mkdir,
  readFile,
  readlink,
  symlink,
  writeFile,
} from "node:fs/promises";
import { Client } from "vmfork-sandbox";

const client = new Client();
const box = await client.create("base", { labels: { sdk: "ts" } });
assert.deepEqual(
  (await client.sandboxes({ sdk: "ts" })).map(({ id }) => id),
  [box.id],
);
assert.equal((await box.run(["cat"], { stdin: "é" })).stdout, "é");
const streamed = await (await box.stream("echo no >&2; exit 4")).wait();
assert.deepEqual([streamed.stderr, streamed.exit_code], ["no\n", 4]);
await assert.rejects(box.read("absent"), { code: "not_found", status: 404 });
await assert.rejects(box.read("/etc/shadow"), { code: "forbidden" });

await mkdir("up/sub", { recursive: true });
await writeFile("up/sub/file", "text");
await symlink("sub/file", "up/link");
await box.uploadTree("up", "tree");
await box.write("tree/a b+", Buffer.from([0, 255]), { mode: 0o600 });
assert.equal((await box.move("tree/a b+", "tree/moved")).mode, 0o600);
await box.downloadTree("tree", "down");
assert.equal(await readlink("down/link"), "sub/file");
assert.deepEqual([...(await readFile("down/moved"))], [0, 255]);
await box.remove("tree/sub");
assert.deepEqual(
  (await box.listFiles("tree")).map(({ name }) => name),
  ["link", "moved"],
);

const terminal = await box.spawn("read word; stty size; echo $word", {
  tty: true,
});
await terminal.resize(30, 100);
await terminal.send("typed\n");
assert.match((await terminal.wait()).stdout, /30 100\r\ntyped/);
const session = await box.startSession("shell", ["sh"]);
assert.equal((await session.send("echo kept\n")).stdout, "kept\n");

await box.runPython("n = 41");
const child = await box.fork();
await box.destroy();
const failed = await child.runPython("print(n + 1); 1 / 0");
assert.deepEqual(
  [failed.stdout, failed.error.name],
  ["42\n", "ZeroDivisionError"],
);
assert.ok((await child.pause()).paused_ttl_ms);
await child.destroy();
client.close();
