/* vmctl build: buildah builds into its own storage, and the result is pulled from there. */
#include <fcntl.h>
#include <ftw.h>
#include <sys/wait.h>

#include "base/image_ref.h"
#include "base/spawn.h"
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "images.h"
#include "pull.h"
#include "terminal.h"

static struct build build_args;

static int run_buildah(const char *const *argv)
{
	/* A descriptor may be named on the command line, as in -f <(...). */
	pid_t pid = spawn_start(&(struct spawn){ argv, (const char *const *)environ, STDERR_FILENO,
						 STDERR_FILENO, .inherits_fds = true });
	if (pid < 0)
		return fail("cannot run buildah: %s; is it installed?", strerror(errno));

	int status = -1;
	while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
		for (int caught; (caught = signals_next());)
			kill(pid, caught);
	return status == 0 ? 0 : fail("buildah %s failed; its reason is above", argv[1]);
}

static void add_option(struct list *argv, const char *name, const char *value)
{
	if (!value)
		return;
	list_add(argv, name);
	list_add(argv, value);
}

static int build_in_buildah(const struct build *build, const char *id_file)
{
	struct list argv = { 0 };
	add_option(&argv, "buildah", "bud");
	list_add(&argv, "--layers");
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
	int status = run_buildah(argv.items);
	free(argv.items);
	return status;
}

static json_t *build_through(const struct build *build, const char *scratch)
{
	auto_free char *id_file = format_text("%s/id", scratch);
	auto_free char *copy = format_text("dir:%s/image", scratch);
	auto_free char *id = build_in_buildah(build, id_file) < 0 ? NULL : read_text_file(id_file);
	const char *const push[] = { "buildah", "push", "--quiet", "--disable-compression",
				     id,	copy,	NULL };
	if (!id || run_buildah(push) < 0)
		return NULL;
	return pull_image(&(struct pull){ copy, "always", build->tag });
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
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

	const char *parent = getenv("TMPDIR");
	auto_free char *scratch =
		format_text("%s/vmctl-build-XXXXXX", parent && *parent ? parent : "/var/tmp");
	if (!mkdtemp(scratch)) {
		report("cannot make %s: %s; set TMPDIR to another place", scratch, strerror(errno));
		return NULL;
	}
	json_t *image = signals_catch() < 0 ? NULL : build_through(build, scratch);
	nftw(scratch, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
	signals_release();
	return image;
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
