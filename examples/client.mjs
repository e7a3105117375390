// A portal's whole client: it submits a job over ssh, follows it, and prints its output.
//   node client.mjs EXECUTOR SSH_ARGUMENT...      for example: node client.mjs oar me@frontend
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const [executor, ...ssh] = process.argv.slice(2);
const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

// Yields each JSON document of one call. Lines that a login script prints are passed over.
async function* call(verb, options = [], input = "") {
  const command = ["psij-ext", verb, "--executor", executor, ...options].map(quote).join(" ");
  const child = spawn("ssh", ["-oBatchMode=yes", ...ssh, command], { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(child, "close");
  child.stdin.end(input);
  for await (const line of createInterface({ input: child.stdout })) {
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

const spec = { script: "sleep 2; echo Hello from $HOSTNAME", name: "node client", attributes: { duration: 60 } };
const [{ native_id: id }] = await ask("submit", [], JSON.stringify(spec));
for await (const record of call("wait", ["--id", id, "--follow"])) console.log(id, record.current_state);
process.stdout.write((await ask("logs", ["--id", id])).stdout);
