/* Leaves the process with one user's rights to files, one directory as its root, and few calls. */
#pragma once

#include "base/peer.h"

int confine(const struct peer *user, int root, struct error *err);
