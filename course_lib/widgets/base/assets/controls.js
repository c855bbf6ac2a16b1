// Controls for a widget's settings. Each picks from a list of values, so that on a page with no
// kernel it can offer exactly those whose traces were computed beforehand.

class Controls {
  constructor(ui) {
    this.ui = ui;
    this.model = ui.model;
  }

  /** The values that setting `name` can take here, in order, its current value included. */
  numbers(name, values) {
    const offered = this.model.choices ? this.model.choices[name] ?? [] : values;
    return [...new Set([...offered, this.model.get(name)])].sort((a, b) => a - b);
  }

  add(name, field, sync) {
    field.dataset.setting = name;
    this.ui.listen(name, sync);
    sync();
    this.ui.bar.append(field);
    return field;
  }

  slider(name, label, values, format = (value) => value.toFixed(2)) {
    let stops = this.numbers(name, values);
    const input = el("input", { type: "range", "aria-label": label, oninput: () => this.ui.set(name, stops[input.value]) });
    const output = el("output", { "aria-live": "off" });
    return this.add(name, el("label.dc-field", el("span", label), input, output), () => {
      const value = this.model.get(name);
      stops = this.numbers(name, stops);
      Object.assign(input, { max: stops.length - 1, disabled: stops.length < 2 }).value = stops.indexOf(value);
      input.setAttribute("aria-valuetext", (output.textContent = format(value)));
    });
  }

  toggle(name, label) {
    const input = el("input", { type: "checkbox", onchange: () => this.ui.set(name, input.checked) });
    return this.add(name, el("label.dc-field", input, label), () => {
      input.checked = this.model.get(name);
      input.disabled = !this.ui.canSet(name, !input.checked);
    });
  }

  /** A drop-down list of `[value, text]` options. */
  menu(name, label, options) {
    const items = options.map(([value, text]) => el("option", { disabled: this.ui.canSet(name, value) ? null : "" }, text));
    const select = el("select", { "aria-label": label, onchange: () => this.ui.set(name, options[select.selectedIndex][0]) }, items);
    return this.add(name, el("label.dc-field", el("span", label), select), () => {
      select.selectedIndex = options.findIndex(([value]) => value === this.model.get(name));
    });
  }

  /** Buttons that each put a number into a list or take it out. The list is never left empty. */
  chips(name, label, values) {
    const group = el("div.dc-group", { role: "group", "aria-label": label }), buttons = new Map();
    const flipped = (value) => {
      const chosen = this.model.get(name);
      return (chosen.includes(value) ? chosen.filter((v) => v !== value) : [...chosen, value]).sort((a, b) => a - b);
    };
    return this.add(name, el("div.dc-field", el("span", label), group), () => {
      const chosen = this.model.get(name), missing = [...values, ...chosen].filter((value) => !buttons.has(value));
      for (const value of missing) buttons.set(value, el("button", { onclick: () => this.ui.set(name, flipped(value)) }, short(value, 2)));
      if (missing.length) group.replaceChildren(...[...buttons].sort(([a], [b]) => a - b).map(([, button]) => button));
      for (const [value, button] of buttons) {
        button.setAttribute("aria-pressed", chosen.includes(value));
        button.disabled = !flipped(value).length || !this.ui.canSet(name, flipped(value));
      }
    });
  }

  /** Buttons of which at most one is down. They act in the browser alone: `press` marks one. */
  tabs(label, texts, onChoose) {
    const buttons = texts.map((text, i) => el("button", { onclick: () => onChoose(i) }, text));
    this.ui.bar.append(el("div.dc-group", { role: "group", "aria-label": label }, buttons));
    return { buttons, press: (index) => buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === index)) };
  }
}
