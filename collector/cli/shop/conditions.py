"""What is wrong at the shop right now. The story changes it, and jobs and handlers look at it."""

import os
from dataclasses import dataclass

from collector.incidents.limits import SPEED_VARIABLE

# Tests run the story this many times faster, in step with the rules that report it.
SPEED = float(os.environ.get(SPEED_VARIABLE, 1))
GOOD_VERSION, BAD_VERSION = "4.1.9", "4.2.0"
SLOW_PROVIDER = "parcelhop"


@dataclass
class Conditions:
    is_mail_server_down: bool = False
    is_bad_deploy_live: bool = False  # Half of the storefront's servers then run BAD_VERSION.
    is_provider_slow: bool = False
    is_memory_short: bool = False


conditions = Conditions()
