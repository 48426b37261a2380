/* Turns the steps of one of E2B's builds into a Dockerfile, and that into a specification. */
#include "sandbox/e2b/parts.h"
#include "sandbox/model/templates.h"

#define UPLOADS "/.vmfork-uploads"
#define USUAL_USER "user"

/* E2B gives every image this user, who may use sudo. */
#define ADD_USER                                                                                   \
	"id " USUAL_USER " || useradd -m -s /bin/bash " USUAL_USER " || adduser -D " USUAL_USER    \
	"\n"                                                                                       \
	"[ ! -d /etc/sudoers.d ] || echo '" USUAL_USER                                             \
	" ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/" USUAL_USER

#define IN_LOGIN_SHELL "exec \"$(command -v bash || echo sh)\" -l -c \"$0\""

/* As Docker's COPY. Its arguments are the upload, a pattern in that, the target, a user and a mode.
 */
#define COPY                                                                                       \
	"set -e; from=$0 pattern=$1 to=$2 user=$3 mode=$4 IFS=\n"                                  \
	"case $to in /*) ;; *) to=$PWD/$to ;; esac\n"                                              \
	"case $user in *:*) ;; *) user=$user:$(id -g \"$user\") ;; esac\n"                         \
	"make() { [ -d \"$1\" ] || { mkdir -p \"$1\"; chown \"$user\" \"$1\"; }; }\n"              \
	"cd \"$from\"; chown -hR \"$user\" .; [ -z \"$mode\" ] || chmod -R \"$mode\" .\n"          \
	"set -- ./$pattern\n"                                                                      \
	"for each; do\n"                                                                           \
	"if [ -d \"$each\" ] && [ ! -L \"$each\" ]; then make \"$to\"; cp -a \"$each/.\" "         \
	"\"$to\"\n"                                                                                \
	"elif [ $# -gt 1 ] || [ -z \"${to##*/}\" ]; then make \"$to\"; cp -a \"$each\" \"$to\"\n"  \
	"else make \"${to%/*}/\"; cp -a \"$each\" \"$to\"; fi\n"                                   \
	"done"

struct recipe {
	struct bytes text;
	const char *user;
	const json_t *uploads;
	json_t *archives;
};

static json_t *in_login_shell(const char *script)
{
	return json_pack("[ssss]", "/bin/sh", "-c", IN_LOGIN_SHELL, script);
}

/* Takes the reference to `command`. An empty `user` is the current one. */
static void add_run(struct recipe *recipe, json_t *command, const char *user)
{
	bytes_format(&recipe->text, "USER %s\nRUN ", user[0] ? user : recipe->user);
	bytes_add_line(&recipe->text, command);
	bytes_format(&recipe->text, "USER %s\n", recipe->user);
}

/* Variables in it are still filled in. */
static void add_quoted(struct bytes *text, const char *value)
{
	bytes_add(text, "\"", 1);
	for (; *value; value++)
		bytes_format(text, "%s%c", *value == '"' || *value == '\\' ? "\\" : "", *value);
	bytes_add(text, "\"\n", 2);
}

static int add_copy(struct recipe *recipe, const json_t *step, const json_t *args,
		    struct error *err)
{
	const char *hash = json_text(step, "filesHash"), *user = json_text_at(args, 2);
	json_t *fd = json_object_get(recipe->uploads, hash);
	if (!fd)
		return error_set(err, EINVAL, "the files to copy to %.200s have not been uploaded",
				 json_text_at(args, 1));

	auto_free char *path =
		text_format(UPLOADS "/%zu-%s", json_array_size(recipe->archives), hash);
	json_array_append_new(recipe->archives, json_pack("{sO ss}", "fd", fd, "path", path));
	add_run(recipe,
		json_pack("[ssssssss]", "/bin/sh", "-c", COPY, path, json_text_at(args, 0),
			  json_text_at(args, 1), user[0] ? user : recipe->user,
			  json_text_at(args, 3)),
		"0");
	return 0;
}

