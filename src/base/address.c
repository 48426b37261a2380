#include "base/address.h"

#include <arpa/inet.h>

#include "base/util.h"

#define LOOPBACK_RANGE ((struct range){ INADDR_LOOPBACK & IN_CLASSA_NET, 8 })

/* Longer than any valid form, so that a text which is cut short here is refused. */
struct words {
	char text[64];
};

static struct words copy(const char *text)
{
	struct words words;
	(void)snprintf(words.text, sizeof(words.text), "%s", text);
	return words;
}

/* Ends `text` at its last `separator`, and returns what followed, or NULL if it has none. */
static char *cut(char *text, char separator)
{
	char *found = strrchr(text, separator);
	if (found)
		*found++ = '\0';
	return found;
}

static bool parse_decimal(const char *text, unsigned most, unsigned *value)
{
	size_t length = strlen(text);
	if (length == 0 || length > 5 || strspn(text, "0123456789") != length)
		return false;
	*value = (unsigned)strtoul(text, NULL, 10);
	return *value <= most;
}

static bool parse_port_number(const char *text, uint16_t *port)
{
	unsigned value = 0;
	bool valid = parse_decimal(text, UINT16_MAX, &value);
	*port = (uint16_t)value;
	return valid;
}

/* PORT[/PROTOCOL]. Leaves *protocol alone if it names none. */
static bool parse_service(char *text, uint16_t *port, uint8_t *protocol)
{
	const char *name = cut(text, '/');
	if (name && strcasecmp(name, "tcp") != 0 && strcasecmp(name, "udp") != 0)
		return false;
	if (name)
		*protocol = strcasecmp(name, "tcp") == 0 ? IPPROTO_TCP : IPPROTO_UDP;
	return parse_port_number(text, port) && *port != 0;
}

const char *protocol_name(uint8_t protocol)
{
	return protocol == IPPROTO_UDP ? "udp" : "tcp";
}

bool address_parse(const char *text, uint32_t *address)
{
	struct in_addr parsed = { 0 };
	bool valid = inet_pton(AF_INET, text, &parsed) == 1;
	*address = ntohl(parsed.s_addr);
	return valid;
}

struct address_text address_text(uint32_t address)
{
	struct address_text out;
	inet_ntop(AF_INET, &(struct in_addr){ htonl(address) }, out.text, sizeof(out.text));
	return out;
}

bool range_parse(const char *text, struct range *range)
{
	struct words words = copy(text);
	const char *digits = cut(words.text, '/');
	unsigned prefix = 32;

	if ((digits && !parse_decimal(digits, 32, &prefix)) ||
	    !address_parse(words.text, &range->first))
		return false;
	range->prefix = (uint8_t)prefix;
	range->first &= ~range_last((struct range){ 0, range->prefix });
	return true;
}

struct address_text range_text(struct range range)
{
	struct address_text out;
	(void)snprintf(out.text, sizeof(out.text), "%.15s/%u", address_text(range.first).text,
		       range.prefix);
	return out;
}

int destination_parse(const char *text, struct destination *destination, struct error *err)
{
	struct words words = copy(text);
	char *service = cut(words.text, ':');

	*destination = (struct destination){ 0 };
	if ((service && !parse_service(service, &destination->port, &destination->protocol)) ||
	    !range_parse(words.text, &destination->range))
		return error_set(
			err, EINVAL,
			"cannot allow \"%.100s\": give an IPv4 address or range, and perhaps "
			"a port, as in 172.16.0.0/12 or 192.168.1.5:5432",
			text);
	if (range_has(LOOPBACK_RANGE, destination->range.first))
		return error_set(
			err, EINVAL,
			"cannot allow %s: a guest cannot reach the host's loopback; have the "
			"server listen on another of the host's addresses, and allow that",
			text);
	return 0;
}

struct address_text destination_text(struct destination destination)
{
	struct address_text out = range_text(destination.range);
	size_t length = strlen(out.text);

	if (destination.port)
		(void)snprintf(out.text + length, sizeof(out.text) - length, ":%u%s%s",
			       destination.port, destination.protocol ? "/" : "",
			       destination.protocol ? protocol_name(destination.protocol) : "");
	return out;
}

static bool parse_port(char *text, struct port *port)
{
	char *guest = cut(text, ':');
	if (!parse_service(guest ? guest : text, &port->guest, &port->protocol))
		return false;
	if (!guest)
		return true;

	const char *host = cut(text, ':');
	if (!host)
		return parse_port_number(text, &port->host);
	return (!host[0] || parse_port_number(host, &port->host)) &&
	       (strcmp(text, "localhost") == 0 || address_parse(text, &port->address));
}

int port_parse(const char *text, struct port *port, struct error *err)
{
	struct words words = copy(text);

	*port = (struct port){ .address = INADDR_LOOPBACK, .protocol = IPPROTO_TCP };
	if (parse_port(words.text, port))
		return 0;
	return error_set(
		err, EINVAL,
		"cannot publish \"%.100s\": write [IP:]HOST:GUEST[/udp], as in 8080:80, with "
		"an IPv4 address and single ports up to 65535",
		text);
}

struct address_text port_text(struct port port)
{
	struct address_text out;
	(void)snprintf(out.text, sizeof(out.text), "%.15s:%u:%u/%s",
		       address_text(port.address).text, port.host, port.guest,
		       protocol_name(port.protocol));
	return out;
}
