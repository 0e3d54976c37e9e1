// Brings part of the page up to date with a fresh copy from the server, touching only what differs.
// Focus, selection, scroll position, open folds and typed text all survive.

// The person at the page decides these, not the server.
const THEIRS = ["open", "checked", "selected"];

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
  } else if (!old.matches("[data-keep], textarea")) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (THEIRS.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
}

const idOf = (node) => node.getAttribute?.("id") ?? "";
const kindOf = (node) => `${node.nodeName}#${idOf(node)}`;

// A child is paired with the next old one of the same tag and id. A pair stays where it is while the rest
// come and go around it, because moving an element takes away its focus.
function morphChildren(old, fresh) {
  const waiting = new Map();
  [...old.childNodes].forEach((node, place) => {
    if (!waiting.has(kindOf(node))) waiting.set(kindOf(node), []);
    waiting.get(kindOf(node)).push({ node, place });
  });
  const wanted = [...fresh.childNodes].map((node) => ({ node, pair: waiting.get(kindOf(node))?.shift() }));
  for (const unpaired of waiting.values()) unpaired.forEach(({ node }) => node.remove());

  let previous = null;
  let reached = -1;
  for (const { node, pair } of wanted) {
    const next = pair?.node ?? node;
    if (pair && node.nodeType === Node.ELEMENT_NODE && pair.place > reached) {
      reached = pair.place;
    } else if (next !== (previous ? previous.nextSibling : old.firstChild)) {
      if (previous) previous.after(next);
      else old.prepend(next);
    }
    if (pair) morph(next, node);
    previous = next;
  }
}