static int add_step(struct recipe *recipe, const json_t *step, struct error *err)
{
	const json_t *args = json_object_get(step, "args");
	const char *type = json_text(step, "type"), *first = json_text_at(args, 0);
	bool is_run = strcmp(type, "RUN") == 0;

	for (size_t i = is_run; i < json_array_size(args); i++)
		if (strpbrk(json_text_at(args, i), "\r\n"))
			return error_set(err, EINVAL,
					 "vmfork does not support a line break in %.20s", type);
	if (is_run) {
		add_run(recipe, in_login_shell(first), json_text_at(args, 1));
	} else if (strcmp(type, "COPY") == 0) {
		return add_copy(recipe, step, args, err);
	} else if (strcmp(type, "USER") == 0) {
		recipe->user = first;
		bytes_format(&recipe->text, "USER %s\n", first);
	} else if (strcmp(type, "WORKDIR") == 0) {
		bytes_format(&recipe->text, "WORKDIR ");
		add_quoted(&recipe->text, first);
	} else if (strcmp(type, "ENV") == 0) {
		for (size_t i = 0; i + 1 < json_array_size(args); i += 2) {
			bytes_format(&recipe->text, "ENV %s=", json_text_at(args, i));
			add_quoted(&recipe->text, json_text_at(args, i + 1));
		}
	} else {
		return error_set(err, EINVAL, "vmfork does not support the step %.20s", type);
	}
	return 0;
}

static int write_dockerfile(struct recipe *recipe, const json_t *body, const struct template *base,
			    struct error *err)
{
	const json_t *steps = json_object_get(body, "steps");
	const char *image = base ? base->name : json_text(body, "fromImage");

	if (!image[0] || strpbrk(image, " \t\r\n"))
		return error_set(err, EINVAL, "fromImage or fromTemplate must name one");
	if (json_is_object(json_object_get(body, "fromImageRegistry")))
		return error_set(err, EINVAL,
				 "vmfork does not support a registry's credentials: it uses the "
				 "service's own");
	bytes_format(&recipe->text, "FROM %s\n", image);
	if (!base) {
		add_run(recipe, json_pack("[sss]", "/bin/sh", "-ec", ADD_USER), "0");
		bytes_format(&recipe->text, "WORKDIR /home/" USUAL_USER "\n");
	}
	for (size_t i = 0; i < json_array_size(steps); i++)
		if (add_step(recipe, json_array_get(steps, i), err) < 0)
			return error_result(err);
	if (json_array_size(recipe->archives))
		add_run(recipe, json_pack("[sss]", "rm", "-rf", UPLOADS), "0");
	return 0;
}

static json_t *command_of(const json_t *body, const char *key)
{
	return json_text(body, key)[0] ? in_login_shell(json_text(body, key)) : NULL;
}

static bool is_forced(const json_t *body)
{
	const json_t *steps = json_object_get(body, "steps");
	bool is_forced = json_flag(body, "force");

	for (size_t i = 0; i < json_array_size(steps); i++)
		is_forced |= json_flag(json_array_get(steps, i), "force");
	return is_forced;
}

json_t *e2b_recipe(const char *tenant, const json_t *request, const json_t *body,
		   const json_t *uploads, struct error *err)
{
	const char *from = json_text(body, "fromTemplate");
	char name[NAME_SIZE];
	auto_record struct template *base = from[0] && e2b_template_name(name, from, NULL, err) == 0
						    ? templates_find(tenant, name, err)
						    : NULL;
	if (from[0] && !base)
		return NULL;

	auto_json json_t *archives = json_array();
	struct recipe recipe = { .user = base ? base->profile.user ?: "0" : USUAL_USER,
				 uploads,
				 archives };
	int result = write_dockerfile(&recipe, body, base, err);
	auto_free char *text = recipe.text.data;
	json_int_t memory =
		base ? base->profile.memory
		     : MIN(json_count(request, "memoryMB"), INT32_MAX) * (json_int_t)MIB;
	json_int_t cpus = base ? base->profile.cpus : json_count(request, "cpuCount");
	auto_json json_t *spec =
		json_pack("{ss? so* so* so* so* sb}", "dockerfile", text, "start",
			  command_of(body, "startCmd"), "ready", command_of(body, "readyCmd"),
			  "cpus", cpus ? json_integer(cpus) : NULL, "memory",
			  memory ? json_integer(memory) : NULL, "rebuild", is_forced(body));
	if (result < 0 || schema_check(OPENAPI_BODY_create_template, spec, "field", err) < 0)
		return NULL;

	json_object_set(spec, "archives", archives);
	json_object_set_new(spec, "base", base ? template_source(base) : NULL);
	return take_ptr(spec);
}
