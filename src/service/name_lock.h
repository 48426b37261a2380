/*
 * Locks that are identified by a string, and exist only while they are held or awaited. They are
 * for slow work, and may be held across I/O. The whole process shares one set of names.
 */
#pragma once

/* Zeroed, it holds nothing. */
struct name_lock {
	struct name_lock_entry *entry;
};

void name_lock_release(struct name_lock *lock);
#define auto_name_lock __attribute__((cleanup(name_lock_release), unused))

/* Waits until no other thread holds the name. */
struct name_lock name_lock_take(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The result holds nothing if another thread holds or awaits the name. */
struct name_lock name_lock_try(const char *name);
