// E2B's JavaScript SDK against the service that E2B_API_URL names, which has the template "base".
import assert from "node:assert/strict";
import { Sandbox } from "e2b";

const box = await Sandbox.create({
  envs: { WORD: "hello" },
  metadata: { "a b": "c&d" },
});
assert.equal((await box.commands.run("echo $WORD")).stdout, "hello\n");
await assert.rejects(box.commands.run("exit 3"), { exitCode: 3 });

await box.files.makeDir("dir");
let tell;
const seen = new Promise((resolve) => (tell = resolve));
const watch = await box.files.watchDir("dir", tell);
await box.files.write("dir/note", "text");
assert.equal((await seen).name, "note");
await watch.stop();

const listed = await Sandbox.list({
  query: { metadata: { "a b": "c&d" } },
}).nextItems();
assert.deepEqual(
  listed.map((each) => each.sandboxId),
  [box.sandboxId],
);
const [child] = await box.fork();
await box.kill();
assert.equal(await box.isRunning(), false);
assert.equal(await child.files.read("dir/note"), "text");
await child.kill();
