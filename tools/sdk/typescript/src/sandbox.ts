import { mkdir } from "node:fs/promises";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import * as tar from "tar";
import { Process, Session, Stream } from "./process.js";
import { SandboxError, jsonLines } from "./transport.js";
import type { Call, Transport } from "./transport.js";
import type {
  Command,
  Entry,
  FileOptions,
  Options,
  Output,
  Preview,
  ProcessInfo,
  PythonLine,
  SandboxInfo,
  Template,
} from "./types.js";

const MAX_OUTPUT = 8 << 20;

export interface PythonResult extends Output {
  /** What the code displayed, and its last expression's value. They need ipykernel. */
  values: PythonLine[];
  /** Of that last value. */
  text?: string;
  error?: PythonLine;
  /** The interpreter has been replaced, and has only what its template's preamble makes. */
  state_lost: boolean;
}

export class Sandbox {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(
    transport: Transport,
    readonly id: string,
  ) {
    this.#transport = transport;
    this.#path = `/v1/sandboxes/${encodeURIComponent(id)}`;
  }

  info(): Promise<SandboxInfo> {
    return this.#transport.call("GET", this.#path);
  }

  /** A command that fails is no error: see its `exit_code`. */
  run(
    command: Command,
    options: Options<"exec", "command" | "stream"> = {},
  ): Promise<Output> {
    return this.#post("exec", { body: { command, ...options } });
  }

