// A portal's whole client: over ssh, it submits a job with a file, follows it in the feed, and fetches its result.
//   node client.mjs EXECUTOR SSH_ARGUMENT...      for example: node client.mjs oar me@frontend
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const [executor, ...ssh] = process.argv.slice(2);
const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

function start(verb, options, input = "") {
  const command = ["psij-ext", verb, "--executor", executor, ...options].map(quote).join(" ");
  const child = spawn("ssh", ["-oBatchMode=yes", ...ssh, command], { stdio: ["pipe", "pipe", "inherit"] });
  child.stdin.end(input);
  return { stdout: child.stdout, closed: once(child, "close"), stop: () => child.kill() };
}

// `error` is psij-ext's own: its code, its message, and for a bad spec its field and index.
const failure = (error) => Object.assign(new Error(), error);
const exited = (code) => failure({ code: code === 255 ? "no_connection" : "internal", message: `exit code ${code}` });
const mayPass = (error) => ["no_connection", "unreachable"].includes(error.code) || error.kind === "uncertain";

async function patiently(work) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (!mayPass(error) || attempt === 5) throw error;
      await sleep(2000 * attempt);
    }
  }
}

// Yields each JSON document of one call. What a login script prints is passed over.
async function* call(verb, options = [], input = "") {
  const { stdout, closed, stop } = start(verb, options, input);
  try {
    for await (const line of createInterface({ input: stdout })) {
      const json = line.match(/(\[\{"|\{"|\[\]$).*/);
      if (!json) continue;
      const document = JSON.parse(json[0]);
      if (document.error) throw failure(document.error);
      yield document;
    }
    const [code] = await closed;
    if (code !== 0) throw exited(code);
  } finally {
    stop();
  }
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
  if (code !== 0) throw exited(code);
  return bytes.subarray(bytes.length - size);
}

const spec = {
  name: "node client",
  script: "sleep 2; sort in/names.txt >sorted.txt; echo Hello from $HOSTNAME",
  files: { "in/names.txt": { base64: Buffer.from("Zoë\nAda\n").toString("base64") } },
  attributes: { duration: 60 },
};
const group = `client-${randomUUID()}`;

// The feed has every job of the group, later ones too. It starts with their present states, so it can be opened again.
async function firstEnd() {
  for await (const record of call("wait", ["--group", group, "--follow", "--forever"])) {
    console.log(record.native_id, record.current_state);
    if (record.end_time || record.cause) return record;
  }
  throw exited(255);
}

try {
  // With a token, a repeat cannot make a second job.
  await patiently(() => ask("submit", ["--group", group, "--token", group], JSON.stringify(spec)));
  const { native_id: id } = await patiently(firstEnd);
  process.stdout.write((await ask("logs", ["--id", id])).stdout);
  process.stdout.write(await fetchFile(id, "sorted.txt"));
} catch (error) {
  if (error.field) console.error(`The form's field for ${error.field} is wrong: ${error.message}`);
  else if (error.code === "no_such_file") console.error("The job left no result.");
  else throw error;
  process.exitCode = 1;
}
