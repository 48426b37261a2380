#include "convert/layer.h"

#include "base/sha256.h"

#define READ_SIZE (256 * KIB)

/* One reader decompresses, and feeds another that parses: the digest is of what passes between. */
struct layer {
	struct archive *stream;
	struct archive *tar;
	bool is_empty;
	bool is_hashed;
	struct sha256_ctx hash;
	uint64_t size;
};

static void layer_close(struct layer *layer)
{
	archive_read_free(layer->tar);
	archive_read_free(layer->stream);
}

int layer_damaged(struct archive *archive, struct error *err)
{
	const char *cause = archive_error_string(archive);
	if (archive_errno(archive) == EFBIG)
		return error_set(err, EFBIG, "it is over the limit of %ju GiB, uncompressed",
				 (uintmax_t)(LAYER_MAX_SIZE / GIB));
	return error_set(err, EBADMSG, "it is corrupt: %s", cause ? cause : "it ends too soon");
}

static la_ssize_t read_stream(struct archive *tar, void *context, const void **bytes)
{
	struct layer *layer = context;
	size_t size;
	la_int64_t offset;

	int result = layer->is_empty
			     ? ARCHIVE_EOF
			     : archive_read_data_block(layer->stream, bytes, &size, &offset);
	if (result == ARCHIVE_EOF)
		return 0;
	if (result != ARCHIVE_OK) {
		archive_copy_error(tar, layer->stream);
		return -1;
	}
	if ((layer->size += size) > LAYER_MAX_SIZE) {
		archive_set_error(tar, EFBIG, "too large");
		return -1;
	}
	if (layer->is_hashed)
		sha256_update(&layer->hash, size, *bytes);
	return (la_ssize_t)size;
}

static int layer_open(struct layer *layer, int fd, struct error *err)
{
	layer->stream = archive_read_new();
	layer->tar = archive_read_new();
	if (!layer->stream || !layer->tar || lseek(fd, 0, SEEK_SET) < 0)
		return error_errno(err, "reading it");
	archive_read_support_filter_gzip(layer->stream);
	archive_read_support_filter_zstd(layer->stream);
	archive_read_support_format_raw(layer->stream);
	archive_read_support_format_empty(layer->stream);
	archive_read_support_format_tar(layer->tar);
	archive_read_support_format_empty(layer->tar);
	sha256_init(&layer->hash);

	struct archive_entry *whole;
	int result = archive_read_open_fd(layer->stream, fd, READ_SIZE);
	if (result == ARCHIVE_OK)
		result = archive_read_next_header(layer->stream, &whole);
	if (result < ARCHIVE_OK)
		return layer_damaged(layer->stream, err);
	layer->is_empty = result == ARCHIVE_EOF;
	if (archive_read_open(layer->tar, layer, NULL, read_stream, NULL) != ARCHIVE_OK)
		return layer_damaged(layer->tar, err);
	return 0;
}

static int check_digest(struct layer *layer, const char *expected, struct error *err)
{
	const void *padding;
	la_ssize_t size;
	while ((size = read_stream(layer->tar, layer, &padding)) > 0)
		continue;
	if (size < 0)
		return layer_damaged(layer->tar, err);

	struct sha256_text actual = sha256_finish(&layer->hash);
	if (strcmp(actual.text, expected) != 0)
		return error_set(err, EBADMSG,
				 "its content has the digest sha256:%s, but the image's "
				 "configuration says sha256:%s",
				 actual.text, expected);
	return 0;
}

int layer_read(int fd, const char *diff_id, layer_entry_fn *visit, void *context, struct error *err)
{
	__attribute__((cleanup(layer_close))) struct layer layer = { .is_hashed = diff_id != NULL };
	if (layer_open(&layer, fd, err) < 0)
		return error_result(err);

	struct archive_entry *entry;
	for (int result; (result = archive_read_next_header(layer.tar, &entry)) != ARCHIVE_EOF;) {
		/* A warning is about a name that is not ASCII, which is then left as its bytes. */
		if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
			return layer_damaged(layer.tar, err);
		if (visit(context, layer.tar, entry, err) < 0)
			return error_result(err);
	}
	return diff_id ? check_digest(&layer, diff_id, err) : 0;
}
