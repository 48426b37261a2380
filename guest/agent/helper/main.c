#include <signal.h>

#include "helper.h"

static const struct {
	const char *name;
	verb_fn *run;
} verbs[] = {
	{ "stat", verb_stat },	 { "list", verb_list },	    { "read", verb_read },
	{ "put", verb_put },	 { "move", verb_move },	    { "remove", verb_remove },
	{ "watch", verb_watch }, { "usage", verb_usage },   { "start", verb_start },
	{ "tell", verb_tell },	 { "follow", verb_follow }, { "processes", verb_processes },
};

/* Linux lays a program's arguments out one after another, just as a frame has its fields. */
int helper_command(int argc, char **argv)
{
	const char *last = argv[argc - 1];
	struct frame request = { 0, (uint32_t)(last + strlen(last) + 1 - argv[0]), argv[0] };

	(void)signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(verbs); i++)
		if (strcmp(argv[1], verbs[i].name) == 0) {
			verbs[i].run(&request);
			return EXIT_SUCCESS;
		}
	refuse(ENOTSUP, "the sandbox's agent is too old for this: build its template again");
}
