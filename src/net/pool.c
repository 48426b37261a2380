#include "net/pool.h"

#include <pthread.h>
#include <search.h>
#include <sys/random.h>

#include "base/give_way.h"
#include "base/thread.h"
#include "base/util.h"
#include "net/admission.h"
#include "net/conntrack.h"
#include "net/firewall.h"
#include "net/netns.h"
#include "net/pasta.h"

/* So that one VM after another finds them ready. */
#define LINGER_NS (2 * NS_PER_S)

static struct {
	struct range subnet;
	struct link_site site;
	uint32_t wanted_spares;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	void *links; /* A tsearch(3) tree by address. A link enters it before joining the host. */
	LIST_HEAD(, link) spare_links;
	uint32_t next;
	uint32_t users;
	bool is_unused; /* There are no users. */
	uint32_t spares;
	bool has_keeper;
	bool keeper_is_making;
	bool keeper_is_leaving; /* It is removing the host's table. */
	bool refill_failed;
	uint64_t changed_at;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

int pool_init(const char *subnet, uint32_t group, uint32_t spares, struct error *err)
{
	if (!range_parse(subnet, &pool.subnet) || pool.subnet.prefix < 8 || pool.subnet.prefix > 30)
		return error_set(
			err, EINVAL,
			"\"%.100s\" cannot be the VMs' subnet: give an IPv4 range from /8 to "
			"/30, such as " DEFAULT_SUBNET,
			subnet);
	pool.site = (struct link_site){ group, pool.subnet.first + 1 };
	pool.wanted_spares = spares;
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

/* A link begins with its address, so a key may be either. */
static int compare_addresses(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	return (a > b) - (a < b);
}

/* Under the lock. */
static struct link *find(uint32_t address)
{
	struct link **found = (struct link **)tfind(&address, &pool.links, compare_addresses);
	return found ? *found : NULL;
}

/* Under the lock. */
static int enter(struct link *link, uint32_t address, struct error *err)
{
	if (find(address))
		return error_set(err, EEXIST, "another VM has its address");
	link->address = address;
	if (!tsearch(link, &pool.links, compare_addresses))
		return error_set(err, ENOMEM, "out of memory");
	return 0;
}

static int claim(struct link *link, uint32_t address, struct error *err)
{
	hold(&pool.lock);
	return enter(link, address, err);
}

static void unclaim(struct link *link)
{
	hold(&pool.lock);
	tdelete(link, &pool.links, compare_addresses);
}

/* The kernel takes a moment to remove a closed link. With `insist`, this removes it at once. */
static int join_at(struct link *link, uint32_t address, bool insist, struct error *err)
{
	if (claim(link, address, err) < 0)
		return error_result(err);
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
		if (result != -EEXIST) {
			/* The next search starts past the addresses that were taken. */
			__atomic_fetch_add(&pool.next, i, __ATOMIC_RELAXED);
			return result;
		}
	}
	return error_set(err, EADDRNOTAVAIL,
			 "all %u addresses of the subnet %s are taken; remove some VMs, or restart "
			 "the daemon with a larger VMFORK_SUBNET",
			 count, range_text(pool.subnet).text);
}

/* Under the lock, which it drops meanwhile. */
static void add_spare(void)
{
	struct error ignored; /* A VM that finds no spare meets the same failure. */

	give_way(&pool.changed, &pool.lock, &pool.is_unused);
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
		LIST_INSERT_HEAD(&pool.spare_links, link, spare_entry);
		pool.spares++;
	}
	pthread_cond_broadcast(&pool.changed);
}

/* Under the lock: the one at `wanted`, or for 0 any. */
static struct link *take_spare(uint32_t wanted)
{
	struct link *link = wanted ? find(wanted) : LIST_FIRST(&pool.spare_links);
	if (!link || !link->is_spare)
		return NULL;
	link->is_spare = false;
	LIST_REMOVE(link, spare_entry);
	pool.spares--;
	return link;
}

