// Controls that show a part of the state, and change it. `options` are [value, text] pairs.

let isPointing = false;
addEventListener("pointerdown", () => (isPointing = true));
addEventListener("keydown", () => (isPointing = false));

/** After a control was used with the pointer, the arrow keys go back to turning the images. */
const releaseKeys = (control) => isPointing && control.blur();

const field = (name, ...controls) => el("label.field", {}, el("span", {}, name), controls);

function segments(options, value, onChoose) {
  const button = ([option, text]) =>
    el("button", { ariaPressed: option === value, onclick: () => onChoose(option) }, text);
  return options.length > 1 && el("div.segments", {}, options.map(button));
}

function dropdown(name, options, value, onChoose) {
  function onchange({ target }) {
    releaseKeys(target);
    onChoose(options[target.selectedIndex][0]);
  }
  const choices = options.map(([option, text]) => el("option", { selected: option === value }, text));
  return options.length > 1 && field(name, el("select", { onchange, ariaLabel: name }, choices));
}

/** Stays in the page while it is dragged, so `show` moves it when something else has changed the value. */
function slider(name, range, onChoose) {
  const input = el("input", { type: "range", ariaLabel: name, ...range, oninput: () => onChoose(input.valueAsNumber) });
  input.onpointerup = () => releaseKeys(input);
  const output = el("output");
  const show = (value, text) => ([input.value, output.value] = [value, text]);
  return Object.assign(field(name, input, output), { input, show });
}

function toggle(layer, content, aside) {
  const onchange = (event) => update({ [layer]: event.target.checked ? "1" : "0" });
  return el(
    "label.toggle",
    {},
    el("input", { type: "checkbox", name: layer, checked: shows(layer), onchange }),
    content,
    aside,
  );
}

/** Refills an element only if what it shows has changed, and keeps the keyboard's focus on the same control. */
function refill(element, key, build) {
  if (element.shown === JSON.stringify(key)) return;
  element.shown = JSON.stringify(key);
  const controls = () => [...element.querySelectorAll("input, select, button")];
  const focused = controls().indexOf(document.activeElement);
  fill(element, build());
  controls()[focused]?.focus();
}

function splitSegments(onChoose) {
  const splits = Object.keys(about?.splits ?? {});
  return (
    splits.length > 1 && segments([[null, "All"], ...splits.map((split) => [split, split])], chosen.split, onChoose)
  );
}

function subjectDropdown(onChange) {
  const options = about.subjects.map((subject) => [subject, SUBJECT_NAMES[subject]]);
  return dropdown("Show", options, chosen.subject, (subject) => onChange({ subject, threshold: null })); // their scores differ
}

function classDropdown(onChange) {
  const options = [[null, "All classes"], ...about.classes.map((name) => [name, name])];
  return dropdown("Class", options, about.classes[chosen.classId] ?? null, (name) => onChange({ class: name }));
}

const scoreSlider = (onChange) =>
  slider("Score", { min: 0, max: 1, step: 0.01 }, (threshold) => onChange({ threshold }));

/** A result's colour is shown only where the image uses it, as a class may have a similar one. */
const resultKey = (result, text) =>
  el("span", {}, chosen.colouring === "result" && swatch(COLOURS[result], result === "missed"), text);

/** What the colours mean. Of classes, only `classIds` are listed. */
function legend(colouring, classIds) {
  const missed = about.labelled && keyed(colouring === "result" ? COLOURS.missed : COLOURS.label, "missed", true);
  if (colouring === "result") return [keyed(COLOURS.hit, "hit"), missed, keyed(COLOURS.false, "false")];
  if (colouring === "query") return [about.queryKinds.map((kind) => keyed(COLOURS[kind], kind)), missed];
  return [classIds.map((classId) => keyed(about.colours[classId], about.classes[classId])), missed];
}
