/** HTTP to the service, with requests repeated where that is safe. */
import { randomUUID } from "node:crypto";
import http from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout } from "node:timers/promises";

/** Well short of the service's --client-timeout, lest it close one just as it is used. */
const KEEP_IDLE_MS = 10_000;

/** A refusal, with the service's `code`. It has no `status` if no reply came. */
export class SandboxError extends Error {
  override name = "SandboxError";

  constructor(
    message: string,
    readonly code: string,
    readonly status?: number,
  ) {
    super(message);
  }

  /** Whether it may pass. A request that was `interrupted` may have taken effect. */
  get retryable(): boolean {
    return ["busy", "unavailable", "interrupted", "host_full"].includes(
      this.code,
    );
  }
}

export interface Refusal {
  error: { code: string; message: string };
}

export interface Call {
  /** An object is sent as JSON, and its `abort` abandons the call. */
  body?: object;
  data?: Uint8Array | Readable;
  query?: Record<string, string | number | undefined>;
  abort?: AbortSignal;
  repeatable?: boolean;
  /** It takes effect once, however it goes. */
  keyed?: boolean;
}

async function readRefusal(reply: http.IncomingMessage): Promise<SandboxError> {
  const status = reply.statusCode;
  const body = (await json(reply).catch(() => null)) as Partial<Refusal> | null;
  // Or else it is from a proxy, which may have passed the request on.
  const code = status === 502 || status === 503 ? "interrupted" : "internal";
  return new SandboxError(
    body?.error?.message ?? `status ${status}`,
    body?.error?.code ?? code,
    status,
  );
}

function lost(error: unknown): unknown {
  if (!(error instanceof Error) || error.name === "AbortError") return error;
  const { code, syscall } = error as NodeJS.ErrnoException;
  if (error instanceof SandboxError || !code) return error;
  return new SandboxError(
    `lost the connection to the service: ${error.message}`,
    syscall === "connect" ? "unavailable" : "interrupted",
  );
}

/** Leaving the loop early hangs up. */
export async function* jsonLines<T>(reply: Readable): AsyncGenerator<T> {
  let pending = "";
  try {
    for await (const text of reply.setEncoding("utf8")) {
      const lines = (text as string).split("\n");
      lines[0] = pending + lines[0];
      pending = lines.pop() ?? "";
      for (const line of lines) yield JSON.parse(line) as T;
    }
  } catch (error) {
    throw lost(error);
  }
}

export class Transport {
  readonly #scheme: typeof http | typeof https;
  readonly #options: http.RequestOptions;
  readonly #agent: http.Agent;
  readonly #prefix: string = "";
  readonly #token: string;
  readonly #retryForMs: number;

  constructor(url: string, token: string, retryForMs: number) {
    this.#scheme = url.startsWith("https:") ? https : http;
    if (/^(unix:|\.?\/)/.test(url)) {
      this.#options = { socketPath: url.replace(/^unix:/, "") };
    } else {
      const parts = new URL(url.includes("://") ? url : `http://${url}`);
      const host = parts.hostname.replace(/^\[|\]$/g, "");
      this.#options = { host, port: parts.port };
      this.#prefix = parts.pathname.replace(/\/$/, "");
    }
    this.#agent = new this.#scheme.Agent({
      keepAlive: true,
      timeout: KEEP_IDLE_MS,
    });
    this.#token = token;
    this.#retryForMs = retryForMs;
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Returns the reply's JSON. */
  async call<T>(method: string, path: string, call: Call = {}): Promise<T> {
    let value: unknown;
    for await (value of jsonLines(await this.open(method, path, call)));
    return value as T;
  }

  /** What has gone already is as good as removed. */
  async remove(path: string): Promise<void> {
    await this.call("DELETE", path).catch((error: unknown) => {
      if (!(error instanceof SandboxError) || error.code !== "not_found")
        throw error;
    });
  }

  async open(method: string, path: string, call: Call = {}): Promise<Readable> {
    const { abort = call.abort, ...fields } = (call.body ?? {}) as Call;
    const query = Object.entries(call.query ?? {})
      .filter(([, value]) => value !== undefined)
      .map(([key, value]) => `${key}=${encodeURIComponent(value ?? "")}`);
    const options = {
      ...this.#options,
      method,
      path: this.#prefix + path + (query.length ? `?${query.join("&")}` : ""),
      agent: this.#agent,
      signal: abort,
      headers: {
        Authorization: `Bearer ${this.#token}`,
        ...(call.body && { "Content-Type": "application/json" }),
        ...(call.keyed && { "Idempotency-Key": randomUUID() }),
      },
    };
    const data = call.body ? JSON.stringify(fields) : call.data;
    const repeatable = call.repeatable || call.keyed || method !== "POST";

    let end;
    for (let pause = 20; ; pause = Math.min(2 * pause, 1000)) {
      try {
        return await this.#send(options, data);
      } catch (error) {
        end ??= Date.now() + this.#retryForMs;
        const isSafe =
          error instanceof SandboxError &&
          error.retryable &&
          (repeatable || error.code !== "interrupted");
        if (!isSafe || data instanceof Readable || Date.now() >= end)
          throw error;
      }
      await setTimeout(pause, null, { signal: abort });
    }
  }

  async #send(
    options: http.RequestOptions,
    data?: string | Uint8Array | Readable,
  ): Promise<Readable> {
    const reply = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const request = this.#scheme.request(options, resolve);
      request.on("error", (error) => reject(lost(error)));
      if (data instanceof Readable) pipeline(data, request).catch(reject);
      else request.end(data);
    });
    if ((reply.statusCode ?? 0) >= 300) throw await readRefusal(reply);
    return reply;
  }
}
