// What is typed into a `data-draft` form stays in this tab until the server has taken it. It outlasts a reload,
// a preview, a failed send and a new sign-in. If its field has gone, it is shown at the top of the page.

const TAKEN = "correx_taken";
const main = document.getElementById("main");
const notice = document.getElementById("rescued");
// With the reader's name, as someone else may sign in at this tab.
const keyOf = (path) => `correx:draft ${main.dataset.reader} ${path}`;
const KEY = keyOf(decodeURI(location.pathname));

const load = () => JSON.parse(sessionStorage.getItem(KEY)) ?? {};
const save = (draft) => sessionStorage.setItem(KEY, JSON.stringify(draft));
const forms = () => [...main.querySelectorAll("form[data-draft]")];
const fields = () => forms().flatMap((form) => [...form.elements]).filter(isTyped);
const isTyped = (field) => field.matches("textarea, select, input[type=radio]");
const labelOf = (field) => (field.type === "radio" ? "Choice" : field.labels[0]?.firstChild.textContent.trim());

export const isDrafted = (field) => forms().includes(field.form) && isTyped(field);

// The server sets this cookie on the redirect that follows a form which it has acted on.
function forgetWhatWasTaken() {
  const path = document.cookie.match(`(?:^|; )${TAKEN}=([^;]+)`)?.[1];
  if (!path) return;
  sessionStorage.removeItem(keyOf(decodeURIComponent(path)));
  document.cookie = `${TAKEN}=; path=/; max-age=0`;
}

function restore(field, { value }) {
  if (field.type === "radio") field.checked = field.value === value;
  else if (field.value !== value && (!field.options || [...field.options].some((one) => one.value === value))) {
    field.value = value;
    field.closest("details")?.setAttribute("open", "");
  }
}

function showHomeless(lost) {
  const list = document.getElementById("homeless");
  const parts = lost.flatMap(({ label, shown }) => [
    Object.assign(document.createElement("p"), { className: "hint", textContent: label }),
    Object.assign(document.createElement("pre"), { className: "snippet", textContent: shown }),
  ]);
  // Left alone if it is the same, so that an update does not undo a selection that is being copied.
  if (list.textContent === parts.map((part) => part.textContent).join("")) return;
  list.replaceChildren(...parts);
  notice.hidden = !notice.querySelector("pre");
  if (lost.length) notice.scrollIntoView({ block: "center" });
}

const restored = new WeakSet();

function reconcile() {
  const [draft, present] = [load(), fields()];
  for (const field of present.filter((one) => !restored.has(one))) {
    restored.add(field);
    if (Object.hasOwn(draft, field.name)) restore(field, draft[field.name]);
  }
  const names = new Set(present.map(({ name }) => name));
  showHomeless(Object.keys(draft).filter((name) => !names.has(name)).map((name) => draft[name]));
  document.dispatchEvent(new Event("correx:restored"));
}

function keep(target) {
  const { name, value } = target;
  const shown = target.type === "radio" ? target.labels[0].textContent : (target.selectedOptions?.[0].text ?? value);
  const draft = { ...load(), [name]: { value, shown, label: labelOf(target) } };
  // On a page that answers a form, a box's own text is itself what was typed.
  if (target.type === "textarea" && value === target.defaultValue && !("posted" in main.dataset)) delete draft[name];
  save(draft);
}

function isChanged(field) {
  if (field.type === "radio") return field.checked && !field.defaultChecked;
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((one) => one.defaultSelected));
}

addEventListener("input", ({ target }) => isDrafted(target) && keep(target));

addEventListener("click", ({ target }) => {
  const discarded = target.closest("[data-discards]")?.dataset.discards;
  if (!discarded) return;
  const kept = new Set(fields().filter((field) => !field.closest(discarded)).map(({ name }) => name));
  save(Object.fromEntries(Object.entries(load()).filter(([name]) => kept.has(name))));
  if (!notice.contains(target)) return;
  notice.querySelectorAll("pre, #homeless > *").forEach((part) => part.remove());
  notice.hidden = true;
});

forgetWhatWasTaken();
// On a slow network people type before this script arrives, and that is newer than any draft.
fields().filter(isChanged).forEach(keep);
reconcile();
document.addEventListener("correx:refreshed", reconcile);
// Back and reload then ask for the page, and not whether to send the form again.
if ("posted" in main.dataset) history.replaceState(null, "", location.href);
