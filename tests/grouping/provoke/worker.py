"""Runs every Python cause as jobs of a real BullMQ worker, which leaves the failures in Redis."""
# ruff: noqa: E501

import asyncio
import datetime
import decimal
import io
import json
import os
import socket
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import anthropic
import boto3
import botocore.config
import httpx
import openai
import psycopg
import pydantic
import requests
import sqlalchemy
import stripe
from bullmq import Queue, Worker
from PIL import Image


class Replies(BaseHTTPRequestHandler):
    answer = (200, "")

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        status, body = self.answer
        if status == "hang":
            time.sleep(1)
            return
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Replies)
threading.Thread(target=server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{server.server_port}"
not_listening = socket.socket()
not_listening.bind(("127.0.0.1", 0))
CLOSED = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
DATABASE = os.environ["DATABASE_URL"]
engine = sqlalchemy.create_engine(DATABASE.replace("postgresql:", "postgresql+psycopg:"))
s3 = boto3.client(
    "s3",
    endpoint_url=URL,
    region_name="eu-west-1",
    aws_access_key_id="dummy",
    aws_secret_access_key="dummy",
    config=botocore.config.Config(retries={"total_max_attempts": 1}),
)
payments = stripe.StripeClient("dummy", base_addresses={"api": URL}, max_network_retries=0)
LLM = {"base_url": URL, "api_key": "dummy", "max_retries": 0}


class Item(pydantic.BaseModel):
    sku: str


class Order(pydantic.BaseModel):
    id: uuid.UUID
    total: pydantic.PositiveInt
    plan: Literal["free", "pro"]
    items: list[Item]


def parse_order(v, without="", **change):
    data = {"id": v.uuid, "total": v.n, "plan": "pro", "items": [], "name": v.name} | change
    Order(**{key: value for key, value in data.items() if key != without})


def call_partner(v, base=URL):
    response = requests.get(f"{base}/orders/{v.slug}?page={v.n}", timeout=0.3)
    response.raise_for_status()
    response.json()


async def notify(v, base=URL):
    async with httpx.AsyncClient(timeout=0.3) as client:
        (await client.get(f"{base}/hooks/{v.uuid}")).raise_for_status()


def insert(column, value, times=1):
    with psycopg.connect(DATABASE) as connection:
        for _ in range(times):
            connection.execute(f"insert into accounts ({column}) values (%s)", [value])


def save(v, column, value, times=1):
    sql = sqlalchemy.text(f"insert into accounts (line2, {column}) values (:name, :value)")
    with engine.begin() as connection:
        for _ in range(times):
            connection.execute(sql, {"name": v.name, "value": value})


def download(v):
    s3.get_object(Bucket="uploads", Key=v.file)


def charge(v):
    payments.v1.customers.retrieve(v.token)


def summarise(_):
    openai.OpenAI(**LLM).chat.completions.create(model="gpt-4o", messages=[])


def classify(_):
    anthropic.Anthropic(**LLM).messages.create(model="a-model", max_tokens=9, messages=[])


def read_row(row):
    return row["customer_id"], int(row["quantity"]), row["address"].strip()


def send_receipt(customer):
    return customer["id"]


def sync_contact(contact):
    return contact["id"]


def export(action):
    try:
        action()
    except Exception as error:
        raise RuntimeError("Export failed") from error


async def fan_out(action):
    async def task():
        action()

    async with asyncio.TaskGroup() as group:
        group.create_task(task())


def after(status, body, action):
    def cause(v):
        Replies.answer = status, body(v)
        return action(v)

    return cause


def says(status, message, action):
    return after(status, lambda v: {"error": {"message": message(v), "param": None}}, action)


def s3_says(status, code, message):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return after(status, lambda _: body, download)


def empty(_):
    return ""


CAUSES = {
    "pydantic missing id": ("required", lambda v: parse_order(v, "id")),
    "pydantic missing total": ("required", lambda v: parse_order(v, "total")),
    "pydantic bad uuid": ("UUID", lambda v: parse_order(v, id=v.nanoid)),
    "pydantic bad integer": ("integer", lambda v: parse_order(v, total=v.name)),
    "pydantic negative": ("greater", lambda v: parse_order(v, total=-v.n)),
    "pydantic bad literal": ("free", lambda v: parse_order(v, plan=v.word)),
    "pydantic items": ("sku", lambda v: parse_order(v, items=[{"n": v.word}] * v.small)),
    "pydantic cut json": ("JSON", lambda v: Order.model_validate_json('{"id":"' + v.name)),
    "requests 404": ("404", after(404, empty, call_partner)),
    "requests 503": ("503", after(503, empty, call_partner)),
    "requests timeout": ("timed out", after("hang", empty, call_partner)),
    "requests refused": ("refused", lambda v: call_partner(v, CLOSED)),
    "requests no json": ("Expecting", after(200, lambda v: f"<p>{v.name}", call_partner)),
    "requests no scheme": ("scheme", lambda v: call_partner(v, v.host)),
    "httpx 401": ("401", after(401, empty, notify)),
    "httpx 429": ("429", after(429, empty, notify)),
    "httpx timeout": ("ReadTimeout", after("hang", empty, notify)),
    "httpx refused": ("ConnectError", lambda v: notify(v, CLOSED)),
    "psycopg unique": ("duplicate", lambda v: insert("handle", v.slug, 2)),
    "psycopg check": ("check", lambda v: insert("age", -v.n)),
    "psycopg bad uuid": ("uuid", lambda v: insert("external", v.name)),
    "psycopg missing column": ("plan", lambda v: insert("plan", v.word)),
    "sqlalchemy unique": ("duplicate", lambda v: save(v, "email", v.email, 2)),
    "sqlalchemy not null": ("null", lambda v: save(v, "line1", None)),
    "sqlalchemy foreign key": ("foreign", lambda v: save(v, "owner", v.n + 10_000)),
    "boto3 no such key": ("NoSuchKey", s3_says(404, "NoSuchKey", "The key does not exist.")),
    "boto3 denied": ("AccessDenied", s3_says(403, "AccessDenied", "Access Denied")),
    "stripe no customer": ("such", says(404, lambda v: f"No such customer: 'cus_{v.token}'", charge)),
    "stripe expired card": ("expired", says(402, lambda _: "Your card has expired.", charge)),
    "openai context": ("400", says(400, lambda v: f"You sent {v.n} tokens, too many.", summarise)),
    "openai image": ("400", says(400, lambda v: f"Cannot get https://{v.host}/{v.file}", summarise)),
    "anthropic rate": ("429", says(429, lambda v: f"Organization {v.uuid} is limited", classify)),
    "pillow not an image": ("identify", lambda v: Image.open(io.BytesIO(v.name.encode()))),
    "missing key customer_id": ("customer_id", lambda _: read_row({})),
    "missing key quantity": ("quantity", lambda v: read_row({"customer_id": v.n})),
    "bad int": ("literal", lambda v: read_row({"customer_id": 1, "quantity": v.word})),
    "none": ("strip", lambda _: read_row({"customer_id": 1, "quantity": 1, "address": None})),
    "none in send_receipt": ("subscriptable", lambda _: send_receipt(None)),
    "none in sync_contact": ("subscriptable", lambda _: sync_contact(None)),
    "lookup by id": ("KeyError", lambda v: {}[v.uuid]),
    "bad date": ("format", lambda v: datetime.datetime.strptime(v.date, "%d/%m/%Y")),
    "bad decimal": ("Conversion", lambda v: decimal.Decimal(v.word)),
    "bad encoding": ("decode", lambda v: (v.name + "éü×ß"[v.small - 1] + "a").encode("cp1252").decode()),
    "missing file": ("No such", lambda v: Path(f"{v.file}.csv").read_text()),
    "failed command": ("exit", lambda v: subprocess.run(["ls", v.file], check=True, capture_output=True)),
    "timeout": ("TimeoutError", lambda _: asyncio.wait_for(asyncio.sleep(1), 0.01)),
    "wrapped missing key": ("Export", lambda _: export(lambda: read_row({}))),
    "wrapped division": ("Export", lambda v: export(lambda: v.n / 0)),
    "task group missing key": ("TaskGroup", lambda _: fan_out(lambda: read_row({}))),
    "task group division": ("TaskGroup", lambda v: fan_out(lambda: v.n / 0)),
}  # fmt: skip


async def process(job, _token):
    result = CAUSES[job.name.removeprefix("python ")][1](SimpleNamespace(**job.data))
    if asyncio.iscoroutine(result):
        await result


async def main():
    options = {"connection": f"redis://127.0.0.1:{os.environ['REDIS_PORT']}"}
    values = json.loads(Path("values.json").read_text())
    queue = Queue("python", options)
    for name, (expected, _) in CAUSES.items():
        for _ in range(int(os.environ["INSTANCES"])):
            await queue.add(f"python {name}", values.pop() | {"expected": expected})
    worker = Worker("python", process, options)
    while any((await queue.getJobCounts("waiting", "active")).values()):
        await asyncio.sleep(0.2)
    await worker.close()
    await queue.close()


asyncio.run(main())
