// Keeps "3 min ago" and "2 h left" true, by the server's clock, in the words that the server uses.

const UNITS = [["d", 86400, 2 * 86400], ["h", 3600, 2 * 3600], ["min", 60, 60], ["s", 1, 0]];
const skew = Date.parse(document.getElementById("main").dataset.now) - Date.now();

function span(seconds) {
  const [unit, size] = UNITS.find(([, , from]) => seconds >= from);
  return `${Math.floor(seconds / size)} ${unit}`;
}

const WORDS = {
  ago: (ahead) => (ahead > -60 ? "just now" : `${span(-ahead)} ago`),
  left: (ahead) => (ahead > 0 ? `${span(ahead)} left` : "time is up"),
  clock: (_, at) => at.toLocaleTimeString([], { hour12: false }),
  date: (_, at) => at.toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
};

export function tick(root = document, selector = "time[data-as]") {
  for (const time of root.querySelectorAll(selector)) {
    const at = new Date(time.dateTime);
    const words = WORDS[time.dataset.as]((at - Date.now() - skew) / 1000, at);
    if (time.textContent !== words) time.textContent = words;
  }
}

tick();
setInterval(() => tick(document, "time[data-as=ago], time[data-as=left]"), 1000);
