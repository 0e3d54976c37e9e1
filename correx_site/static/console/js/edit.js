// An edit that is typed has to be previewed or discarded, whether or not its fold is open.

const boxes = () => [...document.querySelectorAll(".editing textarea")];
// A refused edit comes back as the boxes' own text.
const refused = new Set(document.querySelectorAll(".editing[data-refused] textarea"));
const isEdited = () => boxes().some((box) => refused.has(box) || box.value !== box.defaultValue);
const mark = () => document.body.toggleAttribute("data-edited", isEdited());

addEventListener("input", mark);
addEventListener("pageshow", mark);
document.addEventListener("correx:restored", mark);
mark();

// The server needs the boxes only to see an edit, and a long file would take the form past its limit.
addEventListener("formdata", ({ formData }) => {
  const decision = formData.get("decision");
  if (decision === "reject" || (decision === "approve" && !isEdited())) boxes().forEach(({ name }) => formData.delete(name));
});
