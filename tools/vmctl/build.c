/* vmctl build: buildah builds into its own storage, and the result is pulled from there. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/image_ref.h"
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "images.h"
#include "pull.h"
#include "scratch.h"
#include "terminal.h"

static struct build build_args;

static void add_option(struct list *argv, const char *name, const char *value)
{
	if (!value)
		return;
	list_add(argv, name);
	list_add(argv, value);
}

/* Unless it is told otherwise, buildah raises limits, which root may not do in a container. */
static char *describe_limit(const char *name, int resource)
{
	struct rlimit limit = { 0 };
	getrlimit(resource, &limit);
	return format_text("%s=%jd", name, (intmax_t)limit.rlim_max);
}

static int build_in_buildah(const struct build *build, const char *id_file)
{
	auto_free char *files = describe_limit("nofile", RLIMIT_NOFILE);
	auto_free char *processes = describe_limit("nproc", RLIMIT_NPROC);
	struct list argv = { 0 };
	add_option(&argv, "buildah", "bud");
	/* buildah takes a step such as ENV A=$A from its cache, whatever the argument now is. */
	list_add(&argv, build->arguments.count ? "--layers=false" : "--layers");
	list_add(&argv, "--force-rm");
	add_option(&argv, "--ulimit", files);
	add_option(&argv, "--ulimit", processes);
	/* The OCI format has no place for a health check. */
	add_option(&argv, "--format", "docker");
	add_option(&argv, "--iidfile", id_file);
	add_option(&argv, "--tag", build->tag);
	add_option(&argv, "--file", build->file);
	add_option(&argv, "--target", build->target);
	for (size_t i = 0; i < build->arguments.count; i++)
		add_option(&argv, "--build-arg", build->arguments.items[i]);
	if (build->no_cache)
		list_add(&argv, "--no-cache");
	add_option(&argv, "--", build->context);

	/* It needs no container runtime, and leaves the host's firewall alone. */
	setenv("BUILDAH_ISOLATION", "chroot", false);
	int status = run_program(argv.items, STDERR_FILENO);
	free(argv.items);
	return status;
}

/*
 * buildah removes none of its temporary files when a signal kills it, so they go in `scratch`. It
 * keeps the caches of RUN --mount=type=cache among them, under either of two names. Those must
 * last.
 */
static int redirect_temporary_files(const char *scratch)
{
	auto_free char *own = format_text("buildah-cache-%u", geteuid());
	auto_free char *cache = format_text("../%s", own);
	auto_fd int dir = open(scratch, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0 || (mkdirat(dir, cache, 0700) < 0 && errno != EEXIST) ||
	    symlinkat(cache, dir, own) < 0 || symlinkat(cache, dir, "buildah-cache") < 0 ||
	    setenv("TMPDIR", scratch, true) < 0)
		return fail("cannot prepare %s: %s", scratch, strerror(errno));
	return 0;
}

static json_t *build_through(const struct build *build, const char *scratch)
{
	auto_free char *id_file = format_text("%s/id", scratch);
	auto_free char *copy = format_text("dir:%s/image", scratch);
	const char *given = getenv("TMPDIR");
	auto_free char *before = given ? allocated(strdup(given)) : NULL;
	if (redirect_temporary_files(scratch) < 0 || build_in_buildah(build, id_file) < 0)
		return NULL;

	auto_free char *id = read_text_file(id_file);
	const char *const push[] = { "buildah", "push", "--quiet", "--disable-compression",
				     id,	copy,	NULL };
	if (!id || run_program(push, STDERR_FILENO) < 0)
		return NULL;

	/* The pull may start the daemon, which lasts longer than `scratch`. */
	(void)(before ? setenv("TMPDIR", before, true) : unsetenv("TMPDIR"));
	return pull_image(&(struct pull){ copy, "always", build->tag });
}

static json_t *build_in_scratch(const struct build *build)
{
	auto_scratch char *scratch = scratch_create("build");
	return scratch ? build_through(build, scratch) : NULL;
}

/* The worker outlives a vmctl that is killed, for long enough to stop buildah and clean up. */
static _Noreturn void be_worker(const struct build *build, pid_t parent, int answer)
{
	client_close();
	if (signals_catch() < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent)
		_exit(EXIT_FAILURE);
	const json_t *image = build_in_scratch(build);
	_exit(image && json_dumpfd(image, answer, 0) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

json_t *image_build(const struct build *build)
{
	struct image_ref tag;
	struct error err;
	if (image_ref_parse(&tag, build->tag, true, &err) < 0 || tag.file[0] ||
	    strchr(tag.name, '@')) {
		report("\"%s\" cannot name an image: write NAME[:TAG]", build->tag);
		return NULL;
	}

	(void)fflush(stdout);
	(void)signal(SIGCHLD, SIG_DFL);
	auto_fd int answer = memfd_create("image", MFD_CLOEXEC);
	pid_t self = getpid(), worker = answer < 0 ? -1 : fork();
	if (worker == 0)
		be_worker(build, self, answer);
	if (worker < 0) {
		report("cannot start the build: %s", strerror(errno));
		return NULL;
	}

	if (signals_catch() < 0)
		kill(worker, SIGTERM);
	int status = await_child(worker);
	signals_release();
	signals_die_if_interrupted();
	if (status != 0 && !WIFEXITED(status))
		report("the build's process was killed");
	return status == 0 && lseek(answer, 0, SEEK_SET) == 0 ? json_loadfd(answer, 0, NULL) : NULL;
}

static int build(char **operands)
{
	if (!build_args.tag)
		return fail("the image needs a name: give -t NAME");
	build_args.context = operands[0];
	auto_json json_t *image = image_build(&build_args);
	if (!image)
		return FAILED;
	image_print(image);
	return 0;
}

static const struct option options[] = {
	{ "tag", 't', "NAME[:TAG]", "Name the image", .text = &build_args.tag },
	{ "file", 'f', "FILE", "The Dockerfile (DIR/Dockerfile)", .text = &build_args.file },
	{ "build-arg", 0, "K[=V]", "Set an ARG", .list = &build_args.arguments },
	{ "target", 0, "STAGE", "Stop at this stage", .text = &build_args.target },
	{ "no-cache", 0, NULL, "Run every step again", .flag = &build_args.no_cache },
	{ 0 },
};

const struct command command_build = {
	.name = "build",
	.operands = "DIR",
	.summary = "Build an image from a Dockerfile, with buildah",
	.min_operands = 1,
	.max_operands = 1,
	.options = options,
	.run = build,
};
