// Formgrader's lists know only "graded" and a number. Add what the server knows besides.
const ROWS = ["Submission", "SubmittedNotebook", "StudentSubmission", "StudentSubmittedNotebook"];

for (const View of ROWS.map((row) => window[`${row}UI`])) {
  if (!View) continue;
  const render = View.prototype.render;
  View.prototype.render = function () {
    render.call(this);
    const { status, has_score: hasScore, penalty, notes } = this.model.attributes;
    if (!status || status === "missing") return;
    if (!hasScore) this.$score.text(status);
    else if (penalty) this.$score.append(label(`late −${penalty}`, "default"));
    if (status === "unreadable") this.$status?.empty().append(label(status, "danger"));
    else if (notes.length) this.$score.append(label("needs a look", "warning", notes.join("; ")));
  };
}

function label(text, tone, title = "") {
  const className = `label label-${tone}`;
  const span = Object.assign(document.createElement("span"), { className, title });
  span.textContent = text;
  span.style.marginLeft = "0.4em";
  return span;
}
