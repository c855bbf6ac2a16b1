// Plays the deck with reveal.js. A click steps the slide's widget, if it can, before it turns the page.

const widgets = JSON.parse(document.getElementById("widgets").textContent);
const started = new Set(), shells = new Map(), ranges = new Map();
const shown = () => shells.get(Reveal.getCurrentSlide());
let pictureClicked = false;

// The speaker's window holds two more copies of the deck. They pass their keys to the projector's,
// which acts, and tells them how far its widget then is. reveal.js tells them the slide.
const copies = new Set();
const projector = new URLSearchParams(location.search).has("receiver") ? parent.opener : null;

async function start(slide, host) {
  const { name, settings, step } = JSON.parse(host.dataset.start);
  const shell = await mountPage(host, structuredClone(widgets[name]));
  shell.root.blur(); // it has the keys only once it is clicked
  for (const [setting, value] of Object.entries(settings)) shell.set(setting, value);
  const [first, last = Infinity] = (step ?? "0").split("-").map((each) => (each === "last" ? Infinity : Number(each)));
  shell.player.seek(first);
  if (step) ranges.set(shell, [first, last]);
  shells.set(slide, shell);
  // A later step may be taller. The widget never grows back, which would make it jump about.
  new ResizeObserver(() => requestAnimationFrame(() => shrinkToFit(host))).observe(host);
}

function mount(slide) {
  const host = slide?.querySelector(".widget");
  if (!host || started.has(slide)) return;
  started.add(slide);
  start(slide, host);
}

function arrive() {
  shells.forEach((shell) => shell.player.pause());
  document.activeElement.blur();
  pictureClicked = false;
  const slide = Reveal.getCurrentSlide();
  [slide, slide.nextElementSibling, slide.previousElementSibling].forEach(mount);
}

/** Move within the steps that the slide names, if it names any. False if there is nowhere to go. */
function stepWidget(shell, how, by) {
  if (!ranges.has(shell)) return shell[how](by);
  const { player } = shell, end = Math.min(ranges.get(shell)[by > 0 ? 1 : 0], player.last);
  if (by * (end - player.step) <= 0) return false;
  shell[how](by);
  if (by * (end - player.step) < 0) player.seek(end);
  return true;
}

/** An answer comes after the widget's last step, and goes before any step is taken back. */
function move(how, by) {
  const answered = by < 0 && Reveal.availableFragments().prev;
  if (answered || !shown() || !stepWidget(shown(), how, by)) (by > 0 ? Reveal.next : Reveal.prev)();
}

const turn = (by) => Reveal.slide(Math.min(Math.max(0, Reveal.getIndices().h + by), Reveal.getTotalSlides() - 1));
const play = (key, otherwise) => (shown()?.player.last ? shown().player.keys[key]() : otherwise());

const KEYS = {
  PageDown: () => move("click", 1), ArrowRight: () => move("advance", 1), ArrowDown: () => move("advance", 1),
  PageUp: () => move("click", -1), ArrowLeft: () => move("advance", -1), ArrowUp: () => move("advance", -1),
  " ": () => play(" ", () => move("click", 1)), Home: () => play("Home", () => turn(-Infinity)), End: () => play("End", () => turn(Infinity)),
  "]": () => turn(1), "[": () => turn(-1), i: () => turn(-Infinity),
};
const CODES = { 32: " ", 33: "PageUp", 34: "PageDown", 35: "End", 36: "Home", 37: "ArrowLeft", 38: "ArrowUp", 39: "ArrowRight", 40: "ArrowDown", 73: "i", 219: "[", 221: "]" };

function press(key) {
  if (projector) return projector.postMessage({ key }, "*");
  KEYS[key]();
  for (const copy of copies) copy.postMessage({ slide: Reveal.getIndices().h, step: shown()?.player.step }, "*");
}

addEventListener("keydown", (event) => {
  const { key, target } = event, within = target.closest(".widget");
  if (event.ctrlKey || event.metaKey || event.altKey || Reveal.isOverview()) return;
  if (key === "Escape" && within) target.blur();
  else if (!Object.hasOwn(KEYS, key) || isWidgets(event, shown(), pictureClicked) || (within && key === " ")) return;
  else press(key);
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
addEventListener("pointerdown", ({ target }) => (pictureClicked = target.matches("canvas")));

addEventListener("message", ({ data, source }) => {
  if (projector && source === projector && data.step >= 0) shells.get(Reveal.getSlide(data.slide))?.player.seek(data.step);
  if (projector || source?.parent.opener !== window || source.parent === source) return;
  copies.add(source);
  if (Object.hasOwn(KEYS, data.key)) press(data.key);
});
projector?.postMessage({}, "*");

Reveal.on("ready", arrive);
Reveal.on("slidechanged", arrive);
for (const event of ["overviewshown", "pdf-ready"]) Reveal.on(event, () => document.querySelectorAll(".slides section").forEach(mount));
Reveal.initialize({
  width: 1920, height: 1080, margin: 0, minScale: 0.05, maxScale: 10, center: false, scrollActivationWidth: null,
  hash: true, transition: "none", controls: matchMedia("(pointer: coarse)").matches,
  pdfSeparateFragments: false, plugins: [RevealNotes],
  keyboard: projector ? Object.fromEntries(Object.entries(CODES).map(([code, key]) => [code, () => press(key)])) : true,
});
