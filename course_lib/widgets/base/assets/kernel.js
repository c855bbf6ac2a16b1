// What a widget does only in a notebook, where its kernel may be busy, restarted or gone.

const PATIENCE_MS = 1000;
const NO_ANSWER = "Python has not answered yet, so this is still the earlier result. "
  + "If the kernel was restarted or stopped, run the cells above and then this one.";

/** Hide the saved picture and its note, which snapshot.py displays after the widget. */
function hideSnapshot(ui) {
  const snapshot = `.dc-snapshot-${ui.model.get("snapshot_key")}`;
  const style = el("style", `${snapshot}, .jp-OutputArea-child:has(${snapshot}) { display: none; }`);
  document.head.append(style);
  ui.cleanUps.push(() => style.remove());
}

/** Fade a result that stays behind the controls, and say why. */
function markStaleResults(ui) {
  const { model } = ui, notice = el("div.dc-notice", { role: "alert" });
  let timer = null;
  ui.body.append(notice);

  function forget() {
    clearTimeout(timer);
    timer = null;
    notice.textContent = "";
    ui.root.classList.remove("dc-stale");
  }
  function compare() {
    const unchanged = ([name, value]) => JSON.stringify(value) === JSON.stringify(model.get(name));
    if (ui.view.standsAlone || Object.entries(model.get("answered")).every(unchanged)) return forget();
    timer ??= setTimeout(() => {
      notice.textContent = NO_ANSWER;
      ui.root.classList.add("dc-stale");
    }, PATIENCE_MS);
  }

  for (const name of Object.keys(model.get("answered"))) ui.listen(name, compare);
  // During a drag every answer is already behind, yet it shows that the kernel is there.
  ui.listen("answered", () => { forget(); compare(); });
  ui.cleanUps.push(forget);
  compare();
}
