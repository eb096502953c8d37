// What is being shown. It lives in the address, as `#VIEW?KEY=VALUE&...`, so every view has a link.

let about = null; // the dataset's classes and splits; null while the server is opening it
let state = {};
let view = null; // what shows `state.view`: its `change()` follows the state, and its `reload()` the data

function link(changes = {}) {
  const { view: name, ...rest } = { ...state, ...changes };
  const query = new URLSearchParams(Object.entries(rest).filter(([, value]) => value != null && value !== ""));
  return `#${name}${String(query) && `?${query}`}`;
}

let knownAddress;

function readAddress() {
  knownAddress = location.hash;
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  state = { ...Object.fromEntries(new URLSearchParams(query)), view: name };
}

function writeAddress() {
  if (!about || location.hash !== knownAddress) return; // the address has yet to be followed
  history.replaceState(null, "", link());
  knownAddress = location.hash;
}
const writeAddressSoon = debounced(writeAddress, 100); // browsers limit how often it may change

/** Changes the present view, without a step in the history. */
function update(changes) {
  Object.assign(state, changes);
  writeAddressSoon();
  banner.hidden = true;
  showTabs();
  attempt(view.change);
}

function go(changes) {
  writeAddress();
  location.hash = link(changes);
}

/** An address may have been typed, or come from another dataset, so each part of it has a default. */
const oneOf = (value, options) => (options.includes(value) ? value : options[0]);
const numberIn = (value, low, high) =>
  value != null && value !== "" && value >= low && value <= high ? Number(value) : null;

const SORTS = {
  name: "File name",
  missed: "Most missed",
  false: "Most false",
  mistakes: "Most mistakes",
  masks: "Worst masks",
};

const chosen = {
  get subject() {
    return oneOf(state.subject, about.subjects);
  },
  get isModel() {
    return this.subject !== "priors";
  },
  get split() {
    return oneOf(state.split, [null, ...Object.keys(about?.splits ?? {})]);
  },
  get classId() {
    return about.classes.includes(state.class) ? about.classes.indexOf(state.class) : null;
  },
  get threshold() {
    return Math.round(100 * (numberIn(state.threshold, 0, 1) ?? about.thresholds[this.subject])) / 100;
  },
  get sorts() {
    return ["name", ...(about.labelled ? ["missed", "false", "mistakes"] : []), ...(this.isModel ? [] : ["masks"])];
  },
  get sort() {
    return oneOf(state.sort, this.sorts);
  },
  get colourings() {
    return ["class", ...(about.labelled ? ["result"] : []), ...(this.isModel ? ["query"] : [])];
  },
  get colouring() {
    const isAboutMistakes = this.isModel || !["name", "masks"].includes(this.sort);
    return oneOf(state.colour ?? (isAboutMistakes && "result"), this.colourings);
  },
  get query() {
    const { subject, threshold, split, classId, sort } = this;
    return { subject, threshold, split, class_id: classId, name: state.name ?? "", sort };
  },
};

/** Whether a layer of the image view is on. */
function shows(layer) {
  if (state[layer] != null) return state[layer] === "1";
  return layer === "boxes" ? chosen.isModel : layer !== "vertices" && layer !== "masks";
}

/** The server numbers images through the splits in turn. A link says `val-17`, which outlives --split and --limit. */
function idOf(number) {
  for (const [split, size] of Object.entries(about.splits)) {
    if (number < size) return `${split}-${number}`;
    number -= size;
  }
}

function numberOf(id) {
  const [, wanted, index] = id?.match(/^(\w+)-(\d+)$/) ?? [];
  let first = 0;
  for (const [split, size] of Object.entries(about.splits)) {
    if (split === wanted && index < size) return first + Number(index);
    first += size;
  }
  return null;
}

const splitOf = (number) => idOf(number).split("-")[0];
