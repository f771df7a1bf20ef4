"""Tools that take or return a lot at once, for any Python framework. `BENCH_BULK=1` has a server offer them."""

from typing import Any

from pydantic import BaseModel


class Product(BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]
    note: str | None


class Page(BaseModel):
    total: int
    products: list[Product]


TEXT = "## Überschrift\n\nДлинный текст, 日本語のテキスト, café 🙂 and a line of ordinary words.\n" * 900
ROWS = [{"id": n, "name": f"Product {n}", "price": n / 4, "tags": ["new", "sale"], "note": None} for n in range(200)]
PRODUCTS = [Product(**row) for row in ROWS]


def save_text(text: str) -> int:
    """Store a document, and get its length."""
    return len(text)


def import_products(products: list[Product]) -> int:
    """Store products, and get their number."""
    return len(products)


def export_products() -> dict[str, Any]:
    """The products, as an API has them."""
    return {"total": len(ROWS), "products": ROWS}


def convert_products() -> Page:
    """The products, in a dict that stands for the declared model."""
    return {"total": len(PRODUCTS), "products": PRODUCTS}


TOOLS = {tool.__name__: tool for tool in (save_text, import_products, export_products, convert_products)}
