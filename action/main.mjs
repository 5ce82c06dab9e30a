// The gpumatrix action. It uses nothing but the runner's own Node, since a job may have no bash, curl or Python.
//
// 1. It installs the release that gpumatrix.yml names, and puts it first on PATH.
// 2. With `args`, it runs that command. Without, it tells the later steps their row and where reports go.
//    A test job also gets the budgeted plan, if `plan` has uploaded one in this run.
// 3. The runner starts it again when the job ends, and it has gpumatrix upload those reports.

import { spawn } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import tls from "node:tls";

/** The release to take from the action's own repository, where the config names none. */
const VERSION = "0.1.0";
const FILES = new Map([
  ["linux x64", "gpumatrix-linux-x86_64"],
  ["linux arm64", "gpumatrix-linux-aarch64"],
  ["win32 x64", "gpumatrix-windows-x86_64.exe"],
]);
const TALKS_TO_GITHUB = ["audit", "bot", "cost", "explain", "gate", "merge", "plan", "publish", "show", "wait"];
const SYSTEM_CERTIFICATES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const NOT_GIVEN = "(not given)";
const TRIES = 5;
const MOST_REDIRECTS = 10;
const TIMEOUT_MS = 30_000;
const LONGEST_SETUP_MS = 6 * 3_600_000;

const env = process.env;
const isWindows = process.platform === "win32";
const PROGRAM = isWindows ? "gpumatrix.exe" : "gpumatrix";
/** This job's own folder. A persistent runner cannot always clear away what an earlier job's container left. */
const HOME = env.GPUMATRIX_ACTION_HOME || path.join(env.RUNNER_TEMP ?? "", `gpumatrix-${randomUUID()}`);

/** GitHub Enterprise Server has no artifact service. */
const HAS_ARTIFACTS = Boolean(env.ACTIONS_RESULTS_URL);

/** A failure that another try would not mend. */
class Refusal extends Error {}

// ---- The steps

async function mainStep() {
  // The same script is the post step, and knows that by this.
  tell("GITHUB_STATE", "started", "true");
  tell("GITHUB_ENV", "GPUMATRIX_ACTION_HOME", HOME);
  if (!env.GPUMATRIX_JOB_START) setForJob("GPUMATRIX_JOB_START", String(jobStart()));
  const { words, config, command } = parseArgs();
  const program = await install(config);

  const matrix = input("job-matrix");
  const row = input("row") || env.GPUMATRIX_ROW || (["null", "{}"].includes(matrix) ? "" : matrix);
  /** @type {Record<string, string>} */
  const variables = row ? { GPUMATRIX_ROW: row } : {};
  if (input("rows") !== NOT_GIVEN) variables.GPUMATRIX_ROWS = input("rows");
  if (input("jobs") !== NOT_GIVEN) variables.GPUMATRIX_JOBS = input("jobs");

  if (words.length > 0) {
    if (TALKS_TO_GITHUB.includes(command) && input("token")) variables.GITHUB_TOKEN = input("token");
    if (command === "plan" && HAS_ARTIFACTS) variables.GPUMATRIX_SHARE_PLAN = "true";
    if (command === "run") await fetchPlan(program, row, config);
    return run(program, words, variables, { usesArtifacts: command === "gate" || command === "plan" });
  }
  await fetchPlan(program, row, config);
  const reports = path.join(HOME, "reports");
  // Of several uses in one job, the first uploads for all: its post step is the last to run.
  if (!fs.existsSync(reports)) {
    fs.mkdirSync(reports, { recursive: true });
    tell("GITHUB_STATE", "upload", JSON.stringify({ program, reports, row }));
  }
  for (const [name, value] of Object.entries({ ...variables, GPUMATRIX_REPORTS: reports })) {
    tell("GITHUB_ENV", name, value);
  }
  return 0;
}

/**
 * Sets GPUMATRIX_PLAN, to nothing for a full run. A value that the job already has stays, even an empty one.
 * @param {string} program
 * @param {string} row
 * @param {string} config
 */
