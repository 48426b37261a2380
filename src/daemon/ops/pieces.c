#include "daemon/ops/pieces.h"

#include "base/io.h"
#include "image/artifact.h"
#include "service/allocated.h"
#include "store/archive.h"
#include "store/file_copy.h"

#define CHUNK ARCHIVE_MAX_EXTENT
#define SAMPLED_PAGES 4096

void contents_close(struct contents *contents)
{
	while (contents->count > 0)
		close_fd(&contents->files[--contents->count].fd);
	close_fd(&contents->state);
	frozen_close(&contents->frozen);
	snapshot_close(&contents->snapshot);
}

int contents_open(struct contents *contents, const char *name, struct error *err)
{
	const struct snapshot *snapshot = &contents->snapshot;
	if (snapshot_open(&contents->snapshot, name, err) < 0)
		return error_result(err);

	if (!snapshot->is_stopped) {
		if ((contents->state = snapshot_check(snapshot, &contents->frozen, err)) < 0)
			return error_result(err);
		contents->files[contents->count++] =
			(struct content){ FILE_RAM, snapshot->spec.memory, -1 };
	}

	struct spec_files files = spec_files(&snapshot->spec);
	for (const char *const *file = files.names; *file; file++) {
		int fd = snapshot_open_file(snapshot, *file, err);
		if (fd < 0)
			return snapshot_blame(snapshot, err);
		contents->files[contents->count++] =
			(struct content){ *file, (uint64_t)lseek(fd, 0, SEEK_END), fd };
	}
	return 0;
}

json_t *contents_sizes(const struct contents *contents)
{
	json_t *sizes = json_object();
	for (size_t i = 0; i < contents->count; i++)
		json_object_set_new(sizes, contents->files[i].name,
				    json_integer((json_int_t)contents->files[i].size));
	return sizes;
}

static int read_part(const struct contents *contents, size_t index, char *bytes, size_t size,
		     uint64_t offset, struct error *err)
{
	if (!contents) {
		memset(bytes, 0, size);
		return 0;
	}
	int fd = contents->files[index].fd;
	if ((fd < 0 ? frozen_read(&contents->frozen, bytes, size, offset)
		    : pread_full(fd, bytes, size, offset)) < 0)
		return error_errno(err, "reading snapshot %s", contents->snapshot.name);
	return 0;
}

int contents_distance(const struct contents *contents, const struct contents *base,
		      struct error *err)
{
	char ours[RAM_PAGE], theirs[RAM_PAGE];
	uint64_t pages = contents->files[0].size / RAM_PAGE;
	int distance = 0;

	/* An odd step does not fall in with the guest's own alignments. */
	for (uint64_t page = 0; page < pages; page += pages / SAMPLED_PAGES | 1) {
		if (cancel_check(err) < 0 ||
		    read_part(contents, 0, ours, RAM_PAGE, page * RAM_PAGE, err) < 0 ||
		    read_part(base, 0, theirs, RAM_PAGE, page * RAM_PAGE, err) < 0)
			return error_result(err);
		distance += memcmp(ours, theirs, RAM_PAGE) != 0;
	}
	return distance;
}

/* The first chunk from `offset` on that may hold anything but zeros. */
static uint64_t find_data(const struct contents *contents, size_t index, uint64_t offset)
{
	if (!contents)
		return UINT64_MAX;
	int fd = contents->files[index].fd;
	if (fd < 0 && contents->frozen.map.count > 0)
		return offset;

	uint64_t data = file_find_data(fd < 0 ? contents->frozen.base : fd, offset);
	return data == UINT64_MAX ? data : data / CHUNK * CHUNK;
}

struct cutter {
	const struct content *file;
	int layout;
	json_t *descriptors;

	/* The piece that is being written. */
	struct archive archive;
	int blob;
	uint64_t data;
};

static void cutter_drop(struct cutter *cutter)
{
	archive_close(&cutter->archive);
	close_fd(&cutter->blob);
	cutter->data = 0;
}

static int end_piece(struct cutter *cutter, struct error *err)
{
	if (cutter->blob < 0)
		return 0;
	if (archive_end_file(&cutter->archive, err) < 0 || archive_end(&cutter->archive, err) < 0 ||
	    json_array_append_new(cutter->descriptors, layout_end_blob(cutter->layout, cutter->blob,
								       ARTIFACT_PIECE, err)) < 0)
		return error_result(err);
	cutter_drop(cutter);
	return 0;
}

static int add_extent(struct cutter *cutter, uint64_t offset, const char *bytes, size_t size,
		      struct error *err)
{
	uint64_t data = roundup(size, RAM_PAGE);

	if (cutter->data + data > PIECE_MAX_DATA && end_piece(cutter, err) < 0)
		return error_result(err);
	if (cutter->blob < 0 && (store_check_room(&host.store, PIECE_MAX_DATA, err) < 0 ||
				 (cutter->blob = layout_begin_blob(cutter->layout, err)) < 0 ||
				 archive_create(&cutter->archive, cutter->blob, cancel_fd,
						cutter->file->name, err) < 0 ||
				 archive_begin_file(&cutter->archive, cutter->file->size, err) < 0))
		return error_result(err);
	cutter->data += data;
	return archive_add_extent(&cutter->archive, offset, bytes, size, err);
}

static int add_differences(struct cutter *cutter, uint64_t offset, const char *ours,
			   const char *theirs, size_t size, struct error *err)
{
	for (size_t start = 0, end; start < size; start = end + RAM_PAGE) {
		for (end = start; end < size &&
				  memcmp(ours + end, theirs + end, MIN(RAM_PAGE, size - end)) != 0;)
			end = MIN(end + RAM_PAGE, size);
		if (end > start &&
		    add_extent(cutter, offset + start, ours + start, end - start, err) < 0)
			return error_result(err);
	}
	return 0;
}

static int cut_file(struct cutter *cutter, const struct contents *contents,
		    const struct contents *base, size_t index, struct error *err)
{
	auto_free char *ours = allocated(malloc(CHUNK)), *theirs = allocated(malloc(CHUNK));

	for (uint64_t offset = 0;; offset += CHUNK) {
		offset = MIN(find_data(contents, index, offset), find_data(base, index, offset));
		if (offset >= cutter->file->size)
			return end_piece(cutter, err);

		size_t size = MIN(CHUNK, cutter->file->size - offset);
		if (cancel_check(err) < 0 ||
		    read_part(contents, index, ours, size, offset, err) < 0 ||
		    read_part(base, index, theirs, size, offset, err) < 0 ||
		    add_differences(cutter, offset, ours, theirs, size, err) < 0)
			return error_result(err);
	}
}

int pieces_cut(const struct contents *contents, const struct contents *base, int layout,
	       json_t *descriptors, struct error *err)
{
	for (size_t i = 0; i < contents->count; i++) {
		__attribute__((cleanup(cutter_drop))) struct cutter cutter = { &contents->files[i],
									       layout, descriptors,
									       .blob = -1 };
		if (cut_file(&cutter, contents, base, i, err) < 0)
			return error_result(err);
	}
	return 0;
}
