/* One request of the guest's, and the functions that carry each kind out. */
#pragma once

#include "folder/place.h"

struct request {
	struct folder_request head;
	const char *path;
	const char *data; /* A NUL follows it. */
	size_t data_size;

	struct folder_message reply;
	char *reply_data; /* Has room for FOLDER_MAX_DATA. */
};

/* Returns 0 or a negative errno. */
typedef int request_fn(struct request *request);

/* reading.c */
request_fn serve_stat, serve_stat_open, serve_list, serve_read_link, serve_space, serve_open,
	serve_close, serve_read, serve_sync;

/* Returns the directory that the request names, open for reading. */
request_fn request_open_directory;

/* changing.c */
request_fn serve_create, serve_link, serve_rename, serve_remove, serve_set, serve_write;
