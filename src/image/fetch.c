#include "image/fetch.h"

#include "base/util.h"
#include "image/config.h"

static void forget_config(struct fetch *fetch)
{
	free(take_ptr(fetch->config_text));
	json_decref(take_ptr(fetch->config));
}

void fetch_drop(struct fetch *fetch)
{
	forget_config(fetch);
	while (fetch->layer_count > 0)
		close(fetch->layers[--fetch->layer_count]);
	free(take_ptr(fetch->layers));
}

/* Takes `config`, which is NULL after a failure. */
static int accept_config(struct fetch *fetch, json_t *config, struct error *err)
{
	fetch->config = config;
	if (!config)
		return error_result(err);
	fetch->id = sha256_of(fetch->config_text, strlen(fetch->config_text));
	return image_config_check(config, err);
}

int fetch_config(struct fetch *fetch, struct error *err)
{
	forget_config(fetch);
	return accept_config(fetch, skopeo_inspect(&fetch->skopeo, true, &fetch->config_text, err),
			     err);
}

static int open_blob(const struct fetch *fetch, const json_t *descriptor, struct error *err)
{
	const char *hex = sha256_hex(json_string_value(json_object_get(descriptor, "digest")));
	if (!hex)
		return error_set(err, ENOTSUP,
				 "its manifest lacks a SHA-256 digest; push it again with a "
				 "current tool");
	return skopeo_open(&fetch->skopeo, hex, err);
}

static int open_layers(struct fetch *fetch, const json_t *layers, struct error *err)
{
	size_t count = json_array_size(image_config_diff_ids(fetch->config));
	if (json_array_size(layers) != count)
		return error_set(err, EBADMSG,
				 "its manifest has %zu layers, and its configuration has %zu",
				 json_array_size(layers), count);

	fetch->layers = calloc(count + 1, sizeof(int));
	if (!fetch->layers)
		return error_errno(err, "opening its layers");
	while (fetch->layer_count < count) {
		int fd = open_blob(fetch, json_array_get(layers, fetch->layer_count), err);
		if (fd < 0)
			return fd;
		fetch->layers[fetch->layer_count++] = fd;
	}
	return 0;
}

int fetch_image(struct fetch *fetch, struct error *err)
{
	if (skopeo_get(&fetch->skopeo, err) < 0)
		return error_result(err);

	auto_free char *text = NULL;
	auto_fd int file = skopeo_open(&fetch->skopeo, "manifest.json", err);
	json_auto_t *manifest = file < 0 ? NULL : skopeo_read(file, "manifest", &text, err);
	auto_fd int config =
		manifest ? open_blob(fetch, json_object_get(manifest, "config"), err) : -1;
	if (config < 0)
		return error_result(err);

	forget_config(fetch);
	if (accept_config(fetch, skopeo_read(config, "configuration", &fetch->config_text, err),
			  err) < 0)
		return error_result(err);
	return open_layers(fetch, json_object_get(manifest, "layers"), err);
}
