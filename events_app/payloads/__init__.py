"""Every event type. Defining a payload in any module of this package registers it."""

import importlib
import pkgutil

from events_app.payloads.base import PAYLOAD_TYPES, Payload, UnknownPayload

__all__ = ["PAYLOAD_TYPES", "Payload", "UnknownPayload"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
