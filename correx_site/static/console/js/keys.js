// Keyboard shortcuts. They move around; none of them decides anything.

let afterG = false;

const PLACE = `correx:place ${location.pathname}${location.search}`;
const listed = () => [...document.querySelectorAll("main a.row")];

// The rows above the one last visited. They give its place even after it has left the list.
addEventListener("focusin", ({ target }) => {
  const [rows, at] = [listed(), listed().indexOf(target)];
  if (at >= 0) sessionStorage.setItem(PLACE, JSON.stringify(rows.slice(0, at).map(({ href }) => href)));
});

function step(by) {
  const rows = listed();
  let next = rows.indexOf(document.activeElement) + by;
  if (!rows.includes(document.activeElement)) {
    const above = JSON.parse(sessionStorage.getItem(PLACE)) ?? [];
    next = rows.findLastIndex(({ href }) => above.includes(href)) + (by > 0 ? 1 : 0);
  }
  rows[Math.min(Math.max(next, 0), rows.length - 1)]?.focus();
}

function reach(key) {
  const target = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (target?.matches("a")) target.click();
  else if (target?.matches("details")) {
    target.open = true;
    target.querySelector("textarea, input:not([type=hidden]), select")?.focus();
  } else target?.focus();
  return target;
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") {
    document.querySelector(".account").open = false;
    if (target.matches("input, textarea, select")) target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, textarea, select") || document.querySelector("dialog[open]")) return;
  const chord = afterG ? `g ${key}` : key;
  afterG = chord === "g";
  if (chord === "j" || chord === "k") step(chord === "j" ? 1 : -1);
  else if (chord === "?") document.getElementById("shortcuts").showModal();
  else if (reach(chord)) event.preventDefault();
});
