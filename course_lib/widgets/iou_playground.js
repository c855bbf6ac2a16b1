export default defineWidget((ui) => {
  const stage = new Stage(ui, "Two boxes, A and B, that can be dragged and resized");
  const sums = el("div.dc-column"), { snap } = ui.trace;
  ui.column(stage.node, stage.legend(["A", "blue"], ["B", "orange", "dashed"], ["intersection (hatched)", "green"]));
  ui.column(sums);
  ui.body.classList.add("dc-even");
  ui.hint.textContent = "Drag a box or its edge · arrows move · Shift+arrows resize · A, B choose";

  const boxes = Object.assign(new MovableBoxes(ui, stage, "boxes", { snap, least: 0, sides: true }), { chosen: 1 });
  const digits = Math.max(1, -Math.round(Math.log10(snap))), n = (value) => short(value, digits), area = (value) => short(value, 2 * digits);
  const choose = (index) => ui.set("boxes", ui.trace.presets[index][1]);
  const presets = ui.controls.tabs("Pairs to try", ui.trace.presets.map(([name]) => name), choose);
  const preset = () => ui.trace.presets.findIndex(([, pair]) => boxes.are(pair));
  const pick = (index) => () => { boxes.chosen = index; ui.redraw(); };

  function advance(by) {
    const next = Math.max(0, preset()) + by, exists = next in ui.trace.presets;
    if (exists) choose(next);
    return exists;
  }

  function drawBoxes(o) {
    stage.show();
    const styles = [["blue", "solid"], ["orange", "dashed"]];
    boxes.all.forEach((box, i) => stage.fill(box, styles[i][0], 0.14));
    if (o.intersection > 0) {
      stage.fill(o.box, "green", 0.2);
      stage.hatch(o.box, "green");
    }
    boxes.all.forEach((box, i) => stage.box(box, styles[i][0], { line: styles[i][1] }));
    boxes.drawHandles();
    boxes.all.forEach((box, i) => stage.label("AB"[i], box, styles[i][0]));
  }

  function drawSums(trace, o) {
    const [a, b] = boxes.all, A = (text) => tinted("blue", text), B = (text) => tinted("orange", text), I = () => tinted("green", area(o.intersection));
    const row = (name, working, result) => el("tr", { "data-row": name }, el("th", { style: "width: 9.3em" }, name), el("td", working), el("td.dc-number", result));
    const side = (name, axis, value) => {
      const [low, high] = [axis, axis + 2], edge = (i, fromA) => (fromA ? A : B)(n(o.box[i]));
      const working = ["max(0, ", edge(high, a[high] <= b[high]), " − ", edge(low, a[low] >= b[low]), ")"];
      return row(name, working, o.box[high] < o.box[low] ? [el("small", tinted("red", "clamped ")), "0"] : n(value));
    };
    const size = ([x1, y1, x2, y2]) => `${n(x2 - x1)} × ${n(y2 - y1)}`;
    const card = (name, value, text, colour) => el("div.dc-card", { "data-row": name },
      el("div.dc-note", name), el("div.dc-big", text), meter(value, colour, 0.5));
    const answered = boxes.are(trace.asked) && trace.yours != null, wrong = answered && Math.abs(trace.yours - o.iou) > 1e-4;
    sums.replaceChildren(
      el("div.dc-legend", el("span", A("A"), ` (${a.map(n).join(", ")})`), el("span", B("B"), ` (${b.map(n).join(", ")})`)),
      el("table",
        side("overlap width", 0, o.width), side("overlap height", 1, o.height),
        row("intersection", `${n(o.width)} × ${n(o.height)}`, I()),
        row("area of A", size(a), A(area(o.areaA))), row("area of B", size(b), B(area(o.areaB))),
        row("union", [A(area(o.areaA)), " + ", B(area(o.areaB)), " − ", I()], area(o.union)),
        row("ratio", [I(), ` ÷ ${area(o.union)}`], o.iou.toFixed(3))),
      el("div.dc-cards", card("IoU", o.iou, o.iou.toFixed(3), "green"),
        trace.asked && card("your pair_iou", answered ? trace.yours : 0,
          answered ? `${trace.yours.toFixed(3).replace("-", "−")} ${wrong ? "≠" : "✓"}` : "–", wrong ? "red" : "green")));
  }

  function tell(o) {
    const gaps = [[o.box[2] - o.box[0], "width"], [o.box[3] - o.box[1], "height"]].filter(([gap]) => gap < 0);
    if (gaps.length === 2) return `The boxes are apart in both directions. Unclamped, ${n(gaps[0][0])} × ${n(gaps[1][0])} would be a positive area, so each side is clamped by itself. IoU is 0.`;
    if (gaps.length) return `The boxes are apart: the overlap's ${gaps[0][1]} comes out as ${n(gaps[0][0])} and is clamped to 0. IoU is 0, however wide the gap.`;
    if (o.union === 0) return "Neither box has any area, so there is nothing to divide by. IoU is defined as 0.";
    if (o.intersection === 0) return "The boxes touch but share no area, so IoU is 0.";
    const iou = o.iou.toFixed(3), inside = boxes.all.findIndex((box) => String(box) === String(o.box));
    if (o.iou === 1) return "The boxes are the same, so the intersection is the union and IoU is 1.";
    if (inside >= 0) return `${"AB"[inside]} lies inside ${"BA"[inside]}, so IoU is the ratio of their areas, ${iou}, wherever inside it sits.`;
    const [a, b] = boxes.all, away = b[0] + b[2] >= a[0] + a[2] ? snap : -snap;
    const moved = overlapOf(a, b.map((edge, i) => (i % 2 ? edge : edge + away))).iou;
    return `The boxes share ${area(o.intersection)} of the ${area(o.union)} square pixels that they cover, so IoU is ${iou}. `
      + `With B ${plural(snap, "pixel")} further ${away > 0 ? "right" : "left"} it would be ${moved.toFixed(3)}.`;
  }

  return {
    advance,
    standsAlone: !ui.trace.asked,
    reveal: choose,
    keys: () => ({
      ArrowLeft: boxes.nudge(-snap, 0), ArrowRight: boxes.nudge(snap, 0), ArrowUp: boxes.nudge(0, -snap), ArrowDown: boxes.nudge(0, snap),
      a: pick(0), A: pick(0), b: pick(1), B: pick(1), Home: () => choose(0), PageDown: () => advance(1), PageUp: () => advance(-1),
    }),
    draw(trace) {
      const o = overlapOf(...boxes.all);
      presets.press(preset());
      trace.presets.forEach(([name, , fails], i) => (presets.buttons[i].textContent = fails && trace.yours != null ? `${name} ≠` : name));
      drawBoxes(o);
      drawSums(trace, o);
      return tell(o);
    },
  };
});
