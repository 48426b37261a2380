#include "store/archive.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <zstd_errors.h>

#include "base/io.h"
#include "base/util.h"
#include "store/file_copy.h"

#define ARCHIVE_MAGIC "VMFKEXPT"
#define ARCHIVE_VERSION 1
#define MAX_TEXT (16 * MIB)
#define CHUNK ARCHIVE_MAX_EXTENT
#define ZERO_BLOCK (64 * KIB)
#define COMPRESSION_LEVEL 3

struct header {
	char magic[8];
	uint32_t version;
	uint32_t text_size;
};

/* Its bytes follow. A size of 0 ends a file. */
struct extent {
	uint64_t offset;
	uint64_t size;
};

void archive_close(struct archive *archive)
{
	ZSTD_freeCCtx(archive->compressor);
	ZSTD_freeDCtx(archive->decompressor);
	free(archive->plain);
	free(archive->packed);
	*archive = (struct archive){ 0 };
}

static int begin(struct archive *archive, int fd, int client, bool has_context, struct error *err)
{
	archive->fd = fd;
	archive->client = client;
	archive->plain = malloc(CHUNK);
	archive->packed = malloc(CHUNK);
	if (!has_context || !archive->plain || !archive->packed)
		return error_set(err, ENOMEM, "out of memory");
	return 0;
}

static int check_client(const struct archive *archive, struct error *err)
{
	if (wait_for(archive->client, 0, 0) == 0)
		return error_set(err, ECONNRESET, "the client has gone");
	return 0;
}

/* Writing. */

static int compress(struct archive *archive, const void *bytes, size_t size,
		    ZSTD_EndDirective directive, struct error *err)
{
	ZSTD_inBuffer input = { bytes, size };
	size_t unflushed;

	do {
		ZSTD_outBuffer output = { archive->packed, CHUNK };
		unflushed = ZSTD_compressStream2(archive->compressor, &output, &input, directive);
		if (ZSTD_isError(unflushed))
			return error_set(err, EIO, "zstd: %s", ZSTD_getErrorName(unflushed));
		if (write_full(archive->fd, output.dst, output.pos) < 0)
			return error_errno(err, "writing");
	} while (input.pos < size || (directive == ZSTD_e_end && unflushed));
	return 0;
}

static int put(struct archive *archive, const void *bytes, size_t size, struct error *err)
{
	return compress(archive, bytes, size, ZSTD_e_continue, err);
}

int archive_create(struct archive *archive, int fd, int client, const char *text, struct error *err)
{
	struct header header = { ARCHIVE_MAGIC, ARCHIVE_VERSION, (uint32_t)strlen(text) };

	ZSTD_CCtx *context = archive->compressor = ZSTD_createCCtx();
	if (begin(archive, fd, client, context, err) < 0)
		return error_result(err);
	ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
	/* A libzstd without threads ignores this. */
	ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers,
			       (int)MIN(sysconf(_SC_NPROCESSORS_ONLN), 8));

	if (put(archive, &header, sizeof(header), err) < 0)
		return error_result(err);
	return put(archive, text, header.text_size, err);
}

int archive_begin_file(struct archive *archive, uint64_t size, struct error *err)
{
	return put(archive, &size, sizeof(size), err);
}

int archive_add_extent(struct archive *archive, uint64_t offset, const void *bytes, size_t size,
		       struct error *err)
{
	struct extent extent = { offset, size };
	return put(archive, &extent, sizeof(extent), err) ?: put(archive, bytes, size, err);
}

int archive_end_file(struct archive *archive, struct error *err)
{
	return put(archive, &(struct extent){ 0 }, sizeof(struct extent), err);
}

static int put_chunk(struct archive *archive, uint64_t offset, uint64_t size, struct error *err)
{
	for (uint64_t done = 0; done < size; done += ZERO_BLOCK) {
		const char *bytes = archive->plain + done;
		size_t part = MIN(ZERO_BLOCK, size - done);

		if (!is_all_zero(bytes, part) &&
		    archive_add_extent(archive, offset + done, bytes, part, err) < 0)
			return error_result(err);
	}
	return 0;
}

int archive_add(struct archive *archive, int file, struct error *err)
{
	struct stat status;
	if (fstat(file, &status) < 0)
		return error_errno(err, "reading the store");
	uint64_t size = (uint64_t)status.st_size;
	if (archive_begin_file(archive, size, err) < 0)
		return error_result(err);

	for (uint64_t end = 0; end < size;) {
		uint64_t data = file_find_data(file, end);
		if (data >= size)
			break;
		end = MIN(data + CHUNK, size);
		if (pread_full(file, archive->plain, end - data, data) < 0)
			return error_errno(err, "reading the store");
		if (check_client(archive, err) < 0 || put_chunk(archive, data, end - data, err) < 0)
			return error_result(err);
	}
	return archive_end_file(archive, err);
}

int archive_end(struct archive *archive, struct error *err)
{
	return compress(archive, NULL, 0, ZSTD_e_end, err);
}

/* Reading. */

static int refuse_stream(size_t result, struct error *err)
{
	if (ZSTD_getErrorCode(result) == ZSTD_error_prefix_unknown)
		return error_set(err, EBADMSG, "it is not a zstd file, or has something after one");
	return error_set(err, EBADMSG, "it is damaged: %s", ZSTD_getErrorName(result));
}

