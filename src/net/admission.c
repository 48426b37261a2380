#include "net/admission.h"

#include <fcntl.h>

#include "base/cancel.h"
#include "base/io.h"
#include "base/thread.h"
#include "base/tool.h"
#include "base/util.h"
#include "net/nft.h"
#include "net/nft_watch.h"

/* Every name that starts with LINK_NAME_PREFIX. */
#define IPTABLES_LINKS "vmf+"
#define NFT_LINKS "\"vmf*\""
#define TRUST_IN_FIREWALLD "--zone=trusted --add-interface=" IPTABLES_LINKS
/* ufw keeps its users' rules two jumps from a base chain. */
#define JUMPS 3

enum hook {
	FORWARD,
	INPUT,
	HOOKS
};

static const struct {
	const char *type, *chain, *loss, *ufw;
} hooks[HOOKS] = {
	[FORWARD] = { " hook forward ", "FORWARD",
		      "guests reach neither the internet nor one another",
		      "ufw route allow in on " IPTABLES_LINKS
		      " && ufw route allow out on " IPTABLES_LINKS },
	[INPUT] = { " hook input ", "INPUT",
		    "guests cannot connect to this host, even with --allow",
		    "ufw allow in on " IPTABLES_LINKS },
};

/* One look at the host's rules. */
struct survey {
	bool may_open;
	struct error problems[HOOKS]; /* With a code of 0 where there is none. */
};

static struct {
	bool is_manual;
	pthread_mutex_t working; /* Held through a survey that may open. */
	bool is_followed;
	pthread_mutex_t lock;
	struct survey last;
} admission = { .working = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER };

void admission_init(bool is_manual)
{
	admission.is_manual = is_manual;
}

/* Whether a firewall that this can open is, or will be once a VM needs it. */
static bool opens_later(const struct survey *survey)
{
	return !survey->may_open && !admission.is_manual &&
	       !__atomic_load_n(&admission.is_followed, __ATOMIC_ACQUIRE);
}

/* Whether `chain`, or one within `jumps` of it, mentions VMs' links in a table's `rules`. */
static bool mentions_links(const char *rules, const char *chain, int jumps)
{
	char opening[300];
	(void)snprintf(opening, sizeof(opening), "\tchain %s {", chain);
	const char *start = strstr(rules, opening), *end = start ? strstr(start, "\n\t}") : NULL;
	auto_free char *body = end ? strndup(start, (size_t)(end - start)) : NULL;

	const char *last = "";
	for (char *word, *rest = body; (word = strsep(&rest, " \t\n,")); last = word)
		if (strcmp(word, NFT_LINKS) == 0 ||
		    (jumps && (strcmp(last, "jump") == 0 || strcmp(last, "goto") == 0) &&
		     mentions_links(rules, word, jumps - 1)))
			return true;
	return false;
}

static bool names_links(const char *table, const char *chain)
{
	char command[300];
	auto_free char *rules = NULL;

	(void)snprintf(command, sizeof(command), "list table %s", table);
	return nft_run_in(NETNS_HOST, command, &rules, &(struct error){ 0 }) == 0 && rules &&
	       mentions_links(rules, chain, JUMPS);
}

static int iptables_accept(const char *program, enum hook hook, const char *direction,
			   struct error *err)
{
	const char *argv[] = { program,	  "--wait=10",	  "--check", hooks[hook].chain,
			       direction, IPTABLES_LINKS, "-j",	     "ACCEPT",
			       NULL };
	if (tool_run(NULL, &(struct tool){ argv }, err) == 0)
		return 0;
	argv[2] = "--insert";
	return tool_run(NULL, &(struct tool){ argv }, err);
}

/* Also where the policy is to accept, because such a chain may still end in a rule that rejects. */
static void pass_iptables(struct survey *survey, const char *program, enum hook hook, bool drops)
{
	struct error err = { 0 };
	if (survey->may_open && iptables_accept(program, hook, "-i", &err) == 0 &&
	    (hook == INPUT || iptables_accept(program, hook, "-o", &err) == 0))
		return;
	if (drops && !opens_later(survey) && !names_links("ip filter", hooks[hook].chain))
		error_format(
			&survey->problems[hook], EPERM,
			"%s: the host's iptables chain %s drops their packets%s%.200s; have it "
			"accept the interfaces " IPTABLES_LINKS " at every boot, as `%s` does",
			hooks[hook].loss, hooks[hook].chain, err.code ? ", and " : "", err.message,
			hooks[hook].ufw);
}

