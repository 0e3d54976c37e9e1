// Keyboard shortcuts. They move around; none of them decides anything.

let afterG = false;

function step(by) {
  const rows = [...document.querySelectorAll("main a.row")];
  const at = rows.indexOf(document.activeElement);
  rows[Math.min(Math.max(at + by, 0), rows.length - 1)]?.focus();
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
