#include "service/name_lock.h"

#include <search.h>
#include <stdarg.h>

#include "base/thread.h"
#include "base/util.h"
#include "service/allocated.h"

struct name_lock_entry {
	char *name;	/* First, for compare(). */
	unsigned users; /* The holder and the waiters. */
	bool is_held;
	pthread_cond_t released;
};

static void *entries; /* A tsearch(3) tree. */
static pthread_mutex_t entries_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static struct name_lock take(const char *name, bool waits)
{
	hold(&entries_lock);
	struct name_lock_entry **found = tfind((void *)&name, &entries, compare);
	if (found && !waits)
		return (struct name_lock){ NULL };

	struct name_lock_entry *entry = found ? *found : allocated(malloc(sizeof(*entry)));
	if (!found) {
		*entry = (struct name_lock_entry){ allocated(strdup(name)),
						   .released = PTHREAD_COND_INITIALIZER };
		allocated(tsearch(entry, &entries, compare));
	}
	entry->users++;
	while (entry->is_held)
		pthread_cond_wait(&entry->released, &entries_lock);
	entry->is_held = true;
	return (struct name_lock){ entry };
}

struct name_lock name_lock_take(const char *format, ...)
{
	auto_free char *name = NULL;
	va_list args;
	va_start(args, format);
	int length = vasprintf(&name, format, args);
	va_end(args);
	return take(allocated(length < 0 ? NULL : name), true);
}

struct name_lock name_lock_try(const char *name)
{
	return take(name, false);
}

void name_lock_release(struct name_lock *lock)
{
	struct name_lock_entry *entry = take_ptr(lock->entry);
	if (!entry)
		return;

	hold(&entries_lock);
	entry->is_held = false;
	pthread_cond_signal(&entry->released);
	if (--entry->users > 0)
		return;
	tdelete(entry, &entries, compare);
	free(entry->name);
	free(entry);
}
