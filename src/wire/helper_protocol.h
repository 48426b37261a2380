/*
 * The agent's program, run as HELPER_COMMAND through AGENT_EXEC, works on files and processes for
 * the sandbox service, with the rights of that exec's user. Agents live on inside snapshots, so
 * this is only ever added to.
 *
 * Its arguments are a verb and then "key=value" fields. Its standard streams carry frames as in
 * wire/agent_protocol.h, each of bytes or of such fields. A path is absolute, or begins with "~"
 * for the user's home. A failure is HELPER_ERROR, and the last frame.
 *
 *   stat    "path". Gives its HELPER_ENTRY.
 *   list    "path" and "depth", which is 0 for any. Gives HELPER_READY, and for each file below it
 *           a HELPER_ENTRY, with its "name" from there. With the flag "content", each regular
 * file's HELPER_DATA follow. read    "path". Gives HELPER_READY, and then HELPER_DATA. put Takes
 * any number of HELPER_ENTRY, and gives one for each unless that has the flag "quiet". The fields
 * are "path", "kind" (file, directory, link or hardlink), "link", "mode", "mtime_ms" and "meta"...
 * A file is written as by fopen(3), once its HELPER_DATA have ended with an empty one; or with the
 * flag "direct", as they come. With the flag "new", a directory must not exist. Missing directories
 * are made. move    "path" and "to". Gives the new HELPER_ENTRY. remove  "path", with all below it.
 * It need not exist. watch   "path", and the flag "recursive". Gives HELPER_READY, and then
 * HELPER_EVENT. For each byte of input it gives HELPER_READY again, after all events so far. usage
 * Gives HELPER_USAGE.
 *
 *   start   Runs "arg"... in "cwd", for at most "timeout_ms". With "rows" and "cols" it has a
 *           terminal, and otherwise with the flag "stdin" a pipe. "description" is for `processes`.
 *           Gives HELPER_PROCESS, then HELPER_DATA and HELPER_STDERR, and last HELPER_EXIT.
 *   follow  Gives the same of the process "pid", from now on.
 *   tell    With the flag "input", gives the process "pid" HELPER_DATA, up to an empty one; and
 * then, as asked, a size of "rows" and "cols", the flag "eof", and a "signal". processes  Gives a
 * HELPER_PROCESS for each that `start` runs.
 */
#pragma once

#define HELPER_COMMAND "/run/vmfork/helper"
#define HELPER_MAX_FRAME (1U << 20)
#define HELPER_CHUNK (60U << 10) /* With its header, it fits in one of the agent's frames. */

enum helper_frame_type {
	HELPER_ERROR = 1, /* "errno" and "message". */
	HELPER_READY = 2,
	HELPER_DATA = 3,   /* Bytes. */
	HELPER_STDERR = 4, /* Bytes. */
	/*
	 * "path", "mode", "size", "mtime_ms", "uid", "gid", "owner", "group" and "meta"... (K=V,
	 * from the extended attributes user.e2b.K). A symbolic link also has "link", and if that
	 * leads anywhere, "target" and "target_mode".
	 */
	HELPER_ENTRY = 5,
	/* "event" (create, write, remove, rename or chmod), "name", and any entry's fields. */
	HELPER_EVENT = 6,
	HELPER_PROCESS = 7, /* "pid", "description", and the flag "tty". */
	HELPER_EXIT = 8,    /* "status" or "signal", and the flag "timed_out". */
	/* "cpu_permille", "memory_total", "memory_used", "memory_cached", "disk_total",
	 * "disk_used". */
	HELPER_USAGE = 9,
};
