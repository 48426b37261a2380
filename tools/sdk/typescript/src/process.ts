/** Commands that outlive a request: sessions and processes. */
import { SandboxError, jsonLines } from "./transport.js";
import type { Refusal, Transport } from "./transport.js";
import type { Ending, Options, Output } from "./types.js";
import type { Readable } from "node:stream";

/** A piece of output. Its `text` never ends in the middle of a character. */
export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
  text: string;
}

type Line = Partial<Output & Refusal & { pid: number }>;

/** The output of a command, as it comes. */
export class Stream implements AsyncIterable<Chunk> {
  /** How the command ended, once all of its output has been read. */
  ending?: Ending;
  readonly #reply: Readable;
  readonly #chunks = this.#read();
  protected readonly lines: AsyncGenerator<Line>;

  constructor(reply: Readable) {
    this.#reply = reply;
    this.lines = jsonLines(reply);
  }

  [Symbol.asyncIterator](): AsyncIterator<Chunk> {
    return this.#chunks;
  }

  /** Resolves to its ending, with the output that has not been read. */
  async wait(): Promise<Output> {
    const texts = { stdout: "", stderr: "" };
    for await (const chunk of this) texts[chunk.stream] += chunk.text;
    if (!this.ending)
      throw new SandboxError("it is no longer followed", "interrupted");
    return { ...this.ending, ...texts };
  }

  close(): void {
    this.#reply.destroy();
  }

  async *#read(): AsyncGenerator<Chunk> {
    const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
    for await (const line of this.lines) {
      if (line.error)
        throw new SandboxError(line.error.message, line.error.code);
      if ("exit_code" in line) this.ending = line as Ending;
      for (const stream of ["stdout", "stderr"] as const) {
        const data = Buffer.from(line[stream] ?? "", "base64");
        const text = decoders[stream].decode(data, { stream: true });
        if (data.length) yield { stream, data, text };
      }
    }
    if (!this.ending)
      throw new SandboxError("the output was cut short", "interrupted");
  }
}

/** To close this, or to leave a loop over it, leaves the process running. */
export class Process extends Stream {
  pid = 0;

  private constructor(
    reply: Readable,
    private readonly transport: Transport,
    private readonly processes: string,
  ) {
    super(reply);
  }

  /** @internal */
  static async open(
    transport: Transport,
    processes: string,
    path: string,
    fields: object,
  ): Promise<Process> {
    const body = { ...fields, encoding: "base64" };
    const reply = await transport.open("POST", path, { body });
    const process = new Process(reply, transport, processes);
    process.pid = ((await process.lines.next()).value as Line)?.pid ?? 0;
    return process;
  }

  send(data: string | Uint8Array, { eof = false } = {}): Promise<void> {
    const stdin = Buffer.from(data).toString("base64");
    return this.#tell({ stdin, encoding: "base64", eof });
  }

  resize(rows: number, cols: number): Promise<void> {
    return this.#tell({ rows, cols });
  }

  kill(signal = 9): Promise<void> {
    return this.#tell({ signal });
  }

  #tell(body: Options<"tell_process">): Promise<void> {
    return this.transport.call("POST", `${this.processes}/${this.pid}`, {
      body,
    });
  }
}

/** A command that keeps its output while nobody reads, and goes on in forks and snapshots. */
export class Session {
  constructor(
    private readonly transport: Transport,
    private readonly path: string,
  ) {}

  /** Resolves to its output once it waits for more input, has ended, or the timeout is up. */
  send(
    stdin = "",
    options: Options<"talk_to_session", "stdin" | "stream"> = {},
  ): Promise<Output> {
    return this.transport.call("POST", this.path, {
      body: { stdin, ...options },
    });
  }

  kill(): Promise<void> {
    return this.transport.remove(this.path);
  }
}
