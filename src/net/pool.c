#include "net/pool.h"

#include <pthread.h>
#include <sys/random.h>

#include "base/demand.h"
#include "base/thread.h"
#include "net/conntrack.h"
#include "net/firewall.h"

#define SPARES 4
/* So that one VM after another finds them ready. */
#define LINGER_NS (2 * NS_PER_S)

static struct {
	struct range subnet;
	struct link_site site;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	LIST_HEAD(, link)
	links; /* A link is here, with its address, from before it joins the host. */
	uint32_t next;
	uint32_t users;
	bool is_unused; /* There are no users. */
	uint32_t spares;
	uint32_t expected;
	uint64_t expected_until;
	bool has_keeper;
	bool keeper_is_making;
	bool refill_failed;
	uint64_t changed_at;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

int pool_init(const char *subnet, uint32_t group, struct error *err)
{
	if (!range_parse(subnet, &pool.subnet) || pool.subnet.prefix < 8 || pool.subnet.prefix > 30)
		return error_set(
			err, EINVAL,
			"\"%.100s\" cannot be the VMs' subnet: give an IPv4 range from /8 to "
			"/30, such as " DEFAULT_SUBNET,
			subnet);
	pool.site = (struct link_site){ group, pool.subnet.first + 1 };
	/* Stores that share a subnet then seldom meet, and an address is not soon used again. */
	return getrandom(&pool.next, sizeof(pool.next), 0) < 0 ? error_errno(err, "getrandom") : 0;
}

struct range pool_subnet(void)
{
	return pool.subnet;
}

/* All but the first, the host's and the last. */
static uint32_t address_count(void)
{
	return range_last(pool.subnet) - pool.site.host_address - 1;
}

/* Under the lock. */
static struct link *find(uint32_t address)
{
	struct link *link;
	LIST_FOREACH (link, &pool.links, entry)
		if (link->address == address)
			return link;
	return NULL;
}

static bool claim(struct link *link, uint32_t address)
{
	pthread_mutex_lock(&pool.lock);
	bool is_free = !find(address);
	if (is_free) {
		link->address = address;
		LIST_INSERT_HEAD(&pool.links, link, entry);
	}
	pthread_mutex_unlock(&pool.lock);
	return is_free;
}

static void unclaim(struct link *link)
{
	pthread_mutex_lock(&pool.lock);
	LIST_REMOVE(link, entry);
	pthread_mutex_unlock(&pool.lock);
}

/* The kernel takes a moment to remove a link that was closed. With `insist`, this waits for that.
 */
static int join_at(struct link *link, uint32_t address, bool insist, struct error *err)
{
	if (!claim(link, address))
		return error_set(err, EEXIST, "the address is taken");
	if (insist)
		link_remove_remains(pool.site, address);
	if (link_join(link, pool.site, err) == 0)
		return 0;
	unclaim(link);
	return error_result(err);
}

static int join_anywhere(struct link *link, bool insist, struct error *err)
{
	uint32_t count = address_count();
	uint32_t start = __atomic_fetch_add(&pool.next, 1, __ATOMIC_RELAXED) % count;

	for (uint32_t i = 0; i < count; i++) {
		int result = join_at(link, pool.site.host_address + 1 + (start + i) % count, insist,
				     err);
		if (result != -EEXIST)
			return result;
	}
	return error_set(err, EADDRNOTAVAIL,
			 "all %u addresses of the subnet %s are taken; remove some VMs, or restart "
			 "the daemon with a larger VMFORK_SUBNET",
			 count, range_text(pool.subnet).text);
}

/* Under the lock, which it drops meanwhile. */
static void add_spare(void)
{
	struct error
		ignored; /* The VM that finds no spare meets the same failure, and reports it. */

	demand_give_way(&pool.changed, &pool.lock, &pool.is_unused);
	if (pool.is_unused)
		return;

	pool.keeper_is_making = true;
	pthread_mutex_unlock(&pool.lock);
	struct link *link = link_create(&ignored);
	if (link && join_anywhere(link, false, &ignored) < 0)
		link_close(&link);
	pthread_mutex_lock(&pool.lock);

	pool.keeper_is_making = false;
	pool.refill_failed = !link;
	if (link) {
		link->is_spare = true;
		pool.spares++;
	}
	pthread_cond_broadcast(&pool.changed);
}

/* Under the lock: the one at `wanted`, or for 0 any. */
static struct link *take_spare(uint32_t wanted)
{
	struct link *link = NULL;
	if (pool.spares == 0)
		return NULL;

