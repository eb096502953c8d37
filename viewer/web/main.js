// Picks the view, follows the server's progress, and hands out key presses.

const VIEWS = { overview: overviewView, gallery: galleryView, image: imageView, run: runView };
const POLL_MILLISECONDS = { opening: 250, reading: 1000, done: 3000 };

let mounted = null;
let isCutOff = false;

/** The first is where the page opens. */
function tabs() {
  if (!about) return { overview: "Priors" };
  const hasModel = about.subjects.some((subject) => subject !== "priors");
  return {
    ...(hasModel && { run: "Model" }),
    ...(about.subjects.includes("priors") && { overview: "Priors" }),
    gallery: "Gallery",
  };
}

function showTabs() {
  const current = state.view === "image" ? "gallery" : state.view;
  const target = (name) =>
    name === "gallery"
      ? link({ view: name, id: null, zoom: null, layer: null })
      : `#${name}${chosen.split ? `?split=${chosen.split}` : ""}`;
  fill(
    document.getElementById("tabs"),
    Object.entries(tabs()).map(([name, title]) =>
      el("a", { href: target(name), ariaCurrent: name === current }, title),
    ),
  );
}

function showStatus() {
  const total = sum(Object.values(about?.splits ?? {}));
  const reading = about && [
    `Read ${whole(about.read)} of ${counted(total, "image")}`,
    el("progress", { value: about.read, max: total }),
  ];
  const done = embedded ? `A static copy with ${counted(source.sampleSize, "image")}` : counted(total, "image");
  fill(
    document.getElementById("status"),
    !about ? ["Opening the dataset", el("progress", { value: 0 })] : about.done ? done : reading,
  );
  fill(document.getElementById("dataset"), about?.name);
  document.title = about ? `${about.name} · DAMM` : "DAMM";
}

function route() {
  banner.hidden = true;
  readAddress();
  // Until the dataset is open there is only the overview. The address is left alone, and is followed afterwards.
  state.view = oneOf(state.view, [...Object.keys(tabs()), ...(about ? ["image"] : [])]);
  if (state.view !== mounted) {
    dropPlots();
    scrollTo(0, 0);
    [mounted, view] = [state.view, VIEWS[state.view]()];
  }
  showTabs();
  return attempt(view.change);
}

async function poll() {
  const before = about;
  const wasCutOff = isCutOff;
  await attempt(async () => {
    isCutOff = true;
    const now = await source.about();
    isCutOff = false;
    const mayBeAnotherServer = wasCutOff || (before && !(now?.version >= before.version));
    if (mayBeAnotherServer) return location.reload();
    // The best threshold drifts while images are read, but a slider should not move by itself.
    if (before && !now.done && ["gallery", "image"].includes(mounted)) now.thresholds = before.thresholds;
    about = now;
    showStatus();
    if (!view || (about && !before)) await route();
    else if (about?.version !== before?.version) await view.reload();
  });
  if (!embedded) setTimeout(poll, POLL_MILLISECONDS[!about ? "opening" : about.done ? "done" : "reading"]);
}

addEventListener("hashchange", route);
addEventListener("click", (event) => event.target.closest("a") && writeAddress()); // so that Back returns to just this
addEventListener("keydown", (event) => {
  const isArrow = event.key.startsWith("Arrow");
  const isBusy = event.target.matches(isArrow ? "[type=search], [type=range], select" : "[type=search], select");
  const action = view?.keys?.[isArrow && event.shiftKey ? `Shift ${event.key}` : event.key];
  if (!action || isBusy || event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph")))
    return;
  event.preventDefault();
  action();
});
addEventListener("DOMContentLoaded", poll);
