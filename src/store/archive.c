#include "store/archive.h"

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
#define CHUNK (1 * MIB)
#define ZERO_BLOCK (64 * KIB)
#define COMPRESSION_LEVEL 3

/* An import stops short of filling the store, which would hang its running guests. */
#define SPACE_KEPT (32 * MIB)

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

static int put_chunk(struct archive *archive, uint64_t offset, uint64_t size, struct error *err)
{
	for (uint64_t done = 0; done < size; done += ZERO_BLOCK) {
		struct extent extent = { offset + done, MIN(ZERO_BLOCK, size - done) };
		const char *bytes = archive->plain + done;

		if (!is_all_zero(bytes, extent.size) &&
		    (put(archive, &extent, sizeof(extent), err) < 0 ||
		     put(archive, bytes, extent.size, err) < 0))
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
	if (put(archive, &size, sizeof(size), err) < 0)
		return error_result(err);

	for (uint64_t end = 0; end < size;) {
		off_t data = lseek(file, (off_t)end, SEEK_DATA);
		if (data < 0 && errno == ENXIO)
			break;
		end = MIN((uint64_t)data + CHUNK, size);
		if (data < 0 || pread_full(file, archive->plain, end - data, data) < 0)
			return error_errno(err, "reading the store");
		if (check_client(archive, err) < 0 || put_chunk(archive, data, end - data, err) < 0)
			return error_result(err);
	}
	return put(archive, &(struct extent){ 0 }, sizeof(struct extent), err);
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

static int check_space(const struct store *store, struct error *err)
{
	uint64_t total, available;

	store_space(store, &total, &available);
	if (available < SPACE_KEPT)
		return error_set(err, ENOSPC, "the store has no room for it");
	return 0;
}

int archive_extract(struct archive *archive, const struct store *store, int dir, const char *name,
		    uint64_t least, uint64_t most, struct error *err)
{
	uint64_t size;
	if (get(archive, &size, sizeof(size), err) < 0)
		return error_result(err);
	if (size < least || size > most)
		return error_set(err, EBADMSG, "it is damaged: its %s cannot have %ju bytes", name,
				 (uintmax_t)size);
	auto_fd int file = file_create(dir, name, size, err);
	if (file < 0)
		return file;

	for (uint64_t end = 0;;) {
		struct extent extent;
		if (get(archive, &extent, sizeof(extent), err) < 0)
			return error_result(err);
		if (extent.size == 0)
			return 0;
		if (extent.offset < end || extent.offset > size ||
		    extent.size > MIN(CHUNK, size - extent.offset))
			return error_set(err, EBADMSG, "it is damaged: part of its %s is misplaced",
					 name);

		end = extent.offset + extent.size;
		if (check_client(archive, err) < 0 || check_space(store, err) < 0 ||
		    get(archive, archive->plain, extent.size, err) < 0)
			return error_result(err);
		if (pwrite_full(file, archive->plain, extent.size, extent.offset) < 0)
			return error_errno(err, "writing to the store");
	}
}

int archive_check_end(struct archive *archive, struct error *err)
{
	char byte;
	int result = decompress(archive, &(ZSTD_outBuffer){ &byte, 1 }, err);
	return result > 0 ? error_set(err, EBADMSG, "it is damaged: it goes on past its last file")
			  : result;
}
