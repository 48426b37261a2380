#include "sandbox/util/formats.h"

#include "base/address.h"
#include "base/units.h"

static int replace(json_t **value, json_t *with)
{
	json_decref(*value);
	*value = with;
	return 0;
}

int format_command(json_t **value, struct error *err)
{
	(void)err;
	return json_is_string(*value) ? replace(value, json_pack("[ssO]", "/bin/sh", "-c", *value))
				      : 0;
}

int format_list(json_t **value, struct error *err)
{
	(void)err;
	return json_is_string(*value) ? replace(value, json_pack("[O]", *value)) : 0;
}

int format_pool(json_t **value, struct error *err)
{
	(void)err;
	return json_is_integer(*value) ? replace(value, json_pack("{sO}", "running", *value)) : 0;
}

int format_size_text(json_t **value, struct error *err)
{
	const char *text = json_string_value(*value);
	uint64_t bytes;
	if (!text)
		return 0;
	const char *problem = parse_size(text, &bytes);
	return problem ? error_set(err, EINVAL, "\"%.100s\" %s", text, problem)
		       : replace(value, json_integer((json_int_t)bytes));
}

int format_environment(json_t **value, struct error *err)
{
	const char *key;
	const json_t *item;
	json_object_foreach (*value, key, item)
		if (!key[0] || strchr(key, '='))
			return error_set(err, EINVAL,
					 "a variable needs a name without =, not \"%.100s\"", key);
	return 0;
}

int format_destination(json_t **value, struct error *err)
{
	struct destination destination;
	if (destination_parse(json_string_value(*value), &destination, err) < 0)
		return error_result(err);
	return destination.is_public
		       ? error_set(err, EINVAL,
				   "it is public in any case: leave out " PUBLIC_PREFIX)
		       : 0;
}
