/* The signals that the agent receives. All are blocked, and read from the loop. */
#pragma once

/* To be called again after a fork: epoll would go on reporting the parent's signals. */
void signals_watch(void);
