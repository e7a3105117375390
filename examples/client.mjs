// A portal's whole client: over ssh, it submits a job with a file, follows it, and fetches its result.
//   node client.mjs EXECUTOR SSH_ARGUMENT...      for example: node client.mjs oar me@frontend
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";

const [executor, ...ssh] = process.argv.slice(2);
const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

function start(verb, options, input = "") {
  const command = ["psij-ext", verb, "--executor", executor, ...options].map(quote).join(" ");
  const child = spawn("ssh", ["-oBatchMode=yes", ...ssh, command], { stdio: ["pipe", "pipe", "inherit"] });
  child.stdin.end(input);
  return { stdout: child.stdout, closed: once(child, "close") };
}

// Yields each JSON document of one call. Lines that a login script prints are passed over.
async function* call(verb, options = [], input = "") {
  const { stdout, closed } = start(verb, options, input);
  for await (const line of createInterface({ input: stdout })) {
    if (!/^(\[[{\]]|\{")/.test(line)) continue;
    const document = JSON.parse(line);
    if (document.error) throw new Error(`${document.error.kind}: ${document.error.message}`);
    yield document;
  }
  const [code] = await closed;
  if (code > 1) throw new Error(`ssh or psij-ext exited with ${code}`);
}

async function ask(...request) {
  let answer;
  for await (answer of call(...request));
  return answer;
}

// The bytes of one file of a job that has ended. Its size tells them from what a login script prints before them.
async function fetchFile(id, path) {
  const [{ size }] = await ask("fetch", ["--id", id, "--list", "--", path]);
  const { stdout, closed } = start("fetch", ["--id", id, "--to", "-", "--", path]);
  const [bytes, [code]] = await Promise.all([buffer(stdout), closed]);
  if (code !== 0) throw new Error(`ssh or psij-ext exited with ${code}`);
  return bytes.subarray(bytes.length - size);
}

const spec = {
  name: "node client",
  script: "sleep 2; sort in/names.txt >sorted.txt; echo Hello from $HOSTNAME",
  files: { "in/names.txt": { base64: Buffer.from("Zoë\nAda\n").toString("base64") } },
  attributes: { duration: 60 },
};
const [{ native_id: id }] = await ask("submit", [], JSON.stringify(spec));
for await (const record of call("wait", ["--id", id, "--follow"])) console.log(id, record.current_state);
process.stdout.write((await ask("logs", ["--id", id])).stdout);
process.stdout.write(await fetchFile(id, "sorted.txt"));
