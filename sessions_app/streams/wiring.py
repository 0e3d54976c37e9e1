"""What every process does for the streams, whether or not it serves sockets."""

from events_app import dispatcher
from events_app.common.doctor import checkup
from sessions_app.streams import relay, wakeups

dispatcher.subscribe(wakeups.announce)
checkup(relay.check_redis)
