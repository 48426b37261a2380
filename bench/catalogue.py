"""Every scenario, by name."""

from functools import partial

import boot
import calls
import crowd
import fleet
import floor
import footprint
import hibernation
import image_size
import rewrite
import rounds
import sandboxes
import size
import throughput
from scenarios import SCENARIOS

PROBE_MODULES = hibernation, size, rewrite, floor, calls, crowd, fleet
LINUX_MODULES = boot, throughput, footprint, image_size
MODULES = PROBE_MODULES + LINUX_MODULES

TITLES = (
    {name: scenario.title for name, scenario in SCENARIOS.items()}
    | {module.NAME: module.TITLE for module in MODULES}
    | sandboxes.TITLES
)
MEASURES = (
    {name: partial(rounds.measure, name) for name in SCENARIOS}
    | {module.NAME: module.measure for module in MODULES}
    | {name: partial(sandboxes.measure, name) for name in sandboxes.TITLES}
)
NEED_LINUX = {*(module.NAME for module in LINUX_MODULES), *sandboxes.TITLES}
# Other names that --only takes.
ALIASES = {"tcp": throughput.NAME}
