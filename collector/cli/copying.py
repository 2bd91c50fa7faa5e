"""What `backfill` and `import` share: the file, and a summary however they end."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from collector.cli.terminal import say
from collector.core.errors import HoofprintError, UsageError
from collector.core.settings import Settings
from collector.store.database import is_ready, open_for_writing
from collector.store.write.bulk_insert import BulkInserter


@contextmanager
def copying(settings: Settings) -> Iterator[BulkInserter]:
    if not settings.store_enabled:
        raise UsageError("STORE_ENABLED is false, so there is no history to add to. Unset it.")
    is_ready(settings.store_db_path)  # Refuses to upgrade a file under an older collector.
    with closing(open_for_writing(settings.store_db_path)) as db:
        inserter = BulkInserter(db, settings)
        try:
            yield inserter
        except KeyboardInterrupt:
            raise HoofprintError("Interrupted. Run it again to add the rest.") from None
        finally:
            for line in inserter.summary():
                say(line)
