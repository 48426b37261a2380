#include "base/address.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "base/util.h"

#define LOOPBACK_RANGE ((struct range){ INADDR_LOOPBACK & IN_CLASSA_NET, 8 })
#define MAX_NAME_LENGTH 253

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

/* A last label that begins with a digit is part of a mistyped address. */
static bool is_name(const char *text, size_t length)
{
	const char *end = text + length, *label = text + (starts_with(text, "*.") ? 2 : 0);

	for (const char *next = label; next < end; next++) {
		if (*next == '.' && next > label)
			label = next + 1;
		else if (!isalnum((unsigned char)*next) && *next != '-' && *next != '_')
			return false;
	}
	return length <= MAX_NAME_LENGTH && label < end && isalpha((unsigned char)*label);
}

bool destination_has_name(const struct destination *destination, const char *name)
{
	bool is_wild = destination->name[0] == '*';
	size_t length = strlen(name), wanted = destination->name_length - is_wild;

	/* A resolver's text has escapes for what a label must not hold, such as a dot. */
	return (is_wild ? length > wanted : length == wanted) && !strchr(name, '\\') &&
	       strncasecmp(name + length - wanted, destination->name + is_wild, wanted) == 0;
}

int destination_parse(const char *text, struct destination *destination, struct error *err)
{
	bool is_public = starts_with(text, PUBLIC_PREFIX);
	const char *host = text + (is_public ? strlen(PUBLIC_PREFIX) : 0);
	size_t length = strcspn(host, ":");
	struct words range = copy(host), service = copy(host + length + !!host[length]);

	*destination = (struct destination){ .is_public = is_public };
	range.text[MIN(length, sizeof(range.text) - 1)] = '\0';
	destination->name_length = length - (length > 0 && host[length - 1] == '.');
	destination->name = is_name(host, destination->name_length) ? host : NULL;
	if ((host[length] &&
	     !parse_service(service.text, &destination->port, &destination->protocol)) ||
	    (!destination->name && !range_parse(range.text, &destination->range)))
		return error_set(
			err, EINVAL,
			"cannot allow \"%.100s\": give an IPv4 address, a range or a name, and "
			"perhaps "
			"a port, as in 172.16.0.0/12, 192.168.1.5:5432 or *.example.com:443",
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
	struct address_text out;
	size_t length = (size_t)snprintf(out.text, sizeof(out.text), "%s%.18s",
					 destination.is_public ? PUBLIC_PREFIX : "",
					 range_text(destination.range).text);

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
