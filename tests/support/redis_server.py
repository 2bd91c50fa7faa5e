"""A real Redis or Valkey server."""

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.processes import Process, free_port, program


class RedisServer(Process):
    """A server on a free loopback port, which it keeps over restarts.

    `binary` is redis-server, redis-6.2, redis-7, redis-8 or valkey. `config` is further
    arguments, such as "--appendonly", "yes"; without those, a restart forgets everything
    since the last SAVE. `client_options` go to `.client`, which decodes replies unless told not to.
    """

    def __init__(
        self, directory, *config, binary="redis-server", port=None, password=None, **client_options
    ):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{f':{password}@' if password else ''}{self.address}"
        # Sentinel insists on a file that it can rewrite.
        self.config_file = directory / f"redis-{self.port}.conf"
        command = [program(binary), self.config_file, "--port", self.port, "--bind", "127.0.0.1"]
        login = ["--requirepass", password] if password else []
        super().__init__([*command, *login, *config], directory)
        self.config_file.write_text('save ""\n')
        options = {"decode_responses": True, "socket_timeout": 60, "retry": Retry(NoBackoff(), 1)}
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, **options | client_options
        )

    def start(self):
        super().start()
        self.wait_until(self.client.ping, ignoring=redis.ConnectionError)
        return self

    def close(self):
        self.client.close()
        super().close()
