"""What the live pages say of why jobs wait: limits, children and ages."""

import html
import re
from functools import partial

import pytest

from collector.core.clock import HOUR, now_ms
from collector.sources.redis.io import acl
from tests.support import BullMQ, Hoofprint, RedisServer, wait_for
from tests.support.acl import least_privilege

OPTIONAL = (*acl.FOR_LIMITS, *acl.FOR_CHILDREN)


def child(queue, name="part", **opts):
    return {"name": name, "queueName": queue, "data": {"note": f"of-{queue}"}, "opts": opts}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="module")
def bullmq(redis):
    with BullMQ(redis) as bullmq:
        bullmq.queue("global", "setGlobalRateLimit", 2, HOUR)
        bullmq.queue("narrow", "setGlobalConcurrency", 1)
        for queue in ("global", "own", "closed"):
            bullmq.add(queue, count=5)
        bullmq.add("narrow", data={"sleep_ms": HOUR}, count=3)
        bullmq.queue("closed", "rateLimit", HOUR)
        bullmq.work("global", "narrow", "done")
        bullmq.work("own", limiter={"max": 3, "duration": HOUR})
        bullmq.work("broken", behaviour={"fail": "No stock"})
        children = [child(queue, queue) for queue in ("done", "idle", "a:b", "private", "hidden")]
        children += [child("broken", "lost"), child("broken", "again", attempts=2, backoff=HOUR)]
        children += [child("idle", "colons", jobId="x:y:z")]
        bullmq.add_flow(child("tops", jobId="top") | {"children": children})
        bullmq.add_flow(child("tops", jobId="wide") | {"children": [child("idle")] * 300})
        bullmq.finishes(at_least=7)
        wait_for(lambda: redis.client.zcard("bull:broken:delayed"))
        yield bullmq


@pytest.fixture(scope="module")
def live(redis, bullmq, tmp_path_factory):
    """With a history file that cannot be read, which must not keep the live pages away."""
    folder = tmp_path_factory.mktemp("live")
    settings = {"STORE_SKIP_PAYLOAD_QUEUES": "private", "QUEUE_EXCLUDE": "hidden"}
    settings |= {"WORKLOAD_METRICS_POLL_SECONDS": 0.2}
    with Hoofprint(folder, "serve", **least_privilege(redis), **settings) as live:
        live.db_path.write_bytes(b"not a database" * 100)
        yield live


def test_a_page_without_charts_never_asks_the_history(live):
    queries = partial(live.metric, "bullderdash_store_query_duration_seconds_count")
    before = queries()
    for path in ("/queues", "/queue/jobs", "/job/live", "/job/detail"):
        assert live.get(path, queue="global", state="waiting", id="1").status_code == 200
    assert queries() == before
    live.get("/queue/global")
    assert queries() != before


def said(reply, section):
    assert reply.status_code == 200
    part = re.search(f'aria-label="{section}">(.*?)</section>', reply.text, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", part)).split())


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("global", r"2 jobs every 1 h\. The limit is reached\. The window ends in \d"),
        ("own", r"Set by a worker.* 3 jobs started in this window\. The window ends in \d"),
        ("closed", r"Rate limit Held back by rateLimit\(\) \. The window ends in \d"),
        ("narrow", r"None set on the queue.* concurrency 1 job at once\. The limit is reached"),
        ("idle", r"None set on the queue.* concurrency None set"),
    ],
)
def test_a_queue_shows_its_limits(live, queue, expected):
    reply = live.get(f"/queue/{queue}")
    assert re.search(expected, said(reply, "Limits"))
    assert ("Under a rate limit" in reply.text) == (queue in ("global", "own", "closed"))


def test_a_parent_lists_the_children_that_it_waits_for_with_the_failed_one_first(live):
    reply = live.get("/job/live", queue="tops", id="top")
    text = said(reply, "Children")
    links = re.findall('data-row href="([^"]*)">([^<]*)', reply.text)
    names = [name for _, name in links]
    assert names[:2] == ["lost", "again"]
    assert sorted(names[2:]) == ["a:b", "colons", "idle", "private"]
    assert all(live.get(html.unescape(link)).status_code == 200 for link, _ in links)
    assert text.startswith("Waiting for 7 child jobs")
    assert "lost Failed broken" in text and "No stock" in text and "again Delayed until" in text
    assert "a:b Waiting a:b" in text and "colons Waiting idle x:y:z" in text
    assert text.endswith("Not listed: 1 in queues that Hoofprint does not follow.")
    assert not re.search("of-private|of-hidden|queue=hidden", reply.text)


def test_of_many_children_it_says_how_many_are_not_listed(live):
    reply = live.get("/job/live", queue="tops", id="wide")
    shown = reply.text.count("data-row ")
    assert 0 < shown <= 50
    assert f"Not listed: {300 - shown} more than this page reads." in said(reply, "Children")


def oldest(live, queue):
    """The wait in seconds, and whether it is marked as approximate."""
    text = said(live.get(f"/queue/{queue}"), "Limits")
    mark, number, unit = re.search(r"Oldest waiting (≈ )?([\d.]+) (\w+)", text).groups()
    assert ("≈" in live.get("/queues", contains=queue, _wait=1).text) == bool(mark)
    return float(number) * {"ms": 0.001, "s": 1, "min": 60, "h": 3600}[unit], bool(mark)


def test_a_promoted_job_has_waited_since_its_promotion(live, bullmq):
    [id] = bullmq.add("promoted", delay=2 * HOUR, timestamp=now_ms() - HOUR)
    bullmq.add("promoted", delay=HOUR, count=15)
    before = now_ms()
    bullmq.job("promoted", id, "promote")
    wait_for(lambda: now_ms() > before + 300)
    seconds, is_approximate = oldest(live, "promoted")
    assert 0.1 < seconds <= (now_ms() - before) / 1000 + 0.1
    assert not is_approximate


def test_an_age_that_is_sampled_or_guessed_is_marked(live, bullmq, redis):
    an_hour_ago = now_ms() - HOUR
    bullmq.add("plain", timestamp=an_hour_ago)
    for priority in (1, 2, 3):
        bullmq.add("ranked", priority=priority, timestamp=an_hour_ago)
    [id] = bullmq.add("trimmed", delay=2 * HOUR, timestamp=an_hour_ago)
    bullmq.job("trimmed", id, "promote")
    redis.client.xtrim("bull:trimmed:events", 0, approximate=False)
    for queue, is_marked in (("plain", False), ("ranked", True), ("trimmed", True)):
        wait_for(lambda queue=queue: f">{queue}<" in live.get("/queues").text)
        assert oldest(live, queue) == (pytest.approx(3600, abs=120), is_marked)


def test_without_the_optional_commands_the_pages_say_which_to_allow(live, redis):
    least_privilege(redis, *(f"-{command}" for command in OPTIONAL))
    try:
        wait_for(lambda: "+get +pttl" in said(live.get("/queue/global"), "Limits"))
        assert "2 jobs every 1 h" in said(live.get("/queue/global"), "Limits")
        parent = {"queue": "tops", "id": "top"}
        wait_for(lambda: "+scard +sscan" in said(live.get("/job/live", **parent), "Children"))
        assert "of-tops" in said(live.get("/job/live", **parent), "Payload")
        assert "ACL" not in live.get("/queue/narrow").text + live.get("/queues").text
        least_privilege(redis, "-type")
        wide = {"queue": "tops", "id": "wide"}
        wait_for(lambda: "<user> +type" in said(live.get("/job/live", **wide), "Children"))
    finally:
        least_privilege(redis)
