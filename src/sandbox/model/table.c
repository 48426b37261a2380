#include "sandbox/model/table.h"

#include <stdatomic.h>

/* It lies just before a record's struct. */
struct header {
	json_t *json;
	json_int_t created_ms;
	atomic_size_t references;
};

static struct header *header_of(const void *record)
{
	return (struct header *)record - 1;
}

void *record_ref(const void *record)
{
	if (record)
		header_of(record)->references++;
	return (void *)record;
}

void record_drop(void *address)
{
	void *record = take_ptr(*(void **)address);
	if (!record || --header_of(record)->references > 0)
		return;
	json_decref(header_of(record)->json);
	free(header_of(record));
}

void records_drop(void *address)
{
	auto_free void **list = *(void **)address;
	for (void **each = list; each && *each; each++)
		record_drop(each);
}

static void *record_at(const json_t *entry)
{
	return (void *)(intptr_t)json_integer_value(entry);
}

/* Returns the new record, or NULL if `json` cannot be decoded. */
static void *insert(struct table *table, const char *key, json_t *json)
{
	struct header *header = allocated(calloc(1, sizeof(*header) + table->record_size));
	*header = (struct header){ json_incref(json), json_count(json, "created_ms"), 1 };
	auto_record void *record = header + 1;
	if (!table->decode(json, record))
		return NULL;

	hold(&table->lock);
	auto_record __attribute__((unused)) void *old =
		record_at(json_object_get(table->index, key));
	json_object_set_new_nocheck(table->index, key, json_integer((intptr_t)record_ref(record)));
	return take_ptr(record);
}

int table_open(struct table *table, const char *folder, struct error *err)
{
	auto_json json_t *files = state_load(folder, &table->dir, err);
	const char *key;
	json_t *json;

	table->index = json_object();
	json_object_foreach (files, key, json) {
		auto_record void *record = insert(table, key, json);
		if (!record)
			return error_set(err, EBADMSG,
					 "repair or remove %s/%s/%s.json: it lacks a field",
					 settings.state, folder, key);
	}
	return files ? 0 : error_result(err);
}

void *table_get(struct table *table, const char *key)
{
	hold(&table->lock);
	return record_ref(record_at(json_object_get(table->index, key)));
}

void *table_select(struct table *table, bool (*wanted)(const void *, const void *),
		   const void *like)
{
	const json_t *entry;
	const char *key;

	hold(&table->lock);
	void **list = allocated(calloc(json_object_size(table->index) + 1, sizeof(*list))),
	     **end = list;
	json_object_foreach (table->index, key, entry) {
		void *record = record_at(entry), **at;
		if (wanted && !wanted(record, like))
			continue;
		for (at = end++;
		     at > list && header_of(at[-1])->created_ms > header_of(record)->created_ms;
		     at--)
			*at = at[-1];
		*at = record_ref(record);
	}
	return list;
}

void *table_put(struct table *table, const char *key, const void *draft, bool durable,
		struct error *err)
{
	auto_json json_t *json = table->encode(draft);
	if (state_write(table->dir, key, json, durable, err) < 0)
		return NULL;
	return allocated(insert(table, key, json));
}

int table_remove(struct table *table, const char *key, bool durable, struct error *err)
{
	if (state_remove(table->dir, key, durable, err) < 0)
		return error_result(err);
	hold(&table->lock);
	auto_record __attribute__((unused)) void *old =
		record_at(json_object_get(table->index, key));
	json_object_del(table->index, key);
	return 0;
}
