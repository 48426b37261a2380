/* The words after a mount's second colon. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* The default; SELinux's labels, which the guest cannot see; and hints for Docker on macOS. */
static inline bool mount_mode_has_no_effect(const char *mode)
{
	return !strcmp(mode, "rw") || !strcasecmp(mode, "z") || !strcmp(mode, "cached") ||
	       !strcmp(mode, "delegated") || !strcmp(mode, "consistent") ||
	       !strcmp(mode, "rprivate");
}
