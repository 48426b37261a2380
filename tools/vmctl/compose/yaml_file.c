#include "yaml_file.h"

#include <yaml.h>

#include "base/util.h"
#include "key.h"
#include "variables.h"

#define MAX_DEPTH 64
/* Of what the file comes to once its aliases are copied out, counted in bytes. */
#define MAX_WEIGHT (64 * MIB)
#define NODE_WEIGHT 64

struct reader {
	const char *path;
	const json_t *variables;
	yaml_parser_t parser;
	yaml_event_t event;
	json_t *anchors; /* Each is [value, weight, height]. */
	uint64_t weight;
	int depth, deepest;
};

#define refuse(reader, format, ...)                                                                \
	fail("%s, line %zu: " format, (reader)->path, (reader)->event.start_mark.line + 1,         \
	     ##__VA_ARGS__)

static int advance(struct reader *reader)
{
	const yaml_parser_t *parser = &reader->parser;
	yaml_event_delete(&reader->event);
	if (yaml_parser_parse(&reader->parser, &reader->event))
		return 0;
	if (parser->error == YAML_READER_ERROR)
		return fail("%s: %s at byte %zu: save the file as UTF-8 text", reader->path,
			    parser->problem, parser->problem_offset);

	const char *problem = parser->problem ? parser->problem : "out of memory";
	return fail("%s, line %zu: %s%s%s%s", reader->path, parser->problem_mark.line + 1, problem,
		    parser->context ? " " : "", parser->context ? parser->context : "",
		    *parser->buffer.pointer == '\t' ? "; indent with spaces, not tabs" : "");
}

static int weigh(struct reader *reader, uint64_t weight, int height)
{
	reader->weight += weight;
	reader->deepest = MAX(reader->deepest, reader->depth + height);
	if (reader->deepest > MAX_DEPTH)
		return refuse(reader, "it is nested over %d deep", MAX_DEPTH);
	if (reader->weight > MAX_WEIGHT)
		return refuse(reader,
			      "with its aliases and variables it is over the limit of 64 MiB");
	return 0;
}

static bool is_null(const yaml_event_t *event)
{
	const char *text = (const char *)event->data.scalar.value;
	return event->data.scalar.plain_implicit &&
	       (!*text || !strcmp(text, "~") || !strcasecmp(text, "null"));
}

static int read_scalar(struct reader *reader, json_t **value)
{
	const char *written = (const char *)reader->event.data.scalar.value;
	if (strlen(written) < reader->event.data.scalar.length)
		return refuse(reader, "a value cannot hold a NUL");

	auto_free char *where =
		format_text("%s, line %zu", reader->path, reader->event.start_mark.line + 1);
	auto_free char *text = variables_expand(reader->variables, written, where);
	if (!text)
		return FAILED;
	*value = is_null(&reader->event) ? json_null() : json_string(text);
	if (!*value)
		return refuse(reader, "a variable is not UTF-8 text: convert it");
	return weigh(reader, strlen(text), 0);
}

static int read_alias(struct reader *reader, json_t **value)
{
	const char *name = (const char *)reader->event.data.alias.anchor;
	json_t *anchored;
	int weight, height;
	if (json_unpack(json_object_get(reader->anchors, name), "[oii]", &anchored, &weight,
			&height) < 0)
		return refuse(reader, "no &%s ends before *%s", name, name);
	if (weigh(reader, (uint64_t)weight, height) < 0)
		return FAILED;
	*value = allocated(json_deep_copy(anchored));
	return 0;
}

static int read_node(struct reader *reader, json_t **value);

/* Of the node that begins now. Three kinds of node begin with the same two fields. */
static bool has_tag(const struct reader *reader, const char *name)
{
	const char *tag = (const char *)reader->event.data.scalar.tag;
	return reader->event.type != YAML_ALIAS_EVENT && tag && !strcmp(tag, name);
}

/* Items, up to the event `end`. */
static int read_items(struct reader *reader, yaml_event_type_t end, json_t *list)
{
	while (advance(reader) == 0) {
		yaml_event_type_t type = reader->event.type;
		auto_json json_t *item = NULL;
		if (type == end)
			return 0;
		if (type == YAML_STREAM_START_EVENT || type == YAML_DOCUMENT_START_EVENT ||
		    type == YAML_DOCUMENT_END_EVENT)
			continue;
		bool is_reset = has_tag(reader, "!reset");
		if (read_node(reader, &item) < 0)
			break;
		if (!is_reset)
			json_array_append(list, item);
	}
	return FAILED;
}

/* A mapping's own keys come first, and then those of each merged one, in order. */
static int gather_merged(const struct reader *reader, json_t *merged, json_t *value)
{
	for (size_t i = 0; i < json_array_size(value); i++)
		if (gather_merged(reader, merged, json_array_get(value, i)) < 0)
			return FAILED;
	if (!json_is_array(value) && json_object_update_missing(merged, value) < 0)
		return refuse(reader, "<< takes a mapping, or a list of them");
	return 0;
}

static int read_pair(struct reader *reader, json_t *mapping, json_t *merged)
{
	if (reader->event.type != YAML_SCALAR_EVENT)
		return refuse(reader, "a key must be plain text");
	auto_free char *key = allocated(strdup((const char *)reader->event.data.scalar.value));
	if (json_object_get(mapping, key))
		return refuse(reader, "the key %.100s is there twice", key);

	auto_json json_t *value = NULL;
	if (weigh(reader, strlen(key), 0) < 0 || advance(reader) < 0)
		return FAILED;
	bool is_reset = has_tag(reader, "!reset");
	if (is_reset || has_tag(reader, "!override"))
		json_array_append_new(field_of(mapping, YAML_REPLACED_KEYS, json_array),
				      json_string(key));
	int status = read_node(reader, &value);
	if (status < 0 || is_reset)
		return status;
	return strcmp(key, "<<") ? json_object_set(mapping, key, value)
				 : gather_merged(reader, merged, value);
}

static int read_mapping(struct reader *reader, json_t *mapping)
{
	auto_json json_t *merged = allocated(json_object());
	while (advance(reader) == 0) {
		if (reader->event.type == YAML_MAPPING_END_EVENT)
			return json_object_update_missing(mapping, merged);
		if (read_pair(reader, mapping, merged) < 0)
			break;
	}
	return FAILED;
}

static int read_content(struct reader *reader, json_t **value)
{
	if (reader->event.type == YAML_SCALAR_EVENT)
		return read_scalar(reader, value);

	bool is_list = reader->event.type == YAML_SEQUENCE_START_EVENT;
	*value = allocated(is_list ? json_array() : json_object());
	reader->depth++;
	int status = is_list ? read_items(reader, YAML_SEQUENCE_END_EVENT, *value)
			     : read_mapping(reader, *value);
	reader->depth--;
	return status;
}

/* Sets *value, which is the caller's even after a failure. */
static int read_node(struct reader *reader, json_t **value)
{
	if (reader->event.type == YAML_ALIAS_EVENT)
		return read_alias(reader, value);

	const char *tag = (const char *)reader->event.data.scalar.tag;
	const char *name = (const char *)reader->event.data.scalar.anchor;
	auto_free char *anchor = name ? allocated(strdup(name)) : NULL;
	if (tag && !starts_with(tag, "tag:yaml.org,2002:") && strcmp(tag, "!reset") &&
	    strcmp(tag, "!override"))
		return refuse(reader, "the tag %.100s is not supported", tag);

	uint64_t before = reader->weight;
	int deepest = reader->deepest;
	reader->deepest = 0;
	if (weigh(reader, NODE_WEIGHT, 0) < 0 || read_content(reader, value) < 0)
		return FAILED;
	if (anchor)
		json_object_set_new(
			reader->anchors, anchor,
			allocated(json_pack("[Oii]", *value, (int)(reader->weight - before),
					    reader->deepest - reader->depth)));
	reader->deepest = MAX(reader->deepest, deepest);
	return 0;
}

json_t *yaml_file_read(const char *path, const json_t *variables)
{
	auto_free char *text = read_text_file(path);
	auto_json json_t *anchors = allocated(json_object());
	auto_json json_t *documents = allocated(json_array());
	struct reader reader = { path, variables, .anchors = anchors };
	if (!text)
		return NULL;

	allocated(yaml_parser_initialize(&reader.parser) ? &reader : NULL);
	yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, strlen(text));
	int status = read_items(&reader, YAML_STREAM_END_EVENT, documents);
	yaml_event_delete(&reader.event);
	yaml_parser_delete(&reader.parser);
	return status < 0 ? NULL : take_ptr(documents);
}
