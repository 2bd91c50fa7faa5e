"""The jobs of every benchmark: payloads of about 600 bytes, skewed queues and names, 3% failures.

Parts are drawn from pools, so that making a job costs little beside storing it.
"""

import functools
import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

FAILURE_SHARE = 0.03

_QUEUES = {
    "emails": "email",
    "orders": "order",
    "webhooks": "webhook",
    "payments": "payment",
    "images": "image",
    "shipping": "parcel",
    "invoices": "invoice",
    "reports": "report",
}
_VERBS = "send create update verify sync render archive cancel export audit merge split expire"
_VERBS += " import notify rebuild"
QUEUES = tuple(_QUEUES)
NAMES = {queue: [f"{verb}-{noun}" for verb in _VERBS.split()] for queue, noun in _QUEUES.items()}

# Every payload has exactly one of these, so they are common words that never meet.
METHODS = ("standard", "express")
IN_EVERY_PAYLOAD = "currency"

_FIRST = "Anna Ben Chloe David Elif Femi Grace Hugo Ines Jonas Kiran Lena Marta Mateo Noah Olga"
_FIRST += " Priya Quinn Rosa Sven Tariq Uma Victor Wei Yara"
_LAST = "Adams Berg Costa Diaz Evans Fischer Garcia Haddad Ito Jensen Khan Lopez Müller Novak"
_LAST += " Okafor Patel Rossi Silva Tanaka Weber"
_CITIES = "Berlin:DE Lisbon:PT Leeds:GB Lyon:FR Austin:US Osaka:JP Turin:IT Ghent:BE Perth:AU"
_MATERIALS = "walnut oak linen copper ceramic wool bamboo marble leather glass steel cotton"
_THINGS = "lamp chair kettle blanket mirror basket shelf vase teapot rug stool clock tray bowl"
_NOTES = (
    "Leave it with the neighbour if nobody is home",
    "Gift wrap please, and no price on the slip",
    "Call before delivery, the bell is broken",
    "Second floor, the door on the left",
)
_ERRORS = (
    "connect ETIMEDOUT 10.0.{a}.{b}:443",
    "Request failed with status code 500",
    "Card declined for order ord_{number}: insufficient funds",
    "connect ECONNREFUSED 10.0.{a}.{b}:5432",
    "Request failed with status code 404",
    "Rate limit exceeded, retry after {b} seconds",
    "Cannot read properties of undefined (reading 'address')",
    "Deadlock detected while updating order ord_{number}",
)
_CHUNK = 1000


class Job(NamedTuple):
    queue: str
    name: str
    data: str
    error: str  # What its handler throws, if anything.


def jobs(first: int = 0) -> Iterator[Job]:
    """An endless, repeatable series. Order numbers count up from `first`."""
    rng = random.Random(first)
    kinds = [(queue, name) for queue in QUEUES for name in NAMES[queue]]
    weights = [q * n for q in _skew(len(QUEUES), 1) for n in _skew(len(_VERBS.split()), 1.5)]
    customers, items = _pools()
    for start in itertools.count(1_000_000 + first, _CHUNK):
        for number, (queue, name), (customer, address), one, other, note in zip(
            itertools.count(start),
            rng.choices(kinds, weights, k=_CHUNK),
            rng.choices(customers, k=_CHUNK),
            rng.choices(items, k=_CHUNK),
            rng.choices(items, k=_CHUNK),
            rng.choices(_NOTES, k=_CHUNK),
        ):
            data = (
                f'{{"requestId":"{uuid(rng)}","orderId":"ord_{number}","customer":{customer},'
                f'"items":[{one},{other}],"currency":"EUR","channel":"web",'
                f'"deliverBy":"2026-03-{10 + number % 19}T18:00Z",'
                f'"delivery":{{"method":"{METHODS[rng.random() < 0.4]}",{address}}},'
                f'"note":"{note}","callbackUrl":"https://shop.example.com/hooks/{number}"}}'
            )
            yield Job(queue, name, data, error(rng, number) if rng.random() < FAILURE_SHARE else "")


def uuid(rng: random.Random) -> str:
    digits = rng.randbytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def error(rng: random.Random, number: int) -> str:
    (template,) = rng.choices(_ERRORS, _skew(len(_ERRORS), 1))
    return template.format(number=number, a=rng.randrange(8), b=rng.randrange(2, 250))


def _skew(count: int, power: float) -> list[float]:
    return [rank**-power for rank in range(1, count + 1)]


@functools.cache
def _pools() -> tuple[list[tuple[str, str]], list[str]]:
    rng = random.Random(0)
    customers = []
    for number in range(1000, 51_000):
        first, last = rng.choice(_FIRST.split()), rng.choice(_LAST.split())
        city, country = rng.choice(_CITIES.split()).split(":")
        email = f"{first}.{last}{number}@example.com".lower().replace("ü", "ue")
        customer = (
            f'{{"id":"cus_{number}","email":"{email}","name":"{first} {last}","locale":"en-GB"}}'
        )
        address = (
            f'"street":"{rng.randrange(1, 200)} Station Road","city":"{city}",'
            f'"postcode":"{rng.randrange(10_000, 99_999)}","country":"{country}"'
        )
        customers.append((customer, address))
    items = [
        f'{{"sku":"SKU-{number}","title":"{rng.choice(_MATERIALS.split())} '
        f'{rng.choice(_THINGS.split())}","quantity":{rng.randrange(1, 4)},'
        f'"price":{rng.randrange(5, 300)}99}}'
        for number in range(1000, 3000)
    ]
    return customers, items
