// A socket that never gives up and never misses an event: it reconnects from the last id that it saw.

const PING_MS = 15000;
// A connection can die without closing. Silence for this long counts as closed.
const SILENCE_MS = 10000;
const LONGEST_WAIT_MS = 5000;

export function follow(path, cursor, { onFrame, onState = () => {}, isPaused, deltas = false }) {
  let socket = null;
  let failures = 0;
  let retry, silence;

  function connect() {
    clearTimeout(retry);
    if (socket) return;
    if (isPaused()) {
      retry = setTimeout(connect, LONGEST_WAIT_MS);
      return;
    }
    const query = new URLSearchParams(cursor === null ? { deltas } : { deltas, lastEventId: cursor });
    socket = new WebSocket(`${location.origin.replace("http", "ws")}${path}?${query}`);
    socket.onopen = ping;
    socket.onclose = drop;
    socket.onmessage = ({ data }) => {
      const frame = JSON.parse(data);
      clearTimeout(silence);
      silence = null;
      if (frame.type === "pong") {
        failures = 0;
        onState(true);
      }
      // The database was restored from a backup, so its ids start again from an earlier one.
      if (frame.code === "cursor_ahead") cursor = null;
      if (frame.type === "snapshot") cursor = frame.last_event_id;
      if ("sequence" in frame) cursor = frame.id;
      onFrame(frame);
    };
    silence = setTimeout(drop, SILENCE_MS);
  }

  function ping() {
    if (socket?.readyState !== WebSocket.OPEN) return;
    socket.send(JSON.stringify({ type: "ping" }));
    silence ??= setTimeout(drop, SILENCE_MS);
  }

  function drop() {
    if (!socket) return;
    socket.onopen = socket.onclose = socket.onmessage = null;
    socket.close();
    socket = null;
    clearTimeout(silence);
    onState(false);
    retry = setTimeout(connect, Math.min(250 * 2 ** failures++, LONGEST_WAIT_MS));
  }

  setInterval(ping, PING_MS);
  addEventListener("offline", drop);
  addEventListener("online", connect);
  document.addEventListener("visibilitychange", () => (socket ? ping() : connect()));
  connect();
}
