"""Each process's cache of the published sales and their stock rows. An entry is under a second old."""

import asyncio
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor

from inventory.models import Stock, Variant
from orders.checkout.batcher import run_in_thread
from orders.errors import TRANSIENT_ERRORS
from orders.outcomes import Rejection

REFRESH_AGE_SECONDS = 0.5
MAX_AGE_SECONDS = 0.9
LOAD_TIMEOUT_SECONDS = 3
MAX_CONCURRENT_LOADS = 1000
SLUG_PATTERN = re.compile(r"[-\w]{1,64}", re.ASCII)

log = logging.getLogger(__name__)


class SaleCache:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(4, "sale-cache")
        self.entries: dict[str, tuple[Stock, float]] = {}  # Slug -> stock row, and when its query started.
        self.loads: dict[str, asyncio.Task[Stock | Rejection]] = {}

    def get_cached(self, slug: str) -> Stock | None:
        """Refresh an entry in the background before it expires, so that requests rarely wait."""
        if not (entry := self.entries.get(slug)):
            return None
        if (age := time.monotonic() - entry[1]) > REFRESH_AGE_SECONDS:
            self.start_refresh(slug)
        return entry[0] if age < MAX_AGE_SECONDS else None

    async def wait_for_refresh(self, slug: str) -> Stock | Rejection:
        if not SLUG_PATTERN.fullmatch(slug):
            return Rejection.NOT_FOUND
        if slug not in self.loads and len(self.loads) >= MAX_CONCURRENT_LOADS:
            return Rejection.BUSY
        return await asyncio.shield(self.start_refresh(slug))

    def start_refresh(self, slug: str) -> asyncio.Task[Stock | Rejection]:
        if slug not in self.loads:  # Concurrent requests share one query.
            self.loads[slug] = asyncio.create_task(self.load_sale(slug))
        return self.loads[slug]

    async def load_sale(self, slug: str) -> Stock | Rejection:
        started_at = time.monotonic()
        try:
            async with asyncio.timeout(LOAD_TIMEOUT_SECONDS):
                stock = await run_in_thread(self.executor, read_published_stock, slug)
        except (*TRANSIENT_ERRORS, TimeoutError) as error:
            log.error("%s: loading the sale failed: %r", slug, error)
            return Rejection.BUSY
        finally:
            del self.loads[slug]
        if not stock:
            self.entries.pop(slug, None)
            return Rejection.NOT_FOUND
        self.entries[slug] = stock, started_at
        return stock


def read_published_stock(slug: str) -> Stock | None:
    """Read the stock row, the sale and its variants in one query, so that their counts agree."""
    query = Variant.objects.select_related("sale__stock").filter(sale__slug=slug, sale__published=True)
    if not (variants := list(query)):
        return None
    variants[0].sale.variant_list = variants
    return variants[0].sale.stock
