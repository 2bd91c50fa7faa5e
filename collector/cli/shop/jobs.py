"""The jobs that the shop adds, each in the form that BullMQ's FlowProducer takes."""

from typing import Any

from collector.cli.shop.conditions import BAD_VERSION, GOOD_VERSION, SLOW_PROVIDER, SPEED, troubles
from collector.cli.shop.data import (
    MARKETS,
    Json,
    dice,
    new_id,
    new_order,
    new_uuid,
    some_customer,
    some_product,
)

_RETRY = {"attempts": 3, "backoff": {"type": "exponential", "delay": 400}}
# Enough to outlast the story's outage.
_EMAIL_RETRY = {"attempts": 12, "backoff": {"type": "fixed", "delay": round(20_000 / SPEED)}}
LOST_HOST = "erp.example.net"
_PARTNERS = ("ledger", "crm", "loyalty", "analytics")
_CATALOG_PARTS = (
    *("prices", "stock", "reviews", "categories", "bundles"),
    *("coupons", "tax-rates", "translations", "shipping-zones", "redirects"),
)


def _job(queue: str, name: str, data: Json, *children: Json, **opts: Any) -> Json:
    return {"queueName": queue, "name": name, "data": data, "opts": opts, "children": children}


def _step(queue: str, name: str, data: Json, *children: Json) -> Json:
    return _job(queue, name, data, *children, failParentOnFailure=True, **_RETRY)


def checkout(buyer: Json | None = None) -> Json:
    """A flow four levels deep, across five queues."""
    order = new_order(buyer or some_customer())
    buyer = order["customer"]
    about = {"orderId": order["orderId"], "customerId": buyer["id"]}
    amount = {"amount": order["total"], "currency": order["currency"]}
    card = {"card": {"last4": f"{dice.randrange(10_000):04}", "cardToken": new_id("tok")}}

    reservations = (_step("warehouse", "reserve-stock", about | item) for item in order["items"])
    pack = _step("warehouse", "pack-parcel", about | {"note": order["note"]}, *reservations)
    recipient = {"to": {key: buyer[key] for key in ("name", "address", "country")}}
    screening = _step("payments", "check-fraud", about | amount | {"email": buyer["email"]})
    return _job(
        "orders",
        "fulfil-order",
        order,
        _step("payments", "charge-card", about | amount | card, screening),
        _step("shipping", "book-courier", about | recipient, pack),
        _step("documents", "render-invoice", about | amount | {"country": buyer["country"]}),
    )


def _email(name: str, details: Json, **opts: Any) -> Json:
    to = some_customer()
    data = {"to": to["email"], "name": to["name"], "customerId": to["id"]} | details
    return _job("emails", name, data, removeOnComplete=True, **_EMAIL_RETRY, **opts)


def receipt() -> Json:
    return _email("send-receipt", {"url": f"https://shop.example.com/receipts/{new_uuid()}"})


def password_reset() -> Json:
    return _email("send-password-reset", {"resetToken": new_id("rst")}, priority=1)


def cart_reminder(delay_seconds: int | None = None) -> Json:
    delay_seconds = delay_seconds or dice.choice((3, 10, 60, 900))
    return _email("send-cart-reminder", {"cart": [some_product()]}, delay=delay_seconds * 1000)


def refund() -> Json:
    product = some_product()
    data = {"customerId": some_customer()["id"], "chargeId": new_id("ch"), "returned": product}
    return _job("payments", "refund-payment", data, **_RETRY)


def webhook() -> Json:
    event = dice.choice(("order-paid", "order-paid", "order-shipped", "customer-updated"))
    is_bad = "bad deploy" in troubles and dice.random() < 0.5
    data = {
        "appVersion": BAD_VERSION if is_bad else GOOD_VERSION,
        "url": f"https://{dice.choice(_PARTNERS)}.example.net/hooks/{dice.randrange(100, 999)}",
        "headers": {"Authorization": f"Bearer {new_id('whk')}"},
        "body": {"eventId": new_uuid(), "type": event, "customer": some_customer()},
    }
    return _job("webhooks", f"deliver-{event}", data, **_RETRY)


def webhook_to_lost_host() -> Json:
    job = webhook()
    job["data"] |= {"appVersion": GOOD_VERSION, "url": f"https://{LOST_HOST}/hooks/orders"}
    return job | {"opts": {"attempts": 25, "backoff": {"type": "fixed", "delay": 15_000}}}


def catalog_sync(part: str | None = None, market: str | None = None) -> Json:
    part, market = part or dice.choice(_CATALOG_PARTS), market or dice.choice(MARKETS)
    data = {"part": part, "market": market, "batchId": new_uuid()}
    return _job("catalog", f"sync-{part}-{market.lower()}", data, attempts=2)


def full_catalog_sync() -> list[Json]:
    """More job names than one queue gets metrics for."""
    return [catalog_sync(part, market) for part in _CATALOG_PARTS for market in MARKETS]


def price_change() -> Json:
    """Changes that come close together need only one sync."""
    opts = {"delay": 5000, "deduplication": {"id": "prices-fr"}}
    return catalog_sync("prices", "FR") | {"opts": opts}


def parcel_label() -> Json:
    to = some_customer()
    data = {"parcelId": new_id("pcl"), "customerId": to["id"], "address": to["address"]}
    return _job("labels", "print-label", data, **_RETRY)


def shipping_quote() -> Json:
    provider = dice.choice((SLOW_PROVIDER, "northpost", "swiftline"))
    data = {"provider": provider, "customerId": some_customer()["id"]}
    return _job("quotes", "quote-shipping", data)


def price_list() -> Json:
    return _job("imports", "import-price-list", {"file": "prices/all.xlsx", "rows": 2_400_000})


def text_message() -> Json:
    data = {"customerId": some_customer()["id"], "text": "Your parcel arrives today."}
    return _job("sms", "send-delivery-notice", data)


def coupon() -> Json:
    return _job("promotions", "send-coupon", {"to": some_customer()["email"], "code": "SOUP15"})


def export(name: str, format: str = "csv") -> Json:
    return _job("exports", name, {"exportId": new_id("exp"), "format": format}, keepLogs=200)


def month_end() -> Json:
    """One child fails, and without failParentOnFailure its parent then goes on waiting."""
    parts = export("export-sales"), export("export-refunds"), export("export-payouts", "ofx")
    return _job("reports", "close-month", {"report": "month-end"}, *parts)


def photo() -> Json:
    product = some_product()
    source = f"https://cdn.example.com/uploads/{new_uuid()}.jpg"
    data = {"sku": product["sku"], "alt": product["title"], "source": source, "widths": [320, 1280]}
    return _job("images", "resize-photo", data)


def newsletter() -> Json:
    data = {"to": some_customer()["email"], "subject": "Five soups for cold evenings"}
    return _job("newsletter", "send-newsletter", data)
