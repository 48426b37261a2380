/* Fills a new shared volume with what the image has at its place. */
#pragma once

/* Copies the directory `original` into `target`, unless that has entries. Sets errno on failure. */
int seed_if_empty(int original, const char *target);
