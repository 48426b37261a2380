/*
 * An export's container: as it is, or compressed first so that zstd's checks are passed. The same
 * bytes are tried as a pushed snapshot's manifest.
 */
#include <sys/stat.h>

#include "fuzz.h"
#include "image/artifact.h"
#include "store/archive.h"

static struct store store;

static void read_archive(const void *bytes, size_t size)
{
	auto_archive struct archive archive = { 0 };
	auto_fd int fd = file_holding(bytes, size);
	struct error err;

	auto_free char *text = archive_open(&archive, fd, -1, &err);
	int result = text ? 0 : error_result(&err);
	for (int file = 0; file < 2 && result == 0; file++) {
		struct stat status;
		result = archive_extract(&archive, &store, store.tmp, "file", file, MIB, &err);
		if (file == 0 && result == 0 && text[0] == 'p')
			result = archive_patch(&archive, &store, store.tmp, "file", MIB, &err);
		require(fstatat(store.tmp, "file", &status, 0) < 0 || status.st_size <= (off_t)MIB);
		unlinkat(store.tmp, "file", 0);
	}
	accepted(result == 0 ? archive_check_end(&archive, &err) : result, &err);
}

static void read_manifest(const uint8_t *data, size_t size)
{
	struct error err;
	auto_json json_t *manifest = json_loadb((const char *)data, size, 0, NULL);
	auto_json json_t *pieces = artifact_pieces(manifest, &err);

	require(pieces || err.message[0]);
	for (size_t i = 0; i < json_array_size(pieces); i++)
		require(!strchr(artifact_blob_name(json_array_get(pieces, i)).text, '.'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static ZSTD_CCtx *compressor;
	struct input input = { data, size };
	struct error err;

	if (!compressor) {
		compressor = ZSTD_createCCtx();
		require(store_open(&store, scratch_path(), &err) == 0);
	}

	read_manifest(data, size);
	uint8_t how = take_number(&input, 1);
	if (how == 0) {
		read_archive(input.data, input.size);
		return 0;
	}

	struct input patches = how == 1 ? take_piece(&input) : take(&input, 0);
	size_t room = ZSTD_compressBound(input.size);
	auto_free uint8_t *packed = malloc(room);
	size_t packed_size = ZSTD_compressCCtx(compressor, packed, room, input.data, input.size, 1);
	patch(packed, packed_size, patches);
	read_archive(packed, packed_size);
	return 0;
}
