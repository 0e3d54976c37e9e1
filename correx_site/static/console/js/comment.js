// Previewing an edit or a grant, or going back from one, loads the page again. The comment comes along.

const KEY = "correx:comment";
const box = () => document.getElementById("comment");
// With the reader's name, as someone else may sign in at this tab.
const owner = `${document.getElementById("head").dataset.reader} ${location.pathname}`;
const kept = JSON.parse(sessionStorage.getItem(KEY));

if (kept?.owner === owner && box()?.value === "") box().value = kept.text;

addEventListener("input", ({ target }) => {
  if (target === box()) sessionStorage.setItem(KEY, JSON.stringify({ owner, text: target.value }));
});

addEventListener("submit", ({ target, submitter }) => {
  if (target.id === "decision" && ["approve", "reject"].includes(submitter?.value)) sessionStorage.removeItem(KEY);
});