  /** To close it, or to leave a loop over it, kills the command. */
  async stream(
    command: Command,
    options: Options<"exec", "command" | "stream" | "encoding"> = {},
  ): Promise<Stream> {
    const stdin = Buffer.from(options.stdin ?? "").toString("base64");
    const fixed = { command, stdin, stream: true, encoding: "base64" };
    const body = { ...options, ...fixed };
    return new Stream(await this.#open("POST", "exec", { body }));
  }

  /** Runs code in an interpreter that lasts, and that forks inherit with all its variables. */
  async runPython(
    code: string,
    options: Options<"run_python", "code"> & {
      onOutput?: (line: PythonLine) => void;
    } = {},
  ): Promise<PythonResult> {
    const { onOutput, ...fields } = options;
    const body = { code, ...fields };
    const result = { stdout: "", stderr: "", truncated: false };
    const values: PythonLine[] = [];
    let error, end;

    const reply = await this.#open("POST", "python", { body });
    for await (const line of jsonLines<PythonLine>(reply)) {
      if (line.type === "stdout" || line.type === "stderr") {
        const all = result[line.type] + (line.text ?? "");
        result.truncated ||= all.length > MAX_OUTPUT;
        result[line.type] = all.slice(0, MAX_OUTPUT);
        onOutput?.(line);
      } else if (line.type === "result") values.push(line);
      else if (line.type === "error") error = line;
      else if (line.type === "end") end = line;
    }
    if (!end) throw new SandboxError("the output was cut short", "interrupted");
    result.stderr += error?.traceback ?? "";
    const { exit_code = 1, timed_out = false, state_lost = false } = end;
    const text = values.find((value) => value.is_main_result)?.text;
    return { ...result, exit_code, timed_out, state_lost, values, text, error };
  }

  /** Raises KeyboardInterrupt in the Python code that runs. Resolves to whether any did. */
  async interrupt(): Promise<boolean> {
    const reply = this.#post<{ was_running: boolean }>("python/interrupt");
    return (await reply).was_running;
  }

  /** Starts a process that takes input as it runs, with `tty` on a terminal. */
  spawn(
    command: Command,
    options: Options<"start_process", "command" | "encoding"> = {},
  ): Promise<Process> {
    const path = `${this.#path}/processes`;
    const fields = { command, stdin: true, ...options };
    return Process.open(this.#transport, path, path, fields);
  }

  /** Follows one that spawn() started, from now on. */
  process(pid: number): Promise<Process> {
    const path = `${this.#path}/processes`;
    return Process.open(this.#transport, path, `${path}/${pid}/follow`, {});
  }

  async processes(): Promise<ProcessInfo[]> {
    const reply = this.#call<{ processes: ProcessInfo[] }>("GET", "processes");
    return (await reply).processes;
  }

  async startSession(
    name: string,
    command: Command,
    options: Options<"start_session", "name" | "command"> = {},
  ): Promise<Session> {
    await this.#post("sessions", { body: { name, command, ...options } });
    return this.session(name);
  }

  session(name: string): Session {
    const path = `${this.#path}/sessions/${encodeURIComponent(name)}`;
    return new Session(this.#transport, path);
  }

  async read(path: string, options: FileOptions = {}): Promise<Buffer> {
    return buffer(await this.download(path, options));
  }

  download(path: string, options: FileOptions = {}): Promise<Readable> {
    return this.#open("GET", "files", about(path, options));
  }

  /** As fopen() would, once all of `content` has arrived. Makes missing directories. */
  write(
    path: string,
    content: string | Uint8Array | Readable,
    options: FileOptions & { mode?: number } = {},
  ): Promise<void> {
    const data = typeof content === "string" ? Buffer.from(content) : content;
    const call = about(path, options, { mode: options.mode?.toString(8) });
    return this.#call("PUT", "files", { ...call, data });
  }

  stat(path: string, options: FileOptions = {}): Promise<Entry> {
    return this.#call("GET", "files/stat", about(path, options));
  }

  /** A `depth` of 0 is any. */
  async listFiles(
    path = ".",
    options: FileOptions & { depth?: number } = {},
  ): Promise<Entry[]> {
    const call = about(path, options, { depth: options.depth });
    const reply = this.#call<{ entries: Entry[] }>("GET", "files/list", call);
    return (await reply).entries;
  }

  move(path: string, to: string, options: FileOptions = {}): Promise<Entry> {
    return this.#post("files/move", about(path, options, { to }));
  }

  /** With all that is below it. It need not exist. */
  remove(path: string, options: FileOptions = {}): Promise<void> {
    return this.#call("DELETE", "files", about(path, options));
  }

  /** Adds what the local directory has to the directory `path`. */
  uploadTree(
    local: string,
    path: string,
    options: FileOptions = {},
  ): Promise<void> {
    const data = Readable.from(tar.create({ cwd: local, strict: true }, ["."]));
    return this.#call("PUT", "tree", { ...about(path, options), data });
  }

  /** Fails at a name or a link that leads out of `local`. */
  async downloadTree(
    path: string,
    local: string,
    options: FileOptions = {},
  ): Promise<void> {
    await mkdir(local, { recursive: true });
    await pipeline(
      await this.#open("GET", "tree", about(path, options)),
      tar.extract({ cwd: local, strict: true, preserveOwner: false }),
    );
  }

  /** With `allow`, it reaches only those names and public addresses. */
  setNetwork(body: Options<"set_network">): Promise<void> {
    return this.#call("PUT", "network", { body });
  }

  /** A copy of its processes, memory and disk, with a lease of its own. */
  async fork(options: Options<"fork", "count"> = {}): Promise<Sandbox> {
    return (await this.forkMany(1, options))[0];
  }

  async forkMany(
    count: number,
    options: Options<"fork", "count"> = {},
  ): Promise<Sandbox[]> {
    const call = { body: { count, ...options }, keyed: true };
    const { children } = await this.#post<{ children: string[] }>("fork", call);
    return children.map((id) => new Sandbox(this.#transport, id));
  }

  /** Saves it, durably, as a new template. */
  snapshot(body: Options<"snapshot"> = {}): Promise<Template> {
    return this.#post("snapshot", { body });
  }

  /** A URL for one of its ports, which needs no token. */
  preview(
    port: number,
    options: Options<"create_preview", "port"> = {},
  ): Promise<Preview> {
    const body = { port, ...options };
    return this.#post("previews", { body, repeatable: true });
  }

  /** Its lease ends that long from now. */
  renew(ttl_ms?: number): Promise<SandboxInfo> {
    return this.#post("renew", { body: { ttl_ms }, repeatable: true });
  }

  /** Frees its memory, until a command, a file or a preview wakes it. */
  hibernate(): Promise<SandboxInfo> {
    return this.#post("hibernate", { repeatable: true });
  }

  /** Hibernates it, and stops its lease's clock until it is next used or woken. */
  pause(): Promise<SandboxInfo> {
    return this.#post("pause", { repeatable: true });
  }

  wake(): Promise<SandboxInfo> {
    return this.#post("wake", { repeatable: true });
  }

  destroy(): Promise<void> {
    return this.#transport.remove(this.#path);
  }

  #open(method: string, route: string, call: Call): Promise<Readable> {
    return this.#transport.open(method, `${this.#path}/${route}`, call);
  }

  #call<T>(method: string, route: string, call?: Call): Promise<T> {
    return this.#transport.call(method, `${this.#path}/${route}`, call);
  }

  #post<T>(route: string, call?: Call): Promise<T> {
    return this.#call("POST", route, call);
  }
}

function about(path: string, options: FileOptions, more?: Call["query"]): Call {
  return { query: { path, user: options.user, ...more }, abort: options.abort };
}
