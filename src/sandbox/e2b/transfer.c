/* GET and POST /files. */
#include <ctype.h>
#include <sys/mman.h>
#include <zlib.h>

#include "sandbox/e2b/parts.h"

#define METADATA_PREFIX "X-Metadata-"
#define MAX_PARTS 10000
#define GZIP_ONLY (MAX_WBITS + 16)

static ssize_t give_file(struct request *request, const void **data, struct error *err)
{
	return helper_next_data(request->context, data, err);
}

int e2b_download(struct request *request, struct error *err)
{
	struct helper *helper = rpc_helper(request);

	return helper_open(helper, e2b_call(request, "read", e2b_query(request, "path")), err)
		       ?: helper_expect(helper, HELPER_READY, err)
		       ?: http_reply_stream(request, 200, "application/octet-stream", HTTP_ANY_SIZE, give_file);
}

struct upload {
	struct helper helper;
	json_t *written;
	bool is_gzip, is_whole;
	z_stream gzip;
};

static void upload_drop(void *context)
{
	auto_free struct upload *upload = context;
	helper_close(&upload->helper);
	json_decref(upload->written);
	inflateEnd(&upload->gzip);
}

static int begin_file(const struct request *request, const char *name, struct error *err)
{
	auto_free char *path = e2b_path(request->lease, name);
	auto_json json_t *headers = http_headers(request);
	struct frame fields = { 0 };

	if (!name[0])
		return error_set(err, EINVAL, "a path is needed");
	frame_add(&fields, "path", "%s", path);
	frame_add(&fields, "kind", "file");
	frame_add(&fields, "direct", "1");
	for (size_t i = 0; i < json_array_size(headers); i++) {
		const json_t *header = json_array_get(headers, i);
		auto_free char *key = text_format("%s", json_text_at(header, 0));
		for (char *letter = key; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		if (strncasecmp(key, METADATA_PREFIX, strlen(METADATA_PREFIX)) == 0)
			frame_add(&fields, "meta", "%s=%s", key + strlen(METADATA_PREFIX),
				  json_text_at(header, 1));
	}
	return helper_send_entry(&((struct upload *)request->context)->helper, &fields, err);
}

static int end_file(struct upload *upload, struct error *err)
{
	struct helper *helper = &upload->helper;
	if (helper_send_data(helper, "", 0, err) < 0 ||
	    helper_expect(helper, HELPER_ENTRY, err) < 0)
		return error_result(err);

	const char *path = helper_text(helper, "path"), *slash = strrchr(path, '/');
	return json_array_append_new(upload->written,
				     json_pack("{so ss so so*}", "name",
					       json_printable(slash ? slash + 1 : path), "type",
					       "file", "path", json_printable(path), "metadata",
					       e2b_metadata(helper)));
}

static const char *boundary_of(const struct request *request)
{
	const char *type = http_header(request, "Content-Type") ?: "";
	const char *found =
		starts_with(type, "multipart/form-data") ? strstr(type, "boundary=") : NULL;
	return found ? found + strlen("boundary=") : NULL;
}

/* Unless it has begun. */
static int begin(struct request *request, struct error *err)
{
	if (request->context)
		return 0;

	struct upload *upload = request->context = allocated(malloc(sizeof(*upload)));
	const char *encoding = http_header(request, "Content-Encoding");
	*upload = (struct upload){ NEW_HELPER, json_array(), encoding };
	request->drop = upload_drop;
	if (encoding && (strcmp(encoding, "gzip") != 0 || boundary_of(request) ||
			 inflateInit2(&upload->gzip, GZIP_ONLY) != Z_OK))
		return error_set(err, EINVAL,
				 "only a single file can be compressed, and only with gzip");
	if (helper_open(&upload->helper, e2b_call(request, "put", NULL), err) < 0)
		return error_result(err);
	return boundary_of(request) ? 0 : begin_file(request, e2b_query(request, "path"), err);
}

static int send_inflated(struct upload *upload, const char *data, size_t size, struct error *err)
{
	z_stream *gzip = &upload->gzip;
	uint8_t bytes[HELPER_CHUNK];

	gzip->next_in = (uint8_t *)data;
	gzip->avail_in = (unsigned)size;
	do {
		gzip->next_out = bytes;
		gzip->avail_out = sizeof(bytes);
		int status = inflate(gzip, Z_NO_FLUSH);
		upload->is_whole = status == Z_STREAM_END;
		if ((status < 0 && status != Z_BUF_ERROR) || (upload->is_whole && gzip->avail_in))
			return error_set(err, EINVAL, "the body is not gzip");
		if (gzip->next_out > bytes &&
		    helper_send_data(&upload->helper, bytes, (size_t)(gzip->next_out - bytes),
				     err) < 0)
			return error_result(err);
	} while (gzip->avail_out == 0 && !upload->is_whole);
	return 0;
}

int e2b_take_upload(struct request *request, const char *data, size_t size, struct error *err)
{
	if (boundary_of(request))
		return http_spool(request, data, size, err);
	if (begin(request, err) < 0)
		return error_result(err);

	struct upload *upload = request->context;
	return upload->is_gzip ? send_inflated(upload, data, size, err)
			       : helper_send_data(&upload->helper, data, size, err);
}

/* Clients escape a quote as %22, and a backslash with another. */
static char *file_name(const char *head, const char *end)
{
	const char *next = memmem(head, (size_t)(end - head), "filename=\"", strlen("filename=\""));
	char *name = allocated(calloc(1, PATH_MAX)), *out = name;

	for (next = next ? next + strlen("filename=\"") : end;
	     next < end && *next != '"' && out < name + PATH_MAX - 1; next++) {
		bool is_quote = end - next > 2 && memcmp(next, "%22", 3) == 0;
		next += is_quote ? 2 : *next == '\\' && end - next > 1 && next[1] == '\\';
		*out++ = (char)(is_quote ? '"' : *next);
	}
	return name;
}

/* RFC 7578. With the parameter `path`, the parts' own names do not count. */
static int send_parts(struct request *request, const char *body, const char *end, struct error *err)
{
	struct upload *upload = request->context;
	const char *boundary = boundary_of(request) + (boundary_of(request)[0] == '"');
	auto_free char *mark = text_format("\r\n--%.*s", (int)strcspn(boundary, "\";"), boundary);
	const char *path = e2b_query(request, "path"),
		   *next = memmem(body, (size_t)(end - body), mark + 2, strlen(mark) - 2);

	for (next = next ? next + strlen(mark) - 2 : end;
	     end - next < 2 || memcmp(next, "--", 2) != 0;) {
		const char *blank = memmem(next, (size_t)(end - next), "\r\n\r\n", 4),
			   *data = blank ? blank + 4 : end;
		const char *after = memmem(data, (size_t)(end - data), mark, strlen(mark));
		if (!after || json_array_size(upload->written) == MAX_PARTS)
			return error_set(err, EINVAL,
					 "the body is not multipart/form-data of at most %d files",
					 MAX_PARTS);

		auto_free char *name = file_name(next, data);
		if (begin_file(request, path[0] ? path : name, err) < 0 ||
		    (after > data &&
		     helper_send_data(&upload->helper, data, (size_t)(after - data), err) < 0) ||
		    end_file(upload, err) < 0)
			return error_result(err);
		next = after + strlen(mark);
	}
	return 0;
}

static int send_spooled(struct request *request, struct error *err)
{
	size_t size = (size_t)MAX(lseek(request->spool, 0, SEEK_END), 0);
	char *body = mmap(NULL, size, PROT_READ, MAP_PRIVATE, request->spool, 0);
	if (body == MAP_FAILED)
		return error_set(err, EINVAL, "the body is empty");

	int result = send_parts(request, body, body + size, err);
	munmap(body, size);
	return result;
}

int e2b_upload(struct request *request, struct error *err)
{
	if (begin(request, err) < 0)
		return error_result(err);

	struct upload *upload = request->context;
	if (upload->is_gzip && !upload->is_whole)
		return error_set(err, EINVAL, "the body's gzip ends early");
	return (boundary_of(request) ? send_spooled(request, err) : end_file(upload, err))
		       ?: http_reply(request, 200, json_incref(upload->written));
}
