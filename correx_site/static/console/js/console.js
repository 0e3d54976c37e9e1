// What every page of the console loads.

import "./keys.js";
import "./live.js";

const A_YEAR = 365 * 86400;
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

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("change", ({ target }) => {
  if (target.matches("form[role=search] select")) target.form.requestSubmit();
});