/* Under the lock, which it drops meanwhile. There must be a spare. */
static void drop_spare(void)
{
	struct link *link = take_spare(0);
	pthread_mutex_unlock(&pool.lock);
	unclaim(link);
	link_close(&link);
	pthread_mutex_lock(&pool.lock);
}

/* Under the lock, which it drops meanwhile. A new user waits, and then installs the table again. */
static void remove_firewall(void)
{
	pool.keeper_is_leaving = true;
	pthread_mutex_unlock(&pool.lock);
	firewall_remove();
	pthread_mutex_lock(&pool.lock);
	pool.keeper_is_leaving = false;
	pthread_cond_broadcast(&pool.changed);
}

static bool is_needed(void)
{
	return pool.users || now_ns() < pool.changed_at + LINGER_NS;
}

static void *keep(void *unused)
{
	(void)unused;
	pthread_mutex_lock(&pool.lock);
	while (pool.spares || is_needed()) {
		if (!pool.users && pool.spares && !is_needed())
			drop_spare();
		else if (!pool.users)
			thread_wait_until(&pool.changed, &pool.lock, pool.changed_at + LINGER_NS);
		else if (pool.spares < pool.wanted_spares && !pool.refill_failed)
			add_spare();
		else
			pthread_cond_wait(&pool.changed, &pool.lock);
	}
	remove_firewall();
	pool.has_keeper = false;
	pthread_mutex_unlock(&pool.lock);
	return NULL;
}

static void count_users(int change)
{
	struct error ignored; /* There are then no spares. */

	pthread_mutex_lock(&pool.lock);
	while (pool.keeper_is_leaving)
		pthread_cond_wait(&pool.changed, &pool.lock);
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
	if (spare && wanted)
		link_inherit_flows(spare);
	if (spare)
		return spare;

	auto_link struct link *link = link_create(err);
	if (!link || firewall_install(err) < 0)
		return NULL;

	int result = wanted ? join_at(link, wanted, true, err) : -EEXIST;
	if (result == 0)
		link_inherit_flows(link);
	if (result == -EEXIST)
		result = join_anywhere(link, false, err);
	if (result == -EADDRNOTAVAIL)
		result = join_anywhere(link, true, err);
	if (result == -EADDRNOTAVAIL)
		return take_ready(0, true);
	return result < 0 ? NULL : take_ptr(link);
}

void pool_open_way_out(void)
{
	if (netns_is_rootless())
		pasta_need(pool.site.host_address);
	else
		admission_need();
}

struct link *pool_take(uint32_t wanted, struct error *err)
{
	count_users(1);
	struct link *link = obtain(wanted, err);
	if (link)
		pool_open_way_out();
	else
		count_users(-1);
	return link;
}

/* In a new hub, a spare may have come to the address first. */
static int claim_back(struct link *link, uint32_t address, struct error *err)
{
	auto_link struct link *spare = NULL;

	hold(&pool.lock);
	while (pool.keeper_is_making)
		pthread_cond_wait(&pool.changed, &pool.lock);
	if (address && (spare = take_spare(address)))
		tdelete(spare, &pool.links, compare_addresses);
	return enter(link, address, err);
}

struct link *pool_adopt(int tap, uint32_t address, struct error *err)
{
	count_users(1);
	pool_open_way_out();
	auto_link struct link *link = link_adopt(tap, err);
	if (link && firewall_install(err) == 0 && claim_back(link, address, err) == 0) {
		if (link_rejoin(link, pool.site, err) == 0)
			return take_ptr(link);
		unclaim(link);
	}
	count_users(-1);
	return NULL;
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

/* Keeps the lock, so that no other thread takes a link before the process ends. */
void pool_shut_down(void)
{
	pthread_mutex_lock(&pool.lock);
	if (pool.users)
		return;
	for (struct link *link; (link = take_spare(0));) {
		tdelete(link, &pool.links, compare_addresses);
		link_close(&link);
	}
	firewall_remove();
}