async function fetchPlan(program, row, config) {
  if (env.GPUMATRIX_PLAN !== undefined || !HAS_ARTIFACTS) return;
  const file = path.join(HOME, "plan.json");
  fs.mkdirSync(HOME, { recursive: true });
  const words = [...(config ? ["--config", config] : []), "fetch-plan", file, `--row=${row}`];
  await once(spawn(program, words, { stdio: "inherit" }), "exit");
  setForJob("GPUMATRIX_PLAN", isFile(file) ? file : "");
}

/** The runner makes `_actions` anew as a job starts, before it pulls an image. Not every file system says when. */
function jobStart() {
  const actions = path.join(required("RUNNER_TEMP"), "..", "_actions");
  const made = fs.existsSync(actions) ? fs.statSync(actions).birthtimeMs : 0;
  return Math.floor(Date.now() - made < LONGEST_SETUP_MS ? made : Date.now());
}

async function postStep() {
  if (!env.STATE_upload) return 0;
  const { program, reports, row } = JSON.parse(env.STATE_upload);
  const words = ["upload", reports, `--row=${row}`, `--status=${input("job-status")}`, `--job-id=${input("job-id")}`];
  return run(program, words, {}, { usesArtifacts: true });
}

/**
 * Runs gpumatrix, and gives its exit code.
 * @param {string} program
 * @param {string[]} words
 * @param {Record<string, string>} variables
 * @param {{usesArtifacts: boolean}} needs
 */
async function run(program, words, variables, { usesArtifacts }) {
  // A `run:` step would have none of these, and the tests must not get them.
  const isWithheld = (/** @type {string} */ name) =>
    /^INPUT_(ARGS|ROWS?|JOBS|CONFIG|TOKEN|JOB-.*)$/.test(name) ||
    (!usesArtifacts && ["ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"].includes(name));
  const inherited = Object.fromEntries(Object.entries(env).filter(([name]) => !isWithheld(name)));
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGBREAK"])) {
    // On Windows the console tells the child itself, and `kill` would leave it no time to close its report.
    process.on(signal, () => isWindows || child.kill(signal));
  }
  const child = spawn(program, words, { stdio: "inherit", env: { ...inherited, ...variables } });
  const [code, signal] = await once(child, "exit");
  if (code === null) throw new Error(`gpumatrix was ended by ${signal}`);
  return code;
}

// ---- Installing

/**
 * Puts gpumatrix first on PATH, and gives its path.
 * @param {string} config The config's path, or "" for the nearest one.
 */
async function install(config) {
  const release = releaseIn(config || nearestConfig()) ?? ownRelease();
  if (!release) return programOnPath();
  const folder = path.join(HOME, sha256(release).slice(0, 16));
  const program = path.join(folder, PROGRAM);
  if (!fs.existsSync(program)) {
    const contents = await downloadProgram(release);
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(`${program}.part`, contents, { mode: 0o755 });
    fs.renameSync(`${program}.part`, program);
  }
  fs.appendFileSync(required("GITHUB_PATH"), `${folder}\n`);
  env.PATH = `${folder}${path.delimiter}${env.PATH ?? ""}`;
  return program;
}

/** A local copy of the action has no repository. */
function ownRelease() {
  if (!env.GITHUB_ACTION_REPOSITORY) return undefined;
  say(`no gpumatrix.yml with a \`release\` is checked out, so the action takes its own version, ${VERSION}`);
  return `${env.GITHUB_SERVER_URL}/${env.GITHUB_ACTION_REPOSITORY}/releases/download/v${VERSION}`;
}

function programOnPath() {
  const folders = (env.PATH ?? "").split(path.delimiter);
  const program = folders.map((folder) => path.resolve(folder, PROGRAM)).find(isFile);
  if (!program) {
    throw new Error(
      "gpumatrix is not on PATH, and there is no release to install. Check out the repository first, " +
        "and set `release:` in gpumatrix.yml to the URL of the folder with a release's files",
    );
  }
  say(`the config names no \`release\`, so this job uses ${program}`);
  return program;
}

