#include "filter.h"

#include <regex.h>
#include <string.h>

#include "base/util.h"
#include "output.h"

struct kind {
	const char *key;
	bool (*matches)(const json_t *vm, const char *value, const json_t *vms);
};

/* 1 if `text` matches, 0 if not, and -1 if `pattern` is no regular expression. */
static int search(const char *pattern, const char *text)
{
	regex_t regex;
	if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB))
		return -1;
	int found = regexec(&regex, text, 0, NULL, 0) == 0;
	regfree(&regex);
	return found;
}

static bool name_matches(const json_t *vm, const char *value, const json_t *vms)
{
	(void)vms;
	return search(value, json_text(vm, "name")) > 0;
}

static bool id_matches(const json_t *vm, const char *value, const json_t *vms)
{
	(void)vms;
	return starts_with(json_text(vm, "id"), value);
}

static bool state_matches(const json_t *vm, const char *value, const json_t *vms)
{
	(void)vms;
	return !strcmp(json_text(vm, "state"), strcmp(value, "exited") ? value : "stopped");
}

static bool parent_matches(const json_t *vm, const char *value, const json_t *vms)
{
	size_t i;
	json_t *parent;
	json_array_foreach (vms, i, parent)
		if (!strcmp(json_text(parent, "name"), value))
			return !strcmp(json_text(vm, "parent"), json_text(parent, "id"));
	return starts_with(json_text(vm, "parent"), value);
}

static bool label_matches(const json_t *vm, const char *value, const json_t *vms)
{
	(void)vms;
	size_t length = strcspn(value, "=");
	const char *label =
		json_string_value(json_object_getn(json_object_get(vm, "labels"), value, length));
	return label && (!value[length] || !strcmp(label, value + length + 1));
}

static const struct kind kinds[] = {
	{ "name=", name_matches },    { "id=", id_matches },	     { "state=", state_matches },
	{ "status=", state_matches }, { "parent=", parent_matches }, { "label=", label_matches },
};

static const struct kind *kind_of(const char *filter)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (starts_with(filter, kinds[i].key))
			return &kinds[i];
	return NULL;
}

static int check(const char *filter)
{
	const struct kind *kind = kind_of(filter);
	if (!kind)
		return fail("--filter \"%s\" is unknown: use name=, id=, state=, parent= or label=",
			    filter);

	/* An unset shell variable must not select every VM for `rm -f`. */
	const char *value = filter + strlen(kind->key);
	if (!*value)
		return fail("--filter \"%s\" has no value: give one", filter);
	if (kind->matches == name_matches && search(value, "") < 0)
		return fail("--filter \"%s\" is not a regular expression", filter);
	if (kind->matches == state_matches &&
	    search("^(running|paused|hibernated|stopped|exited|failed)$", value) <= 0)
		return fail("--filter \"%s\": the states are running, paused, hibernated, stopped "
			    "and failed",
			    filter);
	return 0;
}

int filters_check(const struct list *filters)
{
	for (size_t i = 0; i < filters->count; i++)
		if (check(filters->items[i]) < 0)
			return FAILED;
	return 0;
}

bool filters_choose_state(const struct list *filters)
{
	for (size_t i = 0; i < filters->count; i++)
		if (kind_of(filters->items[i])->matches == state_matches)
			return true;
	return false;
}

static bool passes(const struct list *filters, const struct kind *kind, const json_t *vm,
		   const json_t *vms)
{
	size_t given = 0, matched = 0;
	for (size_t i = 0; i < filters->count; i++) {
		const char *filter = filters->items[i];
		if (kind_of(filter)->matches != kind->matches)
			continue;
		given++;
		matched += kind->matches(vm, strchr(filter, '=') + 1, vms);
	}
	return matched == given || (matched && kind->matches != label_matches);
}

bool filters_match(const struct list *filters, const json_t *vm, const json_t *vms)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (!passes(filters, &kinds[i], vm, vms))
			return false;
	return true;
}
