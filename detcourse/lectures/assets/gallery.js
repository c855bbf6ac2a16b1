// Shows one section at a time. All are in one document, because a browser leaves full screen when
// it loads another.

const sections = [...document.querySelectorAll("main > section")], shells = new Map(), started = new Set();
let current = null, pictureClicked = false;

function loadScript(slug) {
  return new Promise((resolve, reject) => document.head.append(Object.assign(document.createElement("script"), {
    src: `${slug}.js`,
    onload: () => resolve(window.demos[slug]),
    onerror: () => reject(new Error(`${slug}.js is missing, or detcourse demo has stopped`)),
  })));
}

async function askServer(slug, settings) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(settings) };
  const response = await fetch(slug, request).catch(() => null);
  if (!response) throw new Error("detcourse demo has stopped, so this setting cannot be shown.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function mount(section) {
  const host = section.querySelector(".widget");
  if (!host || started.has(section)) return;
  started.add(section);
  host.replaceChildren();
  try {
    const data = await loadScript(section.id);
    if (data.error) throw new Error(data.error);
    shells.set(section, await mountPage(host, data, (settings) => askServer(section.id, settings)));
    // A later step may be taller. The widget never grows back, which would make it jump about.
    new ResizeObserver(() => requestAnimationFrame(shrink)).observe(host);
  } catch (error) {
    host.textContent = `This demo cannot be shown: ${error.message}.`;
    started.delete(section);
  }
}

/** A phone scrolls instead. */
function shrink() {
  const host = current.querySelector(".widget");
  if (host && innerWidth >= 700 && innerHeight >= 500) shrinkToFit(host);
}

function fit() {
  current.querySelector(".widget")?.removeAttribute("style");
  shrink();
}

function show() {
  shells.get(current)?.player.pause();
  current = sections.find(({ id }) => `#${id}` === location.hash) ?? sections[0];
  for (const section of sections) section.hidden = section !== current;
  document.getElementById("place").textContent = current.dataset.place;
  pictureClicked = false;
  shells.get(current)?.root.focus({ preventScroll: true });
  fit();
  mount(current);
}

function go(index) {
  if (!sections[index]) return;
  location.hash = sections[index].id;
  show(); // now, as the next key may come before the hashchange event
}

const turn = (by) => go(sections.indexOf(current) + by);
const advance = (by) => shells.get(current)?.advance(by) || turn(by);
const click = (by) => shells.get(current)?.click(by) || turn(by);

const KEYS = {
  PageDown: () => click(1), ArrowRight: () => advance(1), PageUp: () => click(-1), ArrowLeft: () => advance(-1),
  "]": () => turn(1), "[": () => turn(-1), i: () => go(0),
  f: () => (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen()),
  t: () => { document.body.classList.toggle("with-points"); fit(); },
};

addEventListener("keydown", (event) => {
  const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || isWidgets(event, shells.get(current), pictureClicked)) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}, { capture: true });
addEventListener("pointerdown", ({ target }) => (pictureClicked = target.matches("canvas")));
for (const button of document.querySelectorAll("nav button")) {
  button.addEventListener("mousedown", (event) => event.preventDefault()); // the widget keeps the keyboard
  button.addEventListener("click", KEYS[button.dataset.key]);
}
addEventListener("hashchange", () => location.hash === `#${current.id}` || show());
addEventListener("resize", fit);
// Neither a 4:3 screen nor a phone has room to spare for the talking points.
document.body.classList.toggle("with-points", innerWidth > 1.5 * innerHeight && innerHeight >= 500);
show();