/** @param {string} release */
async function downloadProgram(release) {
  const { folder, pin } = parseRelease(release);
  const platform = `${process.platform} ${process.arch}`;
  const name = FILES.get(platform);
  if (!name) throw new Error(`there is no release for ${platform}, only for ${[...FILES.keys()].join(", ")}`);

  const sums = await download(new URL("SHA256SUMS", folder), pin);
  if (pin && sha256(sums) !== pin) {
    throw new Error(`the checksum of ${shown(folder)}SHA256SUMS is ${sha256(sums)}, but \`release\` pins ${pin}`);
  }
  const lines = [...sums.toString().matchAll(/^([0-9a-f]{64}) [ *](?:\.\/)?(.+)$/gim)];
  const expected = lines.find((line) => line[2] === name)?.[1].toLowerCase();
  if (!expected) throw new Error(`${shown(folder)}SHA256SUMS has no checksum for ${name}`);
  const contents = await download(new URL(name, folder), pin);
  if (sha256(contents) !== expected) {
    throw new Error(`the checksum of ${shown(folder)}${name} is ${sha256(contents)}, but SHA256SUMS has ${expected}`);
  }
  say(`installed ${shown(folder)}${name}, whose checksum is right`);
  return contents;
}

/** @param {string} release */
function parseRelease(release) {
  if (!/^https?:\/\//i.test(release) || !URL.canParse(release)) {
    throw new Error(`\`release\` must be the URL of a folder, such as https://HOST/v${VERSION}, and is ${release}`);
  }
  const folder = new URL(release);
  const pin = /^#sha256=([0-9a-f]{64})$/.exec(folder.hash.toLowerCase())?.[1];
  if (folder.hash && !pin) throw new Error("after `#`, `release` takes only sha256= and 64 hexadecimal digits");
  folder.pathname = folder.pathname.replace(/\/*$/, "/");
  if (!pin && /\/latest\/(download\/)?$/i.test(folder.pathname)) {
    throw new Error(
      `${shown(folder)} moves, so the jobs of one run could get different versions. ` +
        "Name a version in `release`, or end it in #sha256= and the digest of its SHA256SUMS",
    );
  }
  return { folder, pin };
}

// ---- The config

function nearestConfig() {
  for (let folder = process.cwd(); ; folder = path.dirname(folder)) {
    const found = ["gpumatrix.yml", "gpumatrix.yaml"].map((name) => path.join(folder, name)).find(isFile);
    if (found || folder === path.dirname(folder)) return found;
  }
}

/** The words for gpumatrix, with the command and the config's path that they name. Either may be "". */
function parseArgs() {
  const words = split(input("args"));
  if (words.length > 0 && input("config")) words.unshift("--config", input("config"));
  let [config, command] = ["", ""];
  // What follows `--` is the test command's.
  for (let at = 0; at < words.length && words[at] !== "--"; at++) {
    if (words[at] === "--config") {
      const value = words[++at] ?? "";
      config ||= value;
    } else if (words[at].startsWith("--config=")) {
      config ||= words[at].slice("--config=".length);
    } else {
      command ||= words[at];
    }
  }
  return { words, config: config || input("config"), command };
}

/**
 * The top-level `release` of a config. This reads only as much YAML as one URL can be written in.
 * @param {string | undefined} file
 */
function releaseIn(file) {
  if (!file) return undefined;
  const bytes = fs.readFileSync(file);
  const mark = bytes.toString("hex", 0, 2);
  if (mark === "feff") bytes.swap16();
  const text = new TextDecoder(mark === "feff" || mark === "fffe" ? "utf-16le" : "utf-8").decode(bytes);
  const lines = text.split(/\r\n|\r|\n/).map((line) => line.replace(/(^|\s)#.*|^---|^%.*/, ""));
  const body = lines.filter((line) => line.trim()).join("\n");

  // A row may have a key `release` too, but it is indented further, or in a JSON-like config is no URL.
  const indent = body.search(/\S/);
  const key = String.raw`["']?release["']?\s*:`;
  const start = body[indent] === "{" ? String.raw`[{,]\s*${key}(?=\s*["']?http)` : `^ {${indent}}${key}`;
  const gap = String.raw`[ \t]*(?:[>|][-+]?)?(?:[ \t]*\n {${indent + 1},})?`;
  const found = new RegExp(String.raw`${start}${gap}(?:"(.*?)"|'(.*?)'|([^\s,}]*))`, "m").exec(body);
  if (!found && /^\s*<<\s*:/m.test(body) && new RegExp(String.raw`${key}\s*["']?http`).test(body)) {
    throw new Error(`the action does not follow \`<<\`, so write \`release\` at the top level of ${file}`);
  }
  if (!found) return undefined;
  const release = found[1] ?? found[2] ?? found[3];
  if (!release) throw new Error(`\`release\` in ${file} is empty`);
  if (
    text
      .split(release)
      .slice(1)
      .some((rest) => /^["']?[ \t]+#\s*sha256=/i.test(rest))
  ) {
    throw new Error(`in ${file}, #sha256= is a comment and pins nothing: leave no space after the URL`);
  }
  return release;
}

// ---- Downloading

/**
 * @param {URL} url
 * @param {string | undefined} pin With one, nothing depends on the connection being secure.
 */
async function download(url, pin) {
  for (let tries = 1; ; tries++) {
    try {
      return await follow(url, pin);
    } catch (error) {
      const complaint = `cannot download ${shown(url)}: ${messageOf(error)}`;
      if (error instanceof Refusal || /CERT|VERIFY/.test(codeOf(error)) || tries === TRIES) throw new Error(complaint);
      say(`${complaint}; trying again`);
      await sleep(250 * 2 ** tries);
    }
  }
}

/**
 * @param {URL} url
 * @param {string | undefined} pin
 */
async function follow(url, pin) {
  for (let redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
    if (url.protocol !== "https:" && !pin && !isLoopback(url)) {
      throw new Refusal(`${url.origin} is not HTTPS, so \`release\` must end in #sha256= and the digest of SHA256SUMS`);
    }
    const response = await get(url);
    const status = response.statusCode ?? 0;
    if (status === 200) return await buffer(response);
    response.destroy();
    if (status >= 500 || status === 408 || status === 429) throw new Error(`the server answered ${status}`);
    if (status >= 400 || !response.headers.location) throw new Refusal(`the server answered ${status}`);
    url = new URL(response.headers.location, url);
  }
  throw new Refusal(`it redirects more than ${MOST_REDIRECTS} times`);
}

/**
 * @param {URL} url
 * @returns {Promise<http.IncomingMessage>}
 */
async function get(url) {
  if (url.protocol !== "https:") return (await send(http.request(url), "response"))[0];
  const proxy = proxyFor(url);
  const agent = new https.Agent({ ca: certificates(), socket: proxy && (await tunnel(proxy, url)) });
  return (await send(https.request(url, { agent }), "response"))[0];
}

/**
 * A connection to the server of `url`, through `proxy`.
 * @param {URL} proxy
 * @param {URL} url
 */
async function tunnel(proxy, url) {
  const target = `${url.hostname}:${url.port || 443}`;
  /** @type {Record<string, string>} */
  const headers = { host: target };
  if (proxy.username) {
    const login = decodeURIComponent(`${proxy.username}:${proxy.password}`);
    headers["proxy-authorization"] = `Basic ${Buffer.from(login).toString("base64")}`;
  }
  const client = proxy.protocol === "https:" ? https : http;
  const request = client.request(proxy.origin, { method: "CONNECT", path: target, headers, ca: certificates() });
  const [response, socket] = await send(request, "connect");
  if (response.statusCode === 200) return socket;
  socket.destroy();
  throw new (response.statusCode >= 500 ? Error : Refusal)(`the proxy answered ${response.statusCode}`);
}

/**
 * @param {http.ClientRequest} request
 * @param {string} answer The event to wait for.
 */
function send(request, answer) {
  request.setHeader("user-agent", `gpumatrix-action/${VERSION}`);
  request.on("socket", (socket) => {
    socket.setTimeout(TIMEOUT_MS, () => socket.destroy(new Error(`no answer in ${TIMEOUT_MS / 1000}s`)));
  });
  // An error after the answer has begun reaches its reader too.
  request.on("error", () => {});
  return once(request.end(), answer);
}

/** @param {URL} url */
function proxyFor(url) {
  const proxy = env.https_proxy || env.HTTPS_PROXY;
  const exempt = (env.no_proxy || env.NO_PROXY || "").toLowerCase().split(/[\s,]+/);
  const covers = (/** @type {string} */ entry) =>
    entry === "*" || entry === url.host || `.${url.hostname}`.endsWith(entry.replace(/^\*?\.?/, "."));
  if (!proxy || exempt.filter(Boolean).some(covers)) return undefined;
  return new URL(proxy.includes("://") ? proxy : `http://${proxy}`);
}

/** Node's own, which a bare container lacks, and the system's, which may have a company's. */
function certificates() {
  const files = [env.SSL_CERT_FILE ?? "", env.NODE_EXTRA_CA_CERTS ?? "", ...SYSTEM_CERTIFICATES].filter(isFile);
  const ofWindows = isWindows ? (tls.getCACertificates?.("system") ?? []) : [];
  return [...tls.rootCertificates, ...ofWindows, ...files.map((file) => fs.readFileSync(file, "utf8"))];
}

/** @param {URL} url */
function isLoopback(url) {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
}

/**
 * A URL without its password or query.
 * @param {URL} url
 */
function shown(url) {
  return url.origin + url.pathname;
}

// ---- The runner

/** @param {string} name */
function input(name) {
  return (env[`INPUT_${name.toUpperCase()}`] ?? "").trim();
}

/** @param {string} name */
function required(name) {
  const value = env[name];
  if (!value) throw new Error(`${name} is not set, so this is no step of a workflow`);
  return value;
}

/**
 * Sets `name` in one of the files through which a step commands its job.
 * @param {string} file The variable that has its path.
 * @param {string} name
 * @param {string} value
 */
function tell(file, name, value) {
  const end = randomUUID();
  fs.appendFileSync(required(file), `${name}<<${end}\n${value}\n${end}\n`);
}

/**
 * Sets a variable for this step and the later ones.
 * @param {string} name
 * @param {string} value
 */
function setForJob(name, value) {
  env[name] = value;
  tell("GITHUB_ENV", name, value);
}

/** @param {string} message */
function say(message) {
  console.log(`gpumatrix: ${inert(message)}`);
}

/**
 * Text that cannot form a workflow command.
 * @param {string} text
 */
function inert(text) {
  return text.replace(/[\r\n]+/g, " ").replaceAll("##[", "# #[");
}

/**
 * The words of `args`. Quotes group, and nothing else is special.
 * @param {string} line
 */
function split(line) {
  const quoted = /"([^"]*)"|'([^']*)'/g;
  if (/["']/.test(line.replace(quoted, ""))) throw new Error("`args` has a quote that is never closed");
  const words = line.match(/(?:"[^"]*"|'[^']*'|[^\s"'])+/g) ?? [];
  return words.map((word) => word.replace(quoted, "$1$2"));
}

/** @param {string} file */
function isFile(file) {
  return fs.existsSync(file) && fs.statSync(file).isFile();
}

/** @param {string | Buffer} contents */
function sha256(contents) {
  return createHash("sha256").update(contents).digest("hex");
}

/** @param {any} error */
function codeOf(error) {
  return String(error.code);
}

/** @param {any} error A failed connection to a name with several addresses has a code and no message. */
function messageOf(error) {
  return String(error.message || codeOf(error));
}

try {
  required("RUNNER_TEMP");
  process.exitCode = await (env.STATE_started ? postStep() : mainStep());
} catch (error) {
  console.log(`::error title=gpumatrix::${inert(messageOf(error)).replaceAll("%", "%25")}`);
  process.exitCode = 2;
}
