/*
 * Copies a file or a tree across a blocking socket, as `docker cp` does. For AGENT_PUT and
 * AGENT_GET the agent replies AGENT_OK at once; then one side sends and the other receives.
 *
 *   source      destination            result
 *   anything    an existing directory  DESTINATION/NAME, where NAME is the source's last component
 *   DIR/. or /  an existing directory  the contents of DIR, merged into it
 *   anything    missing                created under that name; its parent must exist
 *   a file      missing, ends in "/"   an error
 *   a file      a file                 replaced, once the new content is complete
 *   a directory a file                 an error
 *
 * Symbolic links are copied as links, and hard links as separate files. Modes and modification
 * times are kept, setuid and setgid bits are dropped, and the receiving user owns everything.
 * FIFOs, devices and sockets are skipped inside a tree, and refused as the source or destination.
 *
 * Both functions return 0 or a negative errno, once both sides know the outcome. A failure on
 * either side is the failure of both, with the same message, which holds no control characters.
 * EPROTO means that the peer broke the protocol, and ECONNRESET that the copy was interrupted: the
 * peer went away, or the socket was shut down. After an interruption the receiver removes the files
 * and directories that it created; a file that it replaced stays replaced. After any other failure,
 * the files that were complete stay.
 *
 * The socket remains the caller's to close. Nothing here touches the process's state or raises a
 * signal.
 */
#pragma once

#include "base/error.h"

#define FILE_TREE_MAX_DEPTH 256

int file_tree_send(int socket, const char *path, struct error *err);

/* Sends `fd`, which the caller has opened from `path`. A directory is sent as "DIR/.". */
int file_tree_send_open(int socket, int fd, const char *path, struct error *err);

/*
 * `source` is the path that the sender was asked for. It fixes the name of the one top-level
 * entry, so a hostile sender can write nothing but the result in the table above. No link is
 * followed there; only a `path` that is itself a link to a directory counts as that directory.
 *
 * The agent, which trusts the host, passes NULL: the sender then names the top-level entry, and a
 * `path` that is a link to a file counts as that file.
 */
int file_tree_receive(int socket, const char *path, const char *source, struct error *err);