static void pass_firewalld(struct survey *survey, const char *table, const char *chain)
{
	struct error err = { 0 };
	const char *argv[] = { "firewall-cmd", "--zone=trusted",
			       ("--add-interface=" IPTABLES_LINKS), NULL };

	if (opens_later(survey) || names_links(table, chain) ||
	    (survey->may_open && tool_run(NULL, &(struct tool){ argv }, &err) == 0))
		return;
	error_format(&survey->problems[FORWARD], EPERM,
		     "%s: firewalld drops their packets%s%.200s; run `firewall-cmd "
		     "--permanent " TRUST_IN_FIREWALLD " && firewall-cmd --reload`",
		     hooks[FORWARD].loss, err.code ? ", and firewall-cmd says: " : "", err.message);
}

static void pass_chain(struct survey *survey, const char *table, const char *chain, enum hook hook,
		       bool drops)
{
	if (strcmp(table, "ip filter") == 0 && strcmp(chain, hooks[hook].chain) == 0)
		pass_iptables(survey, "iptables-nft", hook, drops);
	else if (strcmp(table, "inet firewalld") == 0 && strcmp(chain, "filter_FORWARD") == 0)
		pass_firewalld(survey, table, chain);
	else if (drops && (starts_with(table, "ip ") || starts_with(table, "inet ")) &&
		 !names_links(table, chain))
		error_format(&survey->problems[hook], EPERM,
			     "%s: the chain %s of the firewall table %s drops their packets; add "
			     "`iifname " NFT_LINKS
			     " accept`%s to it in the file that loads it, such "
			     "as /etc/nftables.conf",
			     hooks[hook].loss, chain, table,
			     hook == FORWARD ? " and `oifname " NFT_LINKS " accept`" : "");
}

/* Returns what is between `keyword` and " {", if that is what the line has. */
static const char *named(char *line, const char *keyword)
{
	char *end = strstr(line, " {");
	line += strspn(line, "\t");
	if (!end || !starts_with(line, keyword))
		return NULL;
	*end = '\0';
	return line + strlen(keyword);
}

static bool has_legacy_iptables(void)
{
	char tables[128];
	auto_fd int fd = open("/proc/net/ip_tables_names", O_RDONLY | O_CLOEXEC);
	return pread_text(fd, tables, sizeof(tables)) && strstr(tables, "filter\n");
}

static void look(struct survey *survey)
{
	auto_free char *listing = NULL;
	const char *table = "", *chain = "", *name;

	nft_run_in(NETNS_HOST, "list chains", &listing, &survey->problems[FORWARD]);
	for (char *line, *rest = listing; (line = strsep(&rest, "\n"));) {
		if ((name = named(line, "table ")))
			table = name;
		else if ((name = named(line, "chain ")))
			chain = name;
		for (enum hook hook = FORWARD; !name && hook < HOOKS; hook++)
			if (strstr(line, hooks[hook].type))
				pass_chain(survey, table, chain, hook, strstr(line, "policy drop"));
	}
	for (enum hook hook = FORWARD; survey->may_open && hook < HOOKS; hook++)
		if (has_legacy_iptables())
			pass_iptables(survey, "iptables-legacy", hook, true);
}

/* Under `working`. */
static void update(void)
{
	struct survey survey = { !admission.is_manual };

	look(&survey);
	hold(&admission.lock);
	admission.last = survey;
}

/* Some hosts' rules change all the time, hence the pause. */
static int on_change(bool is_retry)
{
	(void)is_retry;
	pthread_mutex_lock(&admission.working);
	update();
	pthread_mutex_unlock(&admission.working);
	sleep(1);
	return 0;
}

void admission_need(void)
{
	static bool is_watched;
	struct error ignored; /* A reload then goes unnoticed. */

	if (__atomic_load_n(&admission.is_followed, __ATOMIC_ACQUIRE))
		return;
	hold(&admission.working);
	is_watched = is_watched || nft_watch_start(NULL, UINT32_MAX, on_change, &ignored) == 0;
	if (!admission.is_followed)
		update();
	if (cancel_check(&ignored) == 0)
		__atomic_store_n(&admission.is_followed, true, __ATOMIC_RELEASE);
}

static int verdict(const struct survey *survey, bool with_input, struct error *err)
{
	*err = survey->problems[with_input && !survey->problems[FORWARD].code ? INPUT : FORWARD];
	return err->code ? error_result(err) : 0;
}

int admission_check(bool with_input, struct error *err)
{
	hold(&admission.lock);
	return verdict(&admission.last, with_input, err);
}

int admission_diagnose(struct error *err)
{
	struct survey survey = { 0 };

	look(&survey);
	return verdict(&survey, true, err);
}
