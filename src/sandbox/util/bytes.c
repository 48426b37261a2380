#include "sandbox/util/bytes.h"

#include <nettle/base64.h>
#include <stdarg.h>

#define REPLACEMENT "\xef\xbf\xbd"

void bytes_free(struct bytes *bytes)
{
	free(bytes->data);
	*bytes = (struct bytes){ 0 };
}

/* Returns where `size` more bytes can go. */
static char *reserve(struct bytes *bytes, size_t size)
{
	if (!bytes->data || bytes->size + size >= bytes->capacity) {
		bytes->capacity = MAX(2 * bytes->capacity, bytes->size + size + 1);
		bytes->data = allocated(realloc(bytes->data, bytes->capacity));
	}
	return bytes->data + bytes->size;
}

void bytes_add(struct bytes *bytes, const void *data, size_t size)
{
	*(char *)mempcpy(reserve(bytes, size), data, size) = '\0';
	bytes->size += size;
}

char *text_format(const char *format, ...)
{
	char *text;
	va_list args;
	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	return allocated(length < 0 ? NULL : text);
}

void bytes_add_taken(struct bytes *bytes, char *text)
{
	bytes_add(bytes, text, strlen(text));
	free(text);
}

void bytes_add_line(struct bytes *bytes, json_t *json)
{
	bytes_add_taken(bytes, allocated(json_dumps(json, JSON_COMPACT)));
	bytes_add(bytes, "\n", 1);
	json_decref(json);
}

int bytes_decode(struct bytes *bytes, const json_t *object, const char *field, struct error *err)
{
	const char *text = json_text(object, field);
	size_t length = strlen(text), size;

	if (!json_text_is(object, "encoding", "base64")) {
		bytes_add(bytes, text, length);
		return 0;
	}

	struct base64_decode_ctx decoder;
	base64_decode_init(&decoder);
	char *end = reserve(bytes, BASE64_DECODE_LENGTH(length));
	if (!base64_decode_update(&decoder, &size, (uint8_t *)end, length, text) ||
	    !base64_decode_final(&decoder))
		return error_set(err, EINVAL, "%s is not base64", field);
	end[size] = '\0';
	bytes->size += size;
	return 0;
}

/*
 * How many of the bytes are the valid start of a character, and in *whole how many all of it has.
 * The ranges are those of RFC 3629, section 4.
 */
static size_t measure_character(const unsigned char *at, size_t size, size_t *whole)
{
	unsigned char first = at[0];
	*whole = first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
	if (first >= 0x80 && (first < 0xc2 || first > 0xf4))
		return 0;

	unsigned char low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
	unsigned char high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
	size_t valid = 1;
	for (; valid < MIN(*whole, size) && at[valid] >= low && at[valid] <= high; valid++)
		low = 0x80, high = 0xbf;
	return valid;
}

static size_t add_valid(struct bytes *text, const char *data, size_t size, bool more)
{
	size_t at = 0, added = 0;

	for (size_t whole, valid; at < size; at += MAX(valid, 1)) {
		valid = measure_character((const unsigned char *)data + at, size - at, &whole);
		if (valid == whole)
			continue;
		if (more && at + valid == size)
			break;
		bytes_add(text, data + added, at - added);
		bytes_add(text, REPLACEMENT, strlen(REPLACEMENT));
		added = at + MAX(valid, 1);
	}
	bytes_add(text, data + added, at - added);
	return at;
}

json_t *bytes_encode(struct bytes *bytes, bool base64, bool more)
{
	auto_bytes struct bytes text = { 0 };
	size_t used = bytes->size;

	bytes_add(bytes, "", 0);
	if (base64) {
		size_t length = BASE64_ENCODE_RAW_LENGTH(used);
		base64_encode_raw(reserve(&text, length), used, (const uint8_t *)bytes->data);
		text.size = length;
	} else {
		used = add_valid(&text, bytes->data, bytes->size, more);
	}
	bytes->size -= used;
	memmove(bytes->data, bytes->data + used, bytes->size + 1);
	return json_stringn_nocheck(text.data, text.size);
}

json_t *variables_to_list(const json_t *variables)
{
	json_t *list = json_array();
	const json_t *value;
	const char *key;

	json_object_foreach ((json_t *)variables, key, value)
		json_array_append_new(list, json_sprintf("%s=%s", key, json_string_value(value)));
	return list;
}

char *path_resolve(const char *directory, const char *path)
{
	size_t length = path[0] == '/' || !directory ? 0 : strlen(directory);
	bool is_joined = path[0] == '/' || (length > 0 && directory[length - 1] == '/');
	return text_format("%.*s%s%s", (int)length, directory ?: "", is_joined ? "" : "/", path);
}
