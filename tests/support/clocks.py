"""Producers and workers whose clock is wrong."""

import os
from unittest import mock
from urllib.parse import quote

from tests.support.bullmq import BullMQ


def with_wrong_clock(server, offset_ms):
    script = quote(f"const now = Date.now; Date.now = () => now() + {offset_ms};")
    with mock.patch.dict(os.environ, NODE_OPTIONS=f"--import=data:text/javascript,{script}"):
        return BullMQ(server)
