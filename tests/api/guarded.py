"""A console that asks for credentials, and logging in to it as a browser does."""

import re

from tests.support import Console, Hoofprint

PASSWORD, TOKEN, REDIS_PASSWORD = "pässword-4711", "token-4712", "redis-4713"
BEARER = {"authorization": f"Bearer {TOKEN}"}
BROWSER = {"accept": "text/html"}
SIGN_ON = {"AUTH_USER_HEADER": "X-User", "CONSOLE_PASSWORD": ""}
PROBES = ("/health", "/healthz", "/ready", "/readyz", "/metrics")


def locked_server(history, directory, has_log=False, **settings):
    secrets = {"CONSOLE_PASSWORD": PASSWORD, "API_TOKEN": TOKEN, "REDIS_PASSWORD": REDIS_PASSWORD}
    settings = {"STORE_DB_PATH": history.path, "TRUSTED_PROXIES": "127.0.0.1"} | secrets | settings
    return Hoofprint(directory, "serve", **settings) if has_log else Console(directory, **settings)


def log_in(browser, password=PASSWORD, page="/-/login"):
    form = browser.get(page, headers=BROWSER, follow_redirects=True)
    return submit(browser, form, password=password)


def submit(browser, page, action=None, **fields):
    """Send a page's form as a browser does."""
    token = re.search('name="csrftoken" value="([^"]*)"', page.text)[1]
    headers = {"origin": str(browser.base_url)}
    return browser.post(action or page.url, data={"csrftoken": token} | fields, headers=headers)


def access_lines(server):
    return re.findall("Access: (.*)", server.log)
