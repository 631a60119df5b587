"""The errors that mean a server is unavailable or overloaded. They map to HTTP 503, never to 500."""

from django.db import InterfaceError, InternalError, OperationalError
from redis import RedisError

from inventory.stock import StockVersionConflict
from locks import LockError

TRANSIENT_ERRORS = (
    LockError,
    RedisError,
    OperationalError,
    InterfaceError,
    InternalError,
    StockVersionConflict,
)
