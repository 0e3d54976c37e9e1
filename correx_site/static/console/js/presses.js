// A press counts only if it was aimed at its button. A button that has just appeared takes none for a moment
// (see `settling` in controls.css). That moment starts again here whenever a button moves or changes its words.

const buttons = () => [...document.querySelectorAll("main button")];

function lookOf(button) {
  const { x, y, width } = button.getBoundingClientRect();
  return `${Math.round(x)} ${Math.round(y)} ${Math.round(width)} ${button.textContent}`;
}

const settlingOf = (button) => button.getAnimations().find(({ animationName }) => animationName === "settling");

function unsettle(button) {
  const settling = settlingOf(button);
  if (settling) settling.currentTime = 0;
}

let looks = new Map();

function remember() {
  looks = new Map(buttons().map((button) => [button, lookOf(button)]));
}

function unsettleChanged() {
  buttons().filter((button) => looks.get(button) !== lookOf(button)).forEach(unsettle);
  remember();
}

// Someone who keeps tapping at one spot has still not read what is there.
addEventListener("pointerdown", ({ clientX, clientY, target }) => {
  for (const button of buttons()) {
    const { left, right, top, bottom } = button.getBoundingClientRect();
    const isHit = left <= clientX && clientX <= right && top <= clientY && clientY <= bottom;
    if (isHit && !button.contains(target) && settlingOf(button)?.playState === "running") unsettle(button);
  }
});

addEventListener("click", () => {
  remember();
  requestAnimationFrame(unsettleChanged);
}, { capture: true });
document.addEventListener("correx:refreshing", remember);
document.addEventListener("correx:refreshed", unsettleChanged);
document.addEventListener("visibilitychange", () => buttons().forEach(unsettle));

// A form's id makes it safe to send twice. Someone who comes back to the form means a new one.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelectorAll("input[data-keep]").forEach((input) => input.removeAttribute("data-keep"));
});
