"""The shop's customers, products and orders, all made up."""

import itertools
import random
import unicodedata
import uuid
from typing import Any

Json = dict[str, Any]

dice = random.Random(1317)

_PEOPLE = (
    # Name, mailbox, country, address
    ("Zoë Lefèvre", "", "FR", "12 rue de l'Épée, Besançon"),
    ("佐藤 花子", "hanako.sato", "JP", "東京都渋谷区神宮前1丁目"),
    ("Amara Okafor", "", "GB", "4 Mill Lane, Leeds"),
    ("Jürgen Müller", "", "DE", "Königsallee 8, Düsseldorf"),
    ("María Núñez", "", "ES", "Calle del Olmo 21, Málaga"),
    ("Priya Raman", "", "US", "310 Alder Street, Portland"),
    ("João Conceição", "", "BR", "Rua das Flores 77, São Paulo"),
    ("田中 太郎", "taro.tanaka", "JP", "京都府京都市左京区岡崎"),
    ("Åsa Lindqvist", "", "SE", "Storgatan 5, Malmö"),
    ("Noah Tremblay", "", "CA", "88 rue Sainte-Anne, Québec"),
    ("Chiara Bianchi", "", "IT", "Via dei Mille 3, Forlì"),
    ("Sam Whitaker", "", "US", "19 Harbor Road, Duluth"),
    ("Femke de Vries", "", "NL", "Havenstraat 40, Delft"),
)
_PRODUCTS = (
    ("KIT-1042", "Crème brûlée torch", 2900),
    ("TEA-2210", "宇治抹茶 ceremonial matcha", 3400),
    ("PAN-0317", "Cast-iron skillet, 28 cm", 4500),
    ("COF-1180", "Café de olla blend, 500 g", 1450),
    ("KNF-0755", "Santoku knife 三徳包丁", 12900),
    ("SPI-3021", "Jalapeño salt", 650),
    ("BAK-0904", "Sourdough proofing basket", 1900),
    ("LIN-4406", "Linen apron, moss green", 3800),
)
_NOTES = (
    "Leave it with the neighbour.\nRing twice, the bell is quiet.",
    "誕生日プレゼントなのでギフト包装をお願いします",
    "Livraison après 18 h, s'il vous plaît",
    "Gift wrap, no receipt in the box 🎁",
)
_CURRENCIES = {"JP": "JPY", "GB": "GBP", "US": "USD", "BR": "BRL", "SE": "SEK", "CA": "CAD"}

MARKETS = sorted({country for _, _, country, _ in _PEOPLE})
_order_numbers = itertools.count(48211)


def new_uuid() -> str:
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))


def new_id(kind: str) -> str:
    return f"{kind}_{dice.getrandbits(48):012x}"


def some_customer() -> Json:
    """A few regulars place most orders, cus_1317 above all."""
    return customer(int(dice.paretovariate(0.4) - 1) % 400)


def customer(number: int) -> Json:
    name, mailbox, country, address = _PEOPLE[number % len(_PEOPLE)]
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    mailbox = mailbox or plain.lower().replace(" ", ".")
    suffix = number if number >= len(_PEOPLE) else ""
    return {
        "id": f"cus_{1317 + number}",
        "name": name,
        "email": f"{mailbox}{suffix}@example.{('com', 'org', 'net')[number % 3]}",
        "country": country,
        "address": address,
    }


def some_product() -> Json:
    return _item(dice.choice(_PRODUCTS))


def new_order(buyer: Json) -> Json:
    items = [
        _item(product) | {"quantity": dice.choice((1, 1, 1, 2, 3))}
        for product in dice.sample(_PRODUCTS, dice.choice((1, 1, 2, 2, 3, 5)))
    ]
    return {
        "orderId": f"ord_{next(_order_numbers)}",
        "checkoutId": new_uuid(),
        "customer": buyer,
        "items": items,
        "total": sum(item["price"] * item["quantity"] for item in items),
        "currency": _CURRENCIES.get(buyer["country"], "EUR"),
        "note": dice.choice(_NOTES) if dice.random() < 0.4 else None,
    }


def _item(product: tuple[str, str, int]) -> Json:
    return dict(zip(("sku", "title", "price"), product, strict=True))
