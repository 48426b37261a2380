"""Every scenario, by name."""

from functools import partial

import boot
import branch
import calls
import chain
import crowd
import fleet
import floor
import folders
import footprint
import hibernation
import image_size
import owning
import pods
import redis_fork
import rewrite
import rounds
import sandboxes
import size
import throughput
import unsynced
from scenarios import SCENARIOS

PROBE_MODULES = chain, unsynced, owning, hibernation, size, rewrite, floor, calls, crowd, fleet
LINUX_MODULES = redis_fork, boot, throughput, folders, footprint, image_size, pods
MODULES = PROBE_MODULES + LINUX_MODULES

TITLES = (
    {name: scenario.title for name, scenario in branch.SCENARIOS.items()}
    | {name: scenario.title for name, scenario in SCENARIOS.items()}
    | {module.NAME: module.TITLE for module in MODULES}
    | sandboxes.TITLES
)
MEASURES = (
    {name: partial(branch.measure, name) for name in branch.SCENARIOS}
    | {name: partial(rounds.measure, name) for name in SCENARIOS}
    | {module.NAME: module.measure for module in MODULES}
    | {name: partial(sandboxes.measure, name) for name in sandboxes.TITLES}
)
NEED_LINUX = {*(module.NAME for module in LINUX_MODULES), *sandboxes.TITLES}
# Other names that --only takes.
ALIASES = {"tcp": throughput.NAME}
