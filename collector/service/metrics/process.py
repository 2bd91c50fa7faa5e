"""The standard `process_*` metrics, for the collector's two processes together."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client import Metric, ProcessCollector
from prometheus_client.registry import Collector


class ProcessMetrics(Collector):
    def __init__(self, writer_pid: int | None) -> None:
        self._writer_pid = writer_pid
        self._main = ProcessCollector(registry=None)
        self._writer = ProcessCollector(pid=lambda: writer_pid or "self", registry=None)

    def collect(self) -> Iterator[Metric]:
        added = self._of_writer() if self._writer_pid else {}
        for family in self._main.collect():
            family.samples = [
                sample._replace(value=sample.value + added.get(sample.name, 0))
                for sample in family.samples
            ]
            yield family

    def _of_writer(self) -> dict[str, float]:
        """Its CPU time, and the memory that it does not share with the main process."""
        samples = (sample for family in self._writer.collect() for sample in family.samples)
        added = {s.name: s.value for s in samples if s.name == "process_cpu_seconds_total"}
        with suppress(OSError):
            lines = Path(f"/proc/{self._writer_pid}/smaps_rollup").read_text().splitlines()
            private = (int(line.split()[1]) for line in lines if line.startswith("Private_"))
            added["process_resident_memory_bytes"] = 1024 * sum(private)
        return added
