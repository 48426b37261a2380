/* Tells the guest what others change in the directories that it knows, by way of inotify. */
#pragma once

#include "folder/request.h"

/* `is_alone` says that nothing else writes the folder, so there is nothing to watch. */
void notices_init(int socket, bool is_alone);

/* Readable when notices_send() has work; or -1. */
int notices_fd(void);

/* Sends what has come up, but for the echoes of the request `own`, which may be NULL. */
void notices_send(const struct request *own);

/* Stamps a message with the time, and sends it. A failure shows when the next request is read. */
void message_send(struct folder_message *message, const void *data);

request_fn serve_watch, serve_rewatch;
