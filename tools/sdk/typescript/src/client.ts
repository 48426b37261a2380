import { Sandbox } from "./sandbox.js";
import { Transport } from "./transport.js";
import type { Body, Options, SandboxInfo, Template } from "./types.js";

function setting(given: string | undefined, name: string): string {
  const variable = `VMFORK_SANDBOX_${name.toUpperCase()}`;
  const value = (given ?? process.env[variable])?.trim();
  if (!value) throw new Error(`give the Client a ${name}, or set ${variable}`);
  return value;
}

function templatePath(name: string): string {
  return `/v1/templates/${encodeURIComponent(name)}`;
}

/** The service as one tenant sees it. */
export class Client {
  readonly #transport: Transport;

  /**
   * `url` is an http or https URL or the path of a socket, and by default $VMFORK_SANDBOX_URL.
   * `token` is by default $VMFORK_SANDBOX_TOKEN. A failure that may pass is retried for
   * `retryForMs`, unless that could run a command twice.
   */
  constructor(
    options: { url?: string; token?: string; retryForMs?: number } = {},
  ) {
    this.#transport = new Transport(
      setting(options.url, "url"),
      setting(options.token, "token"),
      options.retryForMs ?? 30_000,
    );
  }

  /** Closes its connections. Sandboxes last until their leases end. */
  close(): void {
    this.#transport.close();
  }

  /** It is destroyed after `ttl_ms`, by default 10 minutes, unless it is renewed. */
  async create(
    template: string,
    options: Options<"create_sandbox", "template"> = {},
  ): Promise<Sandbox> {
    const call = { body: { template, ...options }, keyed: true };
    const made = this.#transport.call<SandboxInfo>(
      "POST",
      "/v1/sandboxes",
      call,
    );
    return this.sandbox((await made).id);
  }

  sandbox(id: string): Sandbox {
    return new Sandbox(this.#transport, id);
  }

  /** Those that have all of `labels`. */
  async sandboxes(labels?: Record<string, string>): Promise<SandboxInfo[]> {
    const query = { labels: labels && JSON.stringify(labels) };
    const reply = this.#transport.call<{ sandboxes: SandboxInfo[] }>(
      "GET",
      "/v1/sandboxes",
      { query },
    );
    return (await reply).sandboxes;
  }

  /** Builds it, unless the same has been built. */
  createTemplate(body: Options<"create_template">): Promise<Template> {
    const call = { body, repeatable: true };
    return this.#transport.call("POST", "/v1/templates", call);
  }

  template(name: string): Promise<Template> {
    return this.#transport.call("GET", templatePath(name));
  }

  async templates(): Promise<Template[]> {
    const reply = this.#transport.call<{ templates: Template[] }>(
      "GET",
      "/v1/templates",
    );
    return (await reply).templates;
  }

  setPool(
    name: string,
    pool: Body<"update_template">["pool"],
  ): Promise<Template> {
    const body = { pool };
    return this.#transport.call("PATCH", templatePath(name), { body });
  }

  /** Its sandboxes live on. */
  deleteTemplate(name: string): Promise<void> {
    return this.#transport.remove(templatePath(name));
  }
}
