// What every page of the console loads.

import "./drafts.js";
import "./keys.js";
import "./live.js";
import "./presses.js";

const A_YEAR = 365 * 86400;
const DOUBLE_CLICK_MS = 2000;
const account = document.querySelector(".account");

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  // In a cookie, so that the server can set it before the first paint.
  document.cookie = `correx_theme=${root.dataset.theme}; path=/; max-age=${A_YEAR}; samesite=lax`;
});

document.getElementById("show-shortcuts").addEventListener("click", () => {
  document.getElementById("shortcuts").showModal();
});

addEventListener("click", ({ target }) => {
  if (!account.contains(target)) account.open = false;
});

let submittedAt = -Infinity;

addEventListener("submit", (event) => {
  const { method, dataset } = event.target;
  if ((event.submitter?.formMethod || method) !== "post" || "sendsItself" in dataset) return;
  // The second half of a double click would be told that the request is already settled.
  const isRepeat = event.timeStamp - submittedAt < DOUBLE_CLICK_MS;
  if (isRepeat || (dataset.confirm && !confirm(dataset.confirm))) event.preventDefault();
  else submittedAt = event.timeStamp;
});

addEventListener("change", ({ target }) => {
  if (target.matches("form[role=search] select")) target.form.requestSubmit();
});

// Back brings a page as it was left: with the filters that led away from it, above the rows of the earlier ones.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector("form[role=search]")?.reset());

// An approver may have scrolled down to the buttons by the time that someone writes "stop".
const lastMessage = () => [...document.querySelectorAll("#written blockquote, div#written")].at(-1);
let heard = lastMessage();

document.addEventListener("correx:refreshed", () => {
  if (lastMessage() !== heard) lastMessage()?.scrollIntoView({ block: "center" });
  heard = lastMessage();
});

// A graph that is wider than its frame opens on its start.
for (const start of document.querySelectorAll(".graph:not(:has(.current)) .start")) {
  const frame = start.closest(".drawing");
  const [inner, outer] = [start.getBoundingClientRect(), frame.getBoundingClientRect()];
  frame.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, 0);
}
