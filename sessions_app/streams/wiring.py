"""What every process does for the streams, whether or not it serves sockets."""

from events_app.common.doctor import checkup
from events_app.store import listeners
from sessions_app.streams import relay, wakeups

listeners.subscribe(wakeups.announce)
checkup(relay.check_redis)