/* Returns 1 once `output` is full, or 0 at the end of the file, with no frame unfinished. */
static int decompress(struct archive *archive, ZSTD_outBuffer *output, struct error *err)
{
	ZSTD_inBuffer *input = &archive->input;

	while (output->pos < output->size) {
		size_t before = input->pos + output->pos;
		size_t wanted = ZSTD_decompressStream(archive->decompressor, output, input);
		if (ZSTD_isError(wanted))
			return refuse_stream(wanted, err);
		if (input->pos + output->pos > before) {
			archive->in_frame = wanted > 0;
			continue;
		}

		ssize_t size = TEMP_FAILURE_RETRY(read(archive->fd, archive->packed, CHUNK));
		if (size < 0)
			return error_errno(err, "reading");
		if (size == 0)
			return archive->in_frame ? error_set(err, EBADMSG, "it is truncated") : 0;
		*input = (ZSTD_inBuffer){ archive->packed, (size_t)size };
	}
	return 1;
}

static int get(struct archive *archive, void *bytes, size_t size, struct error *err)
{
	int result = decompress(archive, &(ZSTD_outBuffer){ bytes, size }, err);
	return result == 0 ? error_set(err, EBADMSG, "it is truncated") : MIN(result, 0);
}

static int get_header(struct archive *archive, struct header *header, struct error *err)
{
	int result = decompress(archive, &(ZSTD_outBuffer){ header, sizeof(*header) }, err);
	if (result < 0)
		return result;
	if (result == 0 || memcmp(header->magic, ARCHIVE_MAGIC, sizeof(header->magic)) != 0)
		return error_set(err, EBADMSG, "it is not a file that `vmctl export` made");
	if (header->version != ARCHIVE_VERSION)
		return error_set(
			err, ENOTSUP,
			"it has format %u, and this vmfork reads format %d; upgrade vmfork",
			header->version, ARCHIVE_VERSION);
	if (header->text_size > MAX_TEXT)
		return error_set(err, EBADMSG, "it is damaged: its description is over 16 MiB");
	return 0;
}

char *archive_open(struct archive *archive, int fd, int client, struct error *err)
{
	struct header header;

	archive->decompressor = ZSTD_createDCtx();
	if (begin(archive, fd, client, archive->decompressor, err) < 0 ||
	    get_header(archive, &header, err) < 0)
		return NULL;

	auto_free char *text = calloc(header.text_size + 1, 1);
	if (!text)
		error_format_errno(err, "reading");
	return text && get(archive, text, header.text_size, err) == 0 ? take_ptr(text) : NULL;
}

static int get_size(struct archive *archive, const char *name, uint64_t least, uint64_t most,
		    uint64_t *size, struct error *err)
{
	if (get(archive, size, sizeof(*size), err) < 0)
		return error_result(err);
	if (*size < least || *size > most)
		return error_set(err, EBADMSG, "it is damaged: its %s cannot have %ju bytes", name,
				 (uintmax_t)*size);
	return 0;
}

static int write_extent(int file, struct extent extent, const char *bytes)
{
	if (is_all_zero(bytes, extent.size))
		return fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				 (off_t)extent.offset, (off_t)extent.size);
	return pwrite_full(file, bytes, extent.size, extent.offset);
}

static int get_extents(struct archive *archive, const struct store *store, int file,
		       const char *name, uint64_t size, uint64_t most_data, struct error *err)
{
	for (uint64_t end = 0, data = 0;;) {
		struct extent extent;
		if (get(archive, &extent, sizeof(extent), err) < 0)
			return error_result(err);
		if (extent.size == 0)
			return 0;
		if (extent.offset < end || extent.offset > size ||
		    extent.size > MIN(CHUNK, size - extent.offset))
			return error_set(err, EBADMSG, "it is damaged: part of its %s is misplaced",
					 name);
		data += MAX(extent.size, 4 * KIB);
		if (data > most_data)
			return error_set(err, EBADMSG, "it holds over %ju MiB of its %s",
					 (uintmax_t)(most_data / MIB), name);

		end = extent.offset + extent.size;
		if (check_client(archive, err) < 0 || store_check_room(store, 0, err) < 0 ||
		    get(archive, archive->plain, extent.size, err) < 0)
			return error_result(err);
		if (write_extent(file, extent, archive->plain) < 0)
			return error_errno(err, "writing to the store");
	}
}

int archive_extract(struct archive *archive, const struct store *store, int dir, const char *name,
		    uint64_t least, uint64_t most, struct error *err)
{
	uint64_t size;
	if (get_size(archive, name, least, most, &size, err) < 0)
		return error_result(err);
	auto_fd int file = file_create(dir, name, size, err);
	return file < 0 ? file : get_extents(archive, store, file, name, size, UINT64_MAX, err);
}

int archive_patch(struct archive *archive, const struct store *store, int dir, const char *name,
		  uint64_t most_data, struct error *err)
{
	struct stat status;
	auto_fd int file = openat(dir, name, O_WRONLY | O_CLOEXEC);
	if (file < 0 || fstat(file, &status) < 0)
		return error_errno(err, "opening its %s", name);

	uint64_t size = (uint64_t)status.st_size;
	if (get_size(archive, name, size, size, &size, err) < 0)
		return error_result(err);
	return get_extents(archive, store, file, name, size, most_data, err);
}

int archive_check_end(struct archive *archive, struct error *err)
{
	char byte;
	int result = decompress(archive, &(ZSTD_outBuffer){ &byte, 1 }, err);
	return result > 0 ? error_set(err, EBADMSG, "it is damaged: it goes on past its last file")
			  : result;
}