	LIST_FOREACH (link, &pool.links, entry) {
		if (link->is_spare && (!wanted || link->address == wanted)) {
			link->is_spare = false;
			pool.spares--;
			break;
		}
	}
	return link;
}

/* Under the lock. Returns whether there was one. */
static bool drop_spare(void)
{
	struct link *link = take_spare(0);
	if (!link)
		return false;
	LIST_REMOVE(link, entry);
	link_close(&link);
	return true;
}

/* Under the lock, which it keeps, so that nobody joins a link to a host that has no firewall. */
static void empty(void)
{
	while (drop_spare())
		continue;
	firewall_remove();
}

static void *keep(void *unused)
{
	(void)unused;
	pthread_mutex_lock(&pool.lock);
	while (pool.users || now_ns() < pool.changed_at + LINGER_NS) {
		uint32_t wanted = MAX(SPARES, now_ns() < pool.expected_until ? pool.expected : 0);

		if (!pool.users)
			thread_wait_until(&pool.changed, &pool.lock, pool.changed_at + LINGER_NS);
		else if (pool.spares < wanted && !pool.refill_failed)
			add_spare();
		else if (pool.spares <= SPARES)
			pthread_cond_wait(&pool.changed, &pool.lock);
		else if (pool.spares <= wanted)
			thread_wait_until(&pool.changed, &pool.lock, pool.expected_until);
		else
			drop_spare();
	}
	empty();
	pool.has_keeper = false;
	pthread_mutex_unlock(&pool.lock);
	return NULL;
}

static void count_users(int change)
{
	struct error ignored; /* There are then no spares. */

	pthread_mutex_lock(&pool.lock);
	pool.users += (uint32_t)change;
	pool.is_unused = !pool.users;
	pool.refill_failed = false;
	pool.changed_at = now_ns();
	if (!pool.has_keeper)
		pool.has_keeper = thread_start(keep, NULL, &ignored) == 0;
	pthread_mutex_unlock(&pool.lock);
	pthread_cond_broadcast(&pool.changed);
}

static struct link *take_ready(uint32_t wanted, bool await_keeper)
{
	pthread_mutex_lock(&pool.lock);
	while (await_keeper && pool.keeper_is_making)
		pthread_cond_wait(&pool.changed, &pool.lock);
	struct link *link = take_spare(wanted);
	pthread_mutex_unlock(&pool.lock);
	return link;
}

static struct link *obtain(uint32_t wanted, struct error *err)
{
	if (wanted <= pool.site.host_address || wanted >= range_last(pool.subnet))
		wanted = 0;
	struct link *spare = take_ready(wanted, false);
	if (spare)
		return spare;

	auto_link struct link *link = link_create(err);
	if (!link || firewall_install(err) < 0)
		return NULL;

	int result = wanted ? join_at(link, wanted, true, err) : -EEXIST;
	if (result == -EEXIST)
		result = join_anywhere(link, false, err);
	if (result == -EADDRNOTAVAIL)
		result = join_anywhere(link, true, err);
	if (result == -EADDRNOTAVAIL)
		return take_ready(0, true);
	return result < 0 ? NULL : take_ptr(link);
}

struct link *pool_take(uint32_t wanted, struct error *err)
{
	count_users(1);
	struct link *link = obtain(wanted, err);
	if (!link)
		count_users(-1);
	return link;
}

void pool_expect(uint32_t count, uint64_t until)
{
	pthread_mutex_lock(&pool.lock);
	pool.expected = count;
	pool.expected_until = until;
	pthread_mutex_unlock(&pool.lock);
	pthread_cond_broadcast(&pool.changed);
}

struct link *pool_adopt(int tap, uint32_t address, struct error *err)
{
	auto_link struct link *link = link_adopt(tap, err);
	if (!link || firewall_install(err) < 0)
		return NULL;
	if (!claim(link, address)) {
		error_format(err, EEXIST, "another VM has its address");
		return NULL;
	}
	count_users(1);
	return take_ptr(link);
}

void pool_await_adoption(bool awaits)
{
	struct error ignored; /* The adoption meets the same failure, and reports it. */

	count_users(awaits ? 1 : -1);
	if (awaits)
		firewall_install(&ignored);
}

void pool_give_up(struct link **link)
{
	if (!*link)
		return;
	conntrack_forget_address((*link)->address);
	unclaim(*link);
	link_close(link);
	count_users(-1);
}

void pool_shut_down(void)
{
	pthread_mutex_lock(&pool.lock);
	if (pool.users == 0)
		empty();
}
