// A session's page: it follows the newest event, shows the model's text as it is written, and sends messages.

import { isSignedOut, parse, refresh } from "./live.js";
import { follow } from "./socket.js";

const NEAR_THE_END = 60;
const HIDDEN = /[^\P{C}\n\t]|[\p{Zl}\p{Zp}]/gu;

const { stream, cursor } = document.getElementById("main").dataset;
const scroller = document.getElementById("scroller");
let following = true;
let written = "";
let offset = 0;
let centredOn = null;

const isAtTheEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END;
const label = (hidden) => `⟨U+${hidden.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;

function draw() {
  const draft = document.getElementById("draft");
  if (draft) draft.textContent = written;
  if (following && scroller.dataset.latest) scroller.scrollTop = scroller.scrollHeight;
}

// A large graph scrolls. It moves only when the stage changes, so that it can be explored in between.
function centreOnTheStage() {
  const node = document.querySelector(".graph .current");
  if (!node || node.dataset.id === centredOn) return;
  centredOn = node.dataset.id;
  const frame = node.closest(".drawing");
  const [inner, outer] = [node.getBoundingClientRect(), frame.getBoundingClientRect()];
  frame.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - outer.height / 2);
}

document.addEventListener("correx:refreshing", () => (following = isAtTheEnd()));
document.addEventListener("correx:refreshed", draw);
document.addEventListener("correx:refreshed", centreOnTheStage);
draw();
centreOnTheStage();

follow(`/sessions/${stream}/stream`, cursor, {
  deltas: true,
  isPaused: isSignedOut,
  onFrame(frame) {
    if (frame.type === "inference.started") [written, offset] = ["", 0];
    if (frame.type !== "delta") return;
    // Text that was written before the page opened, or while it was offline, comes with the whole reply.
    written += (frame.offset === offset ? "" : "… ") + frame.text.replace(HIDDEN, label);
    offset = frame.offset + [...frame.text].length;
    following = isAtTheEnd();
    draw();
  },
});

let sending = false;

async function send(chat) {
  const text = chat.elements.text.value;
  const reply = await fetch(location.pathname, { method: "POST", body: new URLSearchParams(new FormData(chat)) });
  const page = parse(await reply.text());
  if (!reply.ok || !page.getElementById("live")) {
    return page.querySelector("main .text")?.textContent ?? "The message was not sent. Sign in again.";
  }
  // More may have been typed in the meantime.
  const { value } = chat.elements.text;
  if (value.startsWith(text)) chat.elements.text.value = value.slice(text.length);
  scroller.scrollTop = scroller.scrollHeight;
  refresh();
  return "";
}

addEventListener("submit", async (event) => {
  if (event.target.id !== "chat") return;
  event.preventDefault();
  if (sending) return;
  sending = true;
  const problem = document.getElementById("chat-problem");
  problem.textContent = await send(event.target).catch(() => "The server did not answer. Look for the message above before you send it again.");
  problem.hidden = !problem.textContent;
  sending = false;
});

addEventListener("keydown", (event) => {
  if (!event.target.matches("#chat textarea")) return;
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
  event.preventDefault();
  event.target.form.querySelector("button").click();
});
