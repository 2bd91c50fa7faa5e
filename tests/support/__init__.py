"""What tests share: real servers, real BullMQ traffic and the real `hoofprint` command."""

from tests.support.bullmq import VERSIONS, BullMQ
from tests.support.console import Console
from tests.support.hoofprint import COMMAND, Hoofprint
from tests.support.processes import ROOT, Process, free_port, program
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

__all__ = [
    "COMMAND",
    "ROOT",
    "VERSIONS",
    "BullMQ",
    "Console",
    "Hoofprint",
    "Process",
    "RedisServer",
    "free_port",
    "program",
    "wait_for",
]
