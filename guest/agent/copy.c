#include "copy.h"

#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "base/util.h"
#include "support.h"
#include "user.h"
#include "wire/file_tree.h"

static int make_parents(const char *path, struct error *err)
{
	const char *slash = strrchr(path, '/');
	auto_free char *parent = slash ? strndup(path, (size_t)(slash - path)) : NULL;
	if (parent && parent[0] && ensure_directories(parent) < 0)
		return error_errno(err, "cannot create %s", parent);
	return 0;
}

/* What is made from here on is the user's, and is still made with root's rights. */
static int act_for(const char *name, struct error *err)
{
	struct user user;
	if (user_resolve(name, &user, err) < 0)
		return error_result(err);
	if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
		return error_errno(err, "cannot copy for user %u", user.uid);
	setfsgid(user.gid);
	setfsuid(user.uid);
	return 0;
}

static int prepare_destination(const struct frame *request, struct error *err)
{
	const char *path = request_text(request, "path"), *user = frame_next(request, "user", NULL);

	if ((request_flag(request, "parents") && make_parents(path, err) < 0) ||
	    (user && act_for(user, err) < 0))
		return error_result(err);
	return request_flag(request, "own_parents") ? make_parents(path, err) : 0;
}

/* The host learns of a later failure from the copy itself. */
int copy_run(int socket, const struct frame *request, struct error *err)
{
	const char *path = request_text(request, "path");

	if (prepare_destination(request, err) < 0 || frame_send(socket, AGENT_OK, NULL, 0, err) < 0)
		return error_result(err);
	if (request->type == AGENT_PUT)
		file_tree_receive(socket, path, NULL, err);
	else
		file_tree_send(socket, path, err);
	return 0;
}
