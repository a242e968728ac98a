// Usage: node e2b_scenarios.mjs FOLDER NAME
// What an application does with E2B's own packages, which FOLDER holds. It knows nothing of bailey.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const [folder, name] = process.argv.slice(2);
const load = createRequire(`${folder}/`);
const { Sandbox, AuthenticationError, NotFoundError, SandboxNotRunningError, TimeoutError } =
  load("e2b");
const Interpreter = load("@e2b/code-interpreter").Sandbox;

async function until(condition) {
  while (!(await condition())) await sleep(50);
}
const output = async (box, script) => (await box.commands.run(script)).stdout;

const scenarios = {
  async commands() {
    const box = await Sandbox.create({ envs: { A: "é" }, metadata: { "job id": "a&b" } });
    assert.equal(await output(box, "echo $A $PWD ~"), "é /home/user /home/user\n");
    await assert.rejects(box.commands.run("echo no >&2; exit 3"), { exitCode: 3, stderr: "no\n" });
    await assert.rejects(box.commands.run("sleep 900", { timeoutMs: 500 }), TimeoutError);

    const cat = await box.commands.run("cat", { background: true, stdin: true });
    await cat.disconnect();
    const [found] = await Sandbox.list({ query: { metadata: { "job id": "a&b" } } }).nextItems();
    const again = await Sandbox.connect(found.sandboxId);
    assert.ok((await again.commands.list()).some((each) => each.pid === cat.pid));
    const joined = await again.commands.connect(cat.pid);
    await joined.sendStdin("typed");
    await joined.closeStdin();
    assert.equal((await joined.wait()).stdout, "typed");

    let screen = "";
    const terminal = await box.pty.create({
      cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
    await box.pty.resize(terminal.pid, { cols: 101, rows: 31 });
    await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
    await terminal.wait();
    assert.match(screen, /31 101/);

    const [sample] = await box.getMetrics();
    assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal);
    const doomed = await box.commands.run("sleep 900", { background: true });
    await assert.rejects(box.getInfo({ apiKey: `e2b_${"0".repeat(40)}` }), AuthenticationError);
    assert.ok((await box.kill()) && !(await box.isRunning()) && !(await box.kill()));
    await assert.rejects(doomed.wait(), SandboxNotRunningError);
    await assert.rejects(box.commands.run("true"), SandboxNotRunningError);
    await assert.rejects(box.files.list("."), SandboxNotRunningError);
    await assert.rejects(box.files.read("a"), SandboxNotRunningError);
  },

  async input() {
    const box = await Sandbox.create(), sent = createHash("sha256");
    const sum = await box.commands.run("sha256sum", { background: true, stdin: true });
    const input = box.commands.streamInput(sum.pid);
    // More messages than a key may make calls, and more bytes than a server may hold.
    const lines = Array.from({ length: 12000 }, (_, number) => `${number}\n`);
    for (const piece of [...lines, "", ...Array(100).fill(randomBytes(3e5))]) {
      sent.update(piece);
      await input.send(piece);
    }
    await input.close();
    await sum.closeStdin();
    assert.equal((await sum.wait()).stdout, `${sent.digest("hex")}  -\n`);
    await assert.rejects(box.commands.streamInput(sum.pid).close(), NotFoundError);

    let screen = "";
    const terminal = await box.pty.create({
      cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
    const keys = box.pty.streamInput(terminal.pid);
    await keys.send("echo $((6 * 7))!\n");
    await until(() => screen.includes("42!"));
    await keys.send("exit\n");
    await terminal.wait();
    await keys.close();
  },

  async files() {
    const box = await Sandbox.create();
    const changes = [];
    const watch = await box.files.watchDir(".", (each) => changes.push(`${each.type} ${each.name}`));
    await box.files.write([{ path: "a b", data: "one" }, { path: "deep/ü", data: "" }]);
    await until(() => changes.includes("write a b"));
    await watch.stop();
    await box.files.rename("a b", "new/c");
    assert.deepEqual((await box.files.list("~", { depth: 2 })).map((each) => each.path),
      ["deep", "deep/ü", "new", "new/c"].map((path) => `/home/user/${path}`));
    assert.deepEqual([await box.files.read("new/c"), await box.files.read("deep/ü")], ["one", ""]);

    const piece = randomBytes(1e6), sent = createHash("sha256"), got = createHash("sha256");
    let left = 300;
    await box.files.write("big", new ReadableStream({
      pull: (stream) => (left-- ? (sent.update(piece), stream.enqueue(piece)) : stream.close()) }));
    for await (const chunk of await box.files.read("big", { format: "stream" })) got.update(chunk);
    assert.equal(got.digest("hex"), sent.digest("hex"));
    await box.files.remove("big");
    await box.files.write("big", new Blob(Array(300).fill(piece)), { requestTimeoutMs: 0 });
    assert.equal((await box.files.getInfo("big")).size, 300e6);
  },

  async code() {
    const box = await Interpreter.create();
    await box.runCode("x = 'a'");
    assert.equal((await box.runCode("x * 2")).text, "aa");
    assert.equal((await box.runCode("1 / 0")).error.name, "ZeroDivisionError");
    const table = await box.runCode("import pandas; pandas.DataFrame({'a': [1, 2]})");
    assert.deepEqual(table.results[0].data, { a: [1, 2] });
    const plot = await box.runCode("import matplotlib.pyplot as p; p.plot([1, 2]); p.show()");
    assert.equal(Buffer.from(plot.results[0].png, "base64").toString("latin1", 1, 4), "PNG");
    await assert.rejects(box.runCode("while True: pass", { timeoutMs: 500 }), TimeoutError);
    const context = await box.createCodeContext();
    assert.equal((await box.runCode("x", { context })).error.name, "NameError");
    await box.removeCodeContext(context);
    assert.ok(await box.pause());
    assert.equal((await (await Interpreter.connect(box.sandboxId)).runCode("x")).text, "a");
  },

  async ports_and_snapshots() {
    const box = await Sandbox.create({ envs: { A: "kept" } });
    const get = (headers) => fetch(`https://${box.getHost(3000)}/page`, { headers });
    const token = { "E2B-Traffic-Access-Token": box.trafficAccessToken };
    await box.files.write("page", "first");
    const options = { background: true, timeoutMs: 0 };
    await (await box.commands.run("python3 -m http.server 3000", options)).disconnect();
    await until(async () => (await get(token)).ok);
    assert.equal((await get({})).status, 401);

    assert.ok((await box.pause()) && !(await box.pause()) && !(await box.isRunning()));
    assert.deepEqual([(await box.getInfo()).state, (await get(token)).status], ["paused", 502]);
    await assert.rejects(box.commands.run("true"), SandboxNotRunningError);
    await Sandbox.connect(box.sandboxId);
    assert.equal(await (await get(token)).text(), "first");

    await assert.rejects(box.createSnapshot({ mode: "full" }), /not implemented: memory/);
    await assert.rejects(Sandbox.create({ idempotencyKey: "a" }), /not implemented: Idempotency/);
    const { snapshotId } = await box.createSnapshot({ mode: "filesystem" });
    await box.files.write("page", "second");
    const [fork] = await box.fork();
    assert.equal(await output(fork, "cat page; echo $A"), "secondkept\n");
    assert.equal(await (await Sandbox.create(snapshotId)).files.read("page"), "first");
    assert.ok((await Sandbox.deleteSnapshot(snapshotId)) && !(await Sandbox.deleteSnapshot(snapshotId)));
  },
};

await scenarios[name]();
console.log("done");
