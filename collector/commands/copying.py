"""What `backfill` and `import` share: the file, and a summary however they end."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from collector.commands.terminal import say
from collector.errors import HoofprintError, UsageError
from collector.history.copies import Copier
from collector.history.database import open_for_writing
from collector.settings import Settings


@contextmanager
def copying(settings: Settings) -> Iterator[Copier]:
    if not settings.store_enabled:
        raise UsageError("STORE_ENABLED is false, so there is no history to add to. Unset it.")
    with closing(open_for_writing(settings.store_db_path)) as db:
        copier = Copier(db, settings)
        try:
            yield copier
        except KeyboardInterrupt:
            raise HoofprintError("Interrupted. Run it again to add the rest.") from None
        finally:
            for line in copier.summary():
                say(line)
