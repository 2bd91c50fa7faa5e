"""What is wrong at the shop right now. The story changes it, and jobs and handlers look at it."""

import os
from typing import Literal

from collector.incidents.limits import SPEED_VARIABLE

# Tests run the story this many times faster, in step with the rules that report it.
SPEED = float(os.environ.get(SPEED_VARIABLE, 1))
GOOD_VERSION, BAD_VERSION = "4.1.9", "4.2.0"
SLOW_PROVIDER = "parcelhop"

# During a bad deploy, half of the storefront's servers run BAD_VERSION.
Trouble = Literal["mail server down", "bad deploy", "slow provider", "short of memory"]
troubles: set[Trouble] = set()
