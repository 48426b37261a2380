/** A client of vmfork-sandboxd: run code in a VM, fork it, and throw it away. */
export { Client } from "./client.js";
export { Process, Session, Stream } from "./process.js";
export type { Chunk } from "./process.js";
export { Sandbox } from "./sandbox.js";
export type { PythonResult } from "./sandbox.js";
export { SandboxError } from "./transport.js";
export type * from "./types.js";
