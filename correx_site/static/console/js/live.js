// Keeps a page current. The server renders everything: when an event that matters arrives, the page fetches
// itself again and takes over what changed.

import { tick } from "./clock.js";
import { isDrafted } from "./drafts.js";
import { morph } from "./morph.js";
import { follow } from "./socket.js";

const QUIET_MS = 150;
const RETRY_MS = 2000;
const GIVE_UP_MS = 20000;
// For what changes with no event: a workflow file, a provider's health, a notification's delivery.
const POLL_MS = 15000;

const main = document.getElementById("main");
const health = { socket: null, pages: true, signedIn: true };
let fetching = false;
let stale = false;
let heldBack = null;

function report(change) {
  Object.assign(health, change);
  let state = health.socket === null ? "connecting" : "live";
  if (health.socket === false || !health.pages) state = "offline";
  if (!health.signedIn) state = "signed-out";
  document.body.dataset.connection = state;
  const words = { connecting: "Connecting", live: "Live", offline: "Offline", "signed-out": "Signed out" };
  morph(document.getElementById("connection").firstChild, new Text(words[state]));
  lockForms();
}

function lockForms() {
  const usable = ["live", "connecting"].includes(document.body.dataset.connection) && !heldBack;
  for (const button of main.querySelectorAll("button")) {
    if (button.form?.method === "post") button.disabled = !usable;
  }
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export const isSignedOut = () => !health.signedIn;

export function refresh() {
  stale = true;
  if (!fetching) catchUp();
}

async function catchUp() {
  fetching = true;
  while (stale) {
    stale = false;
    const began = performance.now();
    const worked = await fetchPage().catch(() => false);
    report({ pages: worked });
    stale ||= !worked;
    // However fast events come, one page keeps the server busy for at most half of the time.
    const pause = worked ? Math.max(QUIET_MS, performance.now() - began) : RETRY_MS;
    await new Promise((resume) => setTimeout(resume, pause));
  }
  fetching = false;
}

async function fetchPage() {
  const signal = AbortSignal.timeout(GIVE_UP_MS);
  const reply = await fetch(location.href, { redirect: "manual", cache: "no-store", signal });
  health.signedIn = reply.type !== "opaqueredirect" && reply.status !== 403;
  if (!health.signedIn) return true;
  document.getElementById("gone").hidden = reply.status !== 404;
  if (reply.status === 404) return true;
  const page = parse(await reply.text());
  if (!page.getElementById("live")) return false;
  followWhatMattersTo(page);
  receive(page);
  return true;
}

// That can change, as when a session starts children. What passed unheeded meanwhile takes one more fetch.
function followWhatMattersTo(page) {
  const { events, stream } = page.getElementById("main").dataset;
  stale ||= events !== main.dataset.events || stream !== main.dataset.stream;
  Object.assign(main.dataset, { events, stream });
}

// What a person is about to approve is never swapped under them: they are told, and ask for the new version.
function receive(page) {
  const guardOf = (root) => root.querySelector("[data-guard]")?.dataset.guard;
  const newsOf = (root) => root.getElementById("news")?.content;
  const changed = guardOf(page) && guardOf(page) !== guardOf(document);
  const live = document.getElementById("live");
  // A preview stays as it is, unless there is no longer anything to decide.
  if (!guardOf(page)) live.removeAttribute("data-keep");
  const hasNews = "keep" in live.dataset && newsOf(page)?.textContent !== newsOf(document)?.textContent;
  heldBack = changed ? page : null;
  document.dispatchEvent(new Event("correx:refreshing"));
  announce("changed", changed, newsOf(page));
  announce("meanwhile", hasNews && !changed, newsOf(page));
  if (!changed) show(page);
}

function announce(id, isShown, news) {
  const banner = document.getElementById(id);
  const slot = banner.querySelector(".news");
  banner.hidden = !isShown;
  if (isShown && news && slot.textContent !== news.textContent) slot.replaceChildren(news.cloneNode(true));
}

function show(page) {
  tick(page);
  document.title = page.title;
  const drafts = [...main.querySelectorAll("textarea")].filter((box) => box.value !== box.defaultValue && !isDrafted(box));
  for (const id of ["tabs", "pauses", "live"]) morph(document.getElementById(id), page.getElementById(id));
  drafts.filter((box) => !box.isConnected && box.value.trim()).forEach(rescue);
  document.dispatchEvent(new Event("correx:refreshed"));
}

// A form can go while someone types in it: its session ended, say.
function rescue({ value }) {
  const notice = document.getElementById("rescued");
  document.getElementById("homeless").before(Object.assign(document.createElement("pre"), { className: "snippet", textContent: value }));
  notice.hidden = false;
}

document.querySelector("#changed button").addEventListener("click", ({ target }) => {
  const page = heldBack;
  heldBack = null;
  document.dispatchEvent(new Event("correx:refreshing"));
  target.closest("#changed").hidden = true;
  document.getElementById("live").removeAttribute("data-keep");
  show(page);
  lockForms();
  scrollTo(0, 0);
  main.focus();
});

follow("/stream", main.dataset.cursor, {
  isPaused: isSignedOut,
  onFrame(frame) {
    const { events, stream } = main.dataset;
    if ("sequence" in frame && (frame.type.match(events) || frame.session_id === stream)) refresh();
  },
  onState(open) {
    // After a break the page may be behind. During one, a fetch tells an outage from an ended sign-in.
    if (!open || health.socket === false) refresh();
    report({ socket: open });
  },
});
setInterval(() => document.hidden || refresh(), POLL_MS);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
