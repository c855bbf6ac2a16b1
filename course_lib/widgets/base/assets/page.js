// Stands in for the kernel on a page. A change of setting looks up one of the stored `variants`, or
// if there are none, waits for `ask(settings)` to give the trace and the verdicts.

async function mountPage(host, { source, state, choices, variants }, ask) {
  const handlers = new Map(), changed = {};
  let asking = false, behind = false;

  const put = (name, value) => {
    state[name] = value;
    handlers.get(`change:${name}`)?.forEach((handler) => handler());
  };
  const take = ({ trace = state.trace, verdicts = [] } = {}) => {
    put("trace", trace);
    put("verdicts", verdicts);
  };
  const fits = ({ settings }) => Object.entries(settings).every(([name, value]) => String(state[name]) === String(value));

  /** One question at a time, so that a drag does not queue a trace for every pixel. */
  async function catchUp() {
    behind = true;
    if (asking) return;
    for (asking = true; behind; ) {
      behind = false;
      take(await ask(changed).catch(({ message }) => ({ verdicts: [{ name: "settings", status: "error", message }] })));
    }
    asking = false;
  }

  const model = {
    choices,
    get: (name) => state[name],
    on: (event, handler) => handlers.set(event, [...(handlers.get(event) ?? []), handler]),
    off: (event, handler) => handlers.set(event, handlers.get(event).filter((other) => other !== handler)),
    set: (name, value) => put(name, (changed[name] = value)),
    save_changes: () => (variants ? take(variants.find(fits)) : catchUp()),
  };
  const module = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  const shell = module.default.mount(model, host);
  shell.root.focus({ preventScroll: true });
  return shell;
}
