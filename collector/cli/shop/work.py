"""How the shop's jobs run: how long they take, what they return and how they go wrong."""

import asyncio
import collections
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from bullmq import DelayedError, Job, UnrecoverableError

from collector.cli.shop.conditions import BAD_VERSION, SLOW_PROVIDER, SPEED, troubles
from collector.cli.shop.data import Json, dice, new_id, new_uuid
from collector.cli.shop.jobs import LOST_HOST

WORKER_NAME: ContextVar[str] = ContextVar("worker_name")  # Of the worker that runs the job.
FULL_EXPORT_SECONDS = 1800
_chances: collections.Counter[str] = collections.Counter()


class UpstreamError(Exception):
    pass


def _one_in(count: int, trouble: str) -> bool:
    """By chance, but surely on the third occasion, so that each trouble shows up early."""
    _chances[trouble] += 1
    return _chances[trouble] == 3 or dice.randrange(count) == 0


async def _take(median_ms: float, spread: float = 0.6) -> None:
    await asyncio.sleep(min(median_ms * dice.lognormvariate(0, spread), 20_000) / 1000)


async def _orders(job: Job) -> Json:
    await _take(30)
    return {"status": "fulfilled", "steps": len(await job.getChildrenValues())}


async def _payments(job: Job) -> Json:
    if job.name == "check-fraud":
        await _take(80)
        return {"risk": round(dice.betavariate(1, 12), 3)}
    await job.log(f"Calling the gateway, attempt {job.attemptsMade + 1}")
    if _one_in(9, "gateway"):
        await _take(1000, spread=0.05)
        raise TimeoutError(f"connect ETIMEDOUT 203.0.113.{dice.randrange(10, 40)}:443")
    await _take(320)
    if job.name == "refund-payment":
        return {"refundId": new_id("re")}
    if _one_in(25, "declined"):
        who = job.data["customerId"]
        raise UnrecoverableError(f"Card declined for {who}: insufficient funds ({new_id('ch')})")
    return {"chargeId": new_id("ch"), "captured": job.data["amount"]}


async def _warehouse(job: Job) -> Json:
    if job.name == "pack-parcel":
        await _take(250)
        return {"weightGrams": dice.randrange(200, 6000)}
    await _take(25)
    if _one_in(30, "deadlock"):
        first, second = dice.sample(range(2000, 9000), 2)
        raise RuntimeError(f"deadlock detected: process {first} waits for process {second}")
    return {"shelf": f"{dice.choice('ABCD')}-{dice.randrange(1, 40)}"}


async def _shipping(job: Job) -> Json:
    await _take(450, spread=1.1)
    return {"trackingUrl": f"https://track.example.org/{new_id('pcl')}"}


async def _documents(job: Job) -> Json:
    await _take(600)
    return {"file": f"invoices/{job.data['orderId']}.pdf", "pages": dice.choice((1, 1, 2))}


async def _emails(job: Job) -> Json:
    if "mail server down" in troubles:
        raise ConnectionRefusedError("connect ECONNREFUSED 192.0.2.25:587")
    await _take(120)
    if _one_in(40, "bounce"):
        raise UnrecoverableError(f"SMTP 550 mailbox unavailable: {job.data['to']}")
    return {"messageId": f"<{new_uuid()}@mail.example.com>"}


async def _webhooks(job: Job) -> Json:
    url = job.data["url"]
    is_mended = job.attemptsMade and "bad deploy" not in troubles  # So a replay succeeds.
    if job.data["appVersion"] == BAD_VERSION and not is_mended:
        raise UnrecoverableError(f"Cannot sign {job.data['body']['eventId']}: unknown key format")
    await job.log(f"POST {url} with {job.data['headers']['Authorization']}")
    await _take(90, spread=0.9)
    if LOST_HOST in url:
        raise ConnectionError(f"getaddrinfo ENOTFOUND {LOST_HOST}")
    if _one_in(45, "gone"):
        raise UnrecoverableError(f"HTTP 404 from {url}")
    if _one_in(3 if job.attemptsMade else 14, "server"):
        raise UpstreamError(f"HTTP 500 from {url} (request {new_uuid()})")
    if _one_in(30, "refused"):
        raise ConnectionRefusedError(f"connect ECONNREFUSED 198.51.100.{dice.randrange(2, 99)}:443")
    return {"status": 200}


async def _catalog(job: Job) -> Json:
    await _take(700 if job.data["part"] == "translations" else 35)
    return {"updated": int(dice.expovariate(1 / 40))}


async def _images(job: Job) -> Json:
    await _take(1100, spread=0.4)
    if _one_in(60, "crash"):
        # BullMQ then leaves the job active and lets its lock run out, as after a worker's crash.
        raise DelayedError
    if _one_in(25, "corrupt"):
        raise ValueError(f"Premature end of JPEG file {job.data['source']}")
    return {"variants": len(job.data["widths"])}


async def _reports(job: Job) -> Json:
    await _take(1500 if job.name == "build-sales-report" else 150)
    return {"rows": dice.randrange(50, 5000)}


async def _backups(job: Job) -> Json:
    await _take(300)
    return {"bytes": dice.randrange(10**6, 10**7)}


async def _labels(job: Job) -> Json:
    await _take(200)
    if WORKER_NAME.get() == "pod-c":
        raise OSError(f"ENOSPC: no space left on device, write '/spool/{job.data['parcelId']}.pdf'")
    return {"printer": dice.choice(("dock-1", "dock-2"))}


async def _sms(job: Job) -> Json:
    await _take(150)
    return {"messageId": new_id("sms")}


async def _quotes(job: Job) -> Json:
    is_slow = "slow provider" in troubles and job.data["provider"] == SLOW_PROVIDER
    await _take((12_000 if is_slow else 150) / SPEED, spread=0.2)
    return {"cents": dice.randrange(390, 1900)}


async def _imports(job: Job) -> Json:
    if "short of memory" in troubles:
        raise DelayedError  # A crash, as in `_images`.
    return {"rows": job.data["rows"]}


async def _exports(job: Job) -> Json:
    pages, page_seconds = (FULL_EXPORT_SECONDS // 3, 3) if "all-orders" in job.name else (4, 0.2)
    await job.log(f"Starting {job.data['exportId']}, {pages} pages of 500 rows")
    for page in range(1, pages + 1):
        await asyncio.sleep(page_seconds)
        if page == pages and job.data["format"] != "csv":
            raise ValueError(f"No writer for the format {job.data['format']}")
        await job.log(f"Read page {page} of {pages}")
        await job.updateProgress(round(100 * page / pages, 1))
    return {"file": f"exports/{job.data['exportId']}.csv", "rows": pages * 500}


HANDLERS: dict[str, Callable[[Job], Awaitable[Json]]] = {
    "orders": _orders,
    "payments": _payments,
    "warehouse": _warehouse,
    "shipping": _shipping,
    "documents": _documents,
    "emails": _emails,
    "webhooks": _webhooks,
    "catalog": _catalog,
    "images": _images,
    "reports": _reports,
    "backups": _backups,
    "labels": _labels,
    "sms": _sms,
    "quotes": _quotes,
    "imports": _imports,
    "exports": _exports,
}
