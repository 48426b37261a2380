#include "sandbox/claim.h"

#include <stdarg.h>

static json_t *taken;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;

/* Under the lock. */
static bool try_to_take(const char *name)
{
	if (!taken)
		taken = json_object();
	return !json_object_get(taken, name) &&
	       json_object_set_nocheck(taken, name, json_true()) == 0;
}

struct claim claim_take(const char *format, ...)
{
	char *name;
	va_list args;
	va_start(args, format);
	int length = vasprintf(&name, format, args);
	va_end(args);
	struct claim claim = { allocated(length < 0 ? NULL : name) };

	hold(&lock);
	while (!try_to_take(claim.name))
		pthread_cond_wait(&released, &lock);
	return claim;
}

struct claim claim_try(const char *name)
{
	hold(&lock);
	return (struct claim){ try_to_take(name) ? allocated(strdup(name)) : NULL };
}

void claim_release(struct claim *claim)
{
	if (!claim->name)
		return;
	hold(&lock);
	json_object_del(taken, claim->name);
	free(take_ptr(claim->name));
	pthread_cond_broadcast(&released);
}
