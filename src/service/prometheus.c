#include "service/prometheus.h"

void prometheus_heading(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void prometheus_sample(FILE *out, const char *name, const char *suffix, const char *labels,
		       double value)
{
	fprintf(out, "%s%s%s%s%s %.15g\n", name, suffix, *labels ? "{" : "", labels,
		*labels ? "}" : "", value);
}
