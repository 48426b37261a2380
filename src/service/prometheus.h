/* Writes metrics in Prometheus's text format. A write error shows when the stream is closed. */
#pragma once

#include <stdio.h>

/* Starts a metric, whose `type` is "counter", "gauge" or "histogram". */
void prometheus_heading(FILE *out, const char *name, const char *type, const char *help);

/* `suffix` follows the name, as "_sum" does. `labels` is `a="b",c="d"`. Either may be empty. */
void prometheus_sample(FILE *out, const char *name, const char *suffix, const char *labels,
		       double value);
