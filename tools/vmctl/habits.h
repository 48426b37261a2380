/* What to do instead of the commands and options of Docker's that vmctl lacks. */
#pragma once

/* `command` is such as "vmctl run", and `option` such as "--mount" or "-a". NULL for no advice. */
const char *advice_for_option(const char *command, const char *option);
/* `name` is one word, or two. */
const char *advice_for_command(const char *name);
