/** The types of docs/openapi.yaml, whose fields keep their names. Durations are milliseconds. */
import type { components, operations } from "./api.js";

type Schemas = components["schemas"];

export type Template = Required<Schemas["Template"]>;
export type SandboxInfo = Required<Schemas["Sandbox"]>;
export type Entry = Required<Schemas["Entry"]>;
export type ProcessInfo = Required<Schemas["Process"]>;
export type Output = Required<Schemas["Output"]>;
export type Ending = Omit<Output, "stdout" | "stderr">;
export type PythonLine = Schemas["PythonLine"];
export type Preview = Required<
  operations["create_preview"]["responses"][201]["content"]["application/json"]
>;

type Json<T> = T extends { content: { "application/json": infer Body } }
  ? Body
  : never;

/** The body of an operation. */
export type Body<Name extends keyof operations> = Json<
  NonNullable<operations[Name]["requestBody"]>
>;

/** The same without some fields, and with a signal that abandons the call. */
export type Options<
  Name extends keyof operations,
  Without extends string = never,
> = Omit<Body<Name>, Without> & { abort?: AbortSignal };

/** A script for /bin/sh, or a program and its arguments. */
export type Command = string | string[];

/** With whose rights a call on files is made; by default the sandbox's user. */
export interface FileOptions {
  user?: string;
  abort?: AbortSignal;
}
