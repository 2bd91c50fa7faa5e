"""The least ACL, read from docs/redis.md so that the tests prove that page."""

import re

from tests.support.processes import ROOT

PAGE = (ROOT / "docs/redis.md").read_text()
USER = "hoofprint"
PASSWORD = "hay-and-oats-71"


def documented_rules():
    return re.search(rf"^ACL SETUSER {USER} (.+)$", PAGE, re.MULTILINE)[1].split()


def documented_extras(case):
    """What the page adds for the row that starts with these words."""
    return re.search(rf"^\| {case}.*`(.+)`", PAGE, re.MULTILINE)[1].replace("\\", "").split()


def least_privilege(server, *more, prefixes=("bull",)):
    """Create the documented user on a server, and return the settings that log in as it."""
    rules = []
    for rule in documented_rules():
        patterns = [f"~{prefix}:*" for prefix in prefixes]
        rules += patterns if rule == "~bull:*" else [rule.replace("PASSWORD", PASSWORD)]
    server.client.execute_command("ACL", "SETUSER", USER, *rules, *more)
    return {"REDIS_ADDR": server.address, "REDIS_USERNAME": USER, "REDIS_PASSWORD": PASSWORD}


def denials(server):
    return [(entry["reason"], entry["object"]) for entry in server.client.acl_log()]
