// Building elements and wording numbers. Text only ever enters the page as text nodes.
"use strict";

const COLOURS = {
  hit: "#3ddc97",
  missed: "#ffc53d",
  false: "#ff5c7a",
  ignored: "#939eae",
  label: "#ffffff",
  region: "#b9c3d2",
  prior: "#5b9dff",
  selected: "#ffd84d",
  learned: "#c792ff",
  pruned: "#ff5c7a",
  priors: "#939eae",
  with_priors: "#5b9dff",
  without_priors: "#c792ff",
};
const SUBJECT_NAMES = {
  with_priors: "Model with priors",
  without_priors: "Model without priors",
  priors: "Priors alone",
};

/** `el("a.card", {href}, child, ...)`. Children that are null or false are left out. */
function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Shows one of the page's templates, and returns its elements by their `data-slot`. */
function mount(name) {
  const view = fill(document.getElementById("view"), document.getElementById(`${name}-view`).content.cloneNode(true));
  return Object.fromEntries([...view.querySelectorAll("[data-slot]")].map((slot) => [slot.dataset.slot, slot]));
}

const swatch = (colour, dashed) => el(dashed ? "i.swatch.dashed" : "i.swatch", { style: `--colour: ${colour}` });
const keyed = (colour, text, dashed) => el("span", {}, swatch(colour, dashed), text);
const terms = (rows) => rows.filter(Boolean).map(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]);
const empty = (text) => el("p.empty", {}, text);

/** Cells are `td` or `th` elements, or else their contents. */
function row(cells, tag = "td") {
  return el(
    "tr",
    {},
    cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : el(tag, {}, cell))),
  );
}
const table = (heads, rows) =>
  el(
    "table",
    {},
    el(
      "thead",
      {},
      heads.map((head) => row(head, "th")),
    ),
    el("tbody", {}, rows),
  );

const whole = (number) => number.toLocaleString("en-US");
const fixed = (number, digits) => (number == null ? "–" : number.toFixed(digits));
const percent = (number, digits = 0) => (number == null ? "–" : `${number.toFixed(digits)}%`);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const mean = (numbers) => (numbers.length ? sum(numbers) / numbers.length : null);
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

const SUPERSEDED = new Error("superseded");
const banner = document.getElementById("error");

/** Shows what went wrong, if anything did. */
async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (error !== SUPERSEDED) fill(banner, error.message).hidden = false;
  }
}

/** Wraps a load, so that its caller is stopped if a later call or another view has taken over meanwhile. */
function latest(load) {
  let calls = 0;
  return async (...parameters) => {
    const [call, caller] = [++calls, view];
    const result = await load(...parameters);
    if (call !== calls || caller !== view) throw SUPERSEDED;
    return result;
  };
}

function debounced(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
