// Small builders for the page's elements. Strings always become text nodes, never markup.

/** An element: `el("td.dc-number", { title: "IoU" }, "0.50")`. The attributes are optional. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

/** `replaceChildren` for children without listeners. It keeps what is unchanged, which need not be laid out again. */
function renew(parent, children) {
  const old = [...parent.childNodes];
  if (old.length !== children.length) return parent.replaceChildren(...children);
  children.forEach((fresh, i) => {
    const node = old[i], names = node.getAttributeNames?.();
    if (node.isEqualNode(fresh)) return;
    if (!names || node.nodeName !== fresh.nodeName || String(names) !== String(fresh.getAttributeNames())) return node.replaceWith(fresh);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    renew(node, [...fresh.childNodes]);
  });
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const range = (start, stop) => Array.from({ length: Math.max(0, stop - start) }, (_, i) => start + i);
const plural = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const inWords = (items) => new Intl.ListFormat("en-GB").format(items);
const sumOf = (values) => values.reduce((total, value) => total + value, 0);

/** A number with at most `digits` decimals and a true minus sign. */
const short = (value, digits = 1) => String(+value.toFixed(digits)).replace("-", "−");

/** `value` to two decimals, or to as many as it takes to tell it from `threshold`. */
function beside(value, threshold) {
  const digits = range(2, 7).find((d) => value.toFixed(d) !== threshold.toFixed(d));
  return value.toFixed(digits ?? 2);
}

/** The indices of at most `size` of `count` rows, placed so that row `focus` is among them. */
function windowAround(focus, count, size) {
  const start = clamp(focus - Math.floor(size / 2), 0, Math.max(0, count - size));
  return range(start, Math.min(count, start + size));
}

const tinted = (colour, ...text) => el("b", { style: `color: var(--${colour})` }, ...text);

/** A bar filled to `value` in 0..1, with a tick at `mark` if one is given. */
function meter(value, colour, mark = null) {
  return el("div.dc-meter", { style: `color: var(--${colour})` },
    el("div", { style: `width: ${100 * clamp(value, 0, 1)}%` }),
    mark != null && el("i", { style: `left: ${100 * mark}%` }));
}

/** A table from header texts and `tr` elements. */
const table = (headers, rows) =>
  el("table", el("tr", headers.filter((text) => text !== false).map((text) => el("th", text))), rows);

/** A row of cards, from `[name, count]` pairs. A third item is the name for a count of 1. */
const tallies = (counts) => counts.map(([name, count, one = name]) =>
  el("div.dc-card", { "data-count": name }, el("b", count.toLocaleString("en")), el("span.dc-note", ` ${count === 1 ? one : name}`)));
