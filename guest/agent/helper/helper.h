/* The parts of the program that wire/helper_protocol.h describes. A failure ends the process. */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "../support.h"
#include "base/util.h"
#include "wire/helper_protocol.h"

/* main.c */
int helper_command(int argc, char **argv);

/* talk.c. The first two send HELPER_ERROR, and exit. */
_Noreturn void refuse(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define refuse_errno(format, ...) refuse(errno, format ": %s", __VA_ARGS__, strerror(errno))
bool send_frame(int fd, uint32_t type, const void *payload, size_t size);
void give(uint32_t type, const void *payload, size_t size);
void give_fields(uint32_t type, struct frame *fields); /* Also frees them. */
/* Returns false at the end of the input. */
bool take(struct frame *frame);
/* Writes HELPER_DATA from the input to `fd`, up to an empty one. `what` names it in an error. */
void take_data(int fd, const char *what);
uint64_t number_of(const struct frame *fields, const char *key);
/* Absolute, with no slash at its end. It is never freed. */
char *path_of(const struct frame *fields, const char *key);

/* entries.c. Returns false, with errno set, if there is no such file. */
bool entry_add_fields(struct frame *fields, const char *path);
void entry_give(const char *path);
void entry_set_metadata(int fd, const struct frame *fields);

typedef void verb_fn(const struct frame *request);
verb_fn verb_stat, verb_list, verb_read, verb_usage;	    /* reading.c */
verb_fn verb_put, verb_move, verb_remove;		    /* writing.c */
verb_fn verb_watch;					    /* watch.c */
verb_fn verb_start, verb_follow, verb_tell, verb_processes; /* process.c and callers.c */

/*
 * The supervisor of a process listens on an abstract socket, which is named by this and the pid. A
 * caller sends one byte, and gets HELPER_PROCESS.
 */
#define SUPERVISOR_PREFIX "vmfork-process-"

enum supervisor_call {
	CALL_DESCRIBE = 'd',
	CALL_FOLLOW = 'f', /* The process's other frames follow. */
	CALL_INPUT = 'i',  /* A byte follows, with any descriptor of the process's input. */
	CALL_EOF = 'e',
};

/* Returns the address's size. */
struct sockaddr_un;
unsigned supervisor_address(struct sockaddr_un *address, uint64_t pid);
