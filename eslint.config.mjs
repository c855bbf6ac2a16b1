import { readdirSync, readFileSync } from "node:fs";
import js from "@eslint/js";
import globals from "globals";

/** The scripts that are older than this linter. Every other one is linted: add none here. */
const UNLINTED = [
  "course_lib/widgets/anchor_explorer.js",
  "course_lib/widgets/assignment_stepper.js",
  "course_lib/widgets/bitmask_stepper.js",
  "course_lib/widgets/cell_inspector.js",
  "course_lib/widgets/error_browser.js",
  "course_lib/widgets/every_rule.js",
  "course_lib/widgets/focal_shares.js",
  "course_lib/widgets/grid_targets.js",
  "course_lib/widgets/hungarian_stepper.js",
  "course_lib/widgets/iou_playground.js",
  "course_lib/widgets/latency_frontier.js",
  "course_lib/widgets/level_owners.js",
  "course_lib/widgets/loss_race.js",
  "course_lib/widgets/negative_miner.js",
  "course_lib/widgets/nms_stepper.js",
  "course_lib/widgets/peak_decoder.js",
  "course_lib/widgets/point_levels.js",
  "course_lib/widgets/pr_builder.js",
  "course_lib/widgets/prior_picker.js",
  "course_lib/widgets/proposal_funnel.js",
  "course_lib/widgets/query_attention.js",
  "course_lib/widgets/region_merger.js",
  "course_lib/widgets/roi_explorer.js",
  "course_lib/widgets/base/assets/controls.js",
  "course_lib/widgets/base/assets/dragging.js",
  "course_lib/widgets/base/assets/drawing.js",
  "course_lib/widgets/base/assets/elements.js",
  "course_lib/widgets/base/assets/page.js",
  "course_lib/widgets/base/assets/player.js",
  "course_lib/widgets/base/assets/shell.js",
  "course_lib/widgets/soft_nms_stepper.js",
  "course_lib/widgets/top_down_path.js",
];

// `bundle` joins the shared scripts and a widget's own into one module, so they share their names.
const SHARED = "course_lib/widgets/base/assets/";
const folder = new URL(SHARED, import.meta.url);
const sharedNames = readdirSync(folder)
  .filter((name) => name.endsWith(".js"))
  .flatMap((name) => [...readFileSync(new URL(name, folder), "utf8").matchAll(/^(?:class|const|function) (\w+)/gm)])
  .map(([, name]) => [name, "readonly"]);

export default [
  { ignores: [...UNLINTED, ".*/", "**/site-packages/", "build/", "dist/", "my-course/", "site/"] },
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["eslint.config.mjs"], languageOptions: { globals: globals.node } },
  { files: ["course_lib/widgets/**/*.js"], languageOptions: { globals: Object.fromEntries(sharedNames) } },
  {
    files: ["detcourse/lectures/assets/gallery.js", "detcourse/slides/assets/*.js"], // each follows these in its page
    languageOptions: { globals: Object.fromEntries(["mountPage", "isWidgets", "shrinkToFit", "Reveal", "RevealNotes"].map((name) => [name, "readonly"])) },
  },
  {
    files: [`${SHARED}*.js`, "detcourse/lectures/assets/projecting.js"], // what they declare at the top level is used by other files
    languageOptions: { sourceType: "script" },
    rules: { "no-redeclare": ["error", { builtinGlobals: false }], "no-unused-vars": ["error", { vars: "local" }] },
  },
];
