"""Plain Channels for `fanout`, at its best: no database, no sign-in, each event serialised once, and queues
long enough to lose nothing. A socket's frame `{"count", "event"}` starts that many `group_send`s."""

import asyncio
import json
import os

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings

if url := os.environ.get("REDIS_URL"):
    layer = "channels_redis.core.RedisChannelLayer"
    options = {"hosts": [{"address": url, "socket_timeout": 60, "max_connections": 2000}]}
else:
    layer, options = "channels.layers.InMemoryChannelLayer", {}
options |= {"capacity": 1_000_000, "expiry": 3600}
settings.configure(CHANNEL_LAYERS={"default": {"BACKEND": layer, "CONFIG": options}})


class Consumer(AsyncWebsocketConsumer):
    groups = ["events"]

    async def receive(self, text_data=None, bytes_data=None):
        order = json.loads(text_data)
        if order.get("type") == "ping":
            await self.send('{"type":"pong"}')
        else:
            self.sending = asyncio.create_task(self.send_events(order["count"], order["event"]))

    async def send_events(self, count, event):
        for number in range(1, count + 1):
            text = json.dumps(event | {"id": event["id"] + number}, separators=(",", ":"))
            await self.channel_layer.group_send("events", {"type": "event", "text": text})

    async def event(self, message):
        await self.send(message["text"])


application = Consumer.as_asgi()
