// How good the priors are. While the dataset is being opened, there are only the cache's own figures.

const SIZES = ["small", "medium", "large"];

function coverageLine(figures) {
  if (!figures.splits) {
    return `The cache holds ${counted(figures.cached, "image")}. These figures are from ${whole(figures.polygons.images)} of them; recall follows once the dataset is open.`;
  }
  const parts = Object.entries(figures.splits).map(
    ([name, split]) => `${name} ${whole(split.cached)} of ${whole(split.images)}`,
  );
  const scope = figures.read < figures.images ? " so far, in random order" : "";
  return `These figures cover ${counted(figures.cached, "image")}${scope}: ${parts.join(", ")}.`;
}

function statCards(figures) {
  const { polygons, best } = figures;
  const stat = (name, value, note) => el("div.stat", {}, el("h3", {}, name), el("b", {}, value), el("p", {}, note));
  const later = !figures.splits
    ? "opening the dataset…"
    : !figures.objects && (figures.cached ? "needs labels" : "needs priors");
  return [
    figures.splits
      ? stat(
          "Cached",
          percent(figures.read ? Math.floor((100 * figures.cached) / figures.read) : null),
          `${whole(figures.cached)} of ${counted(figures.read, "image")}${figures.read < figures.images ? " read" : ""}`,
        )
      : stat("Cached", whole(figures.cached), "images"),
    stat(
      "Priors an image",
      fixed(polygons.images ? polygons.count / polygons.images : null, 1),
      `${fixed(polygons.mean_vertices, 0)} vertices each`,
    ),
    stat("Recall", percent(figures.recall, 1), later || `of ${counted(figures.objects, "object")}`),
    stat(
      "Precision",
      percent(figures.precision, 1),
      later || (figures.priors ? `${percent(best.precision)} from a score of ${fixed(best.threshold, 2)}` : "no priors"),
    ),
    stat(
      "Mask quality",
      fixed(polygons.mean_quality && polygons.mean_quality / 100, 2),
      `${counted(polygons.fallbacks, "fallback polygon")}`,
    ),
    stat(
      "Polygon IoU",
      fixed(figures.polygon_iou && figures.polygon_iou / 100, 2),
      later || (sum(polygons.ious) ? `on ${counted(sum(polygons.ious), "found object")}` : "needs the dataset's masks"),
    ),
  ];
}

function adviceList({ advice }) {
  if (!advice?.length)
    return empty(advice ? "Nothing in these figures calls for a change." : "Advice follows once the dataset is open.");
  const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? el("kbd", {}, part) : part));
  return advice.map(({ kind, title, text, option }) =>
    el(
      "article",
      {},
      el(
        "div",
        {},
        el("b", {}, title),
        el("p", {}, ["uncached", "unreadable", "no_segmenter"].includes(kind) ? withCode(text) : text),
      ),
      option && el("code", { title: "An option of damm precompute" }, option),
    ),
  );
}

function settingsList({ id, proposer, segmenter, tiling, polygons, phrases }) {
  const asked = Object.entries(phrases).filter(([name, own]) => own.join() !== name.toLowerCase());
  const prompts = asked
    .slice(0, 6)
    .map(([name, own]) => `${name}: ${own.join(" or ")}`)
    .join("; ");
  return terms([
    ["Proposer", proposer.model],
    ["Kept", `scores from ${proposer.threshold}, at most ${proposer.max_priors} an image`],
    ["Phrases", asked.length ? prompts + (asked.length > 6 ? "; …" : "") : "the classes' names"],
    [
      "Tiling",
      tiling.mode === "never"
        ? "never"
        : `${tiling.mode}, up to ${tiling.max_tiles} tiles, ${percent(100 * tiling.overlap)} overlap`,
    ],
    ["Segmenter", segmenter.model],
    ["Polygons", `up to ${polygons.max_vertices} vertices in ${counted(polygons.max_parts, "part")}`],
    ["Variant", el("code", {}, id)],
  ]);
}

/** All that can be said of the classes without labels. */
function countTable({ per_class: perClass, cached }) {
  const line = (name, classId) => {
    const href = link({ view: "gallery", subject: "priors", class: name });
    const { priors } = perClass[name];
    return row([el("a", { href }, swatch(about.colours[classId]), name), whole(priors), fixed(priors / cached, 1)]);
  };
  return table([["Class", "Priors", "In an image"]], about.classes.map(line));
}

function classTable(figures, atBest) {
  const share = (value) => el("td.share", { style: `--share: ${(value ?? 0) / 100}` }, percent(value));
  const line = (name, own, classId) => {
    const at = atBest ? own.best : own;
    const threshold = atBest ? own.best.threshold : 0;
    const href = link({
      view: "gallery",
      subject: "priors",
      class: about.classes[classId],
      threshold,
      sort: "missed",
      page: null,
    });
    const rates = (rate) => [el("td.gap"), share(at[rate]), ...SIZES.map((size) => share(at.by_size[size][rate]))];
    const isShared = own.has_own_threshold === false;
    const best = el(
      isShared ? "td.muted" : "td",
      { title: isShared ? "Too few objects or hits: the threshold of all classes" : "" },
      own.objects && own.priors ? fixed(own.best.threshold, 2) : "–",
    );
    const title = el(
      "a",
      { href, title: `${name}: see its misses` },
      classId != null && swatch(about.colours[classId]),
      name,
    );
    return row([
      title,
      whole(own.objects),
      whole(at.priors),
      ...rates("recall"),
      ...rates("precision"),
      best,
      fixed(own.polygon_iou && own.polygon_iou / 100, 2),
    ]);
  };
  const group = (text, colSpan) => el("th", { colSpan }, text);
  const sizes = [el("th"), "all", ...SIZES];
  const total = line("All classes", figures);
  total.className = "total";
  return table(
    [
      [group("", 4), group("Recall", 4), "", group("Precision", 4), group("", 2)],
      ["Class", "Objects", "Priors", ...sizes, el("th"), ...sizes.slice(1), "Best threshold", "Polygon IoU"],
    ],
    [total, about.classes.map((name, classId) => line(name, figures.per_class[name], classId))],
  );
}

function plotPriors(slots, figures, atBest) {
  const { polygons, curve, objects } = figures;
  const rates = objects ? ["recall", "precision"] : [];
  const [noLabels, noMasks] = figures.splits
    ? ["This needs labels.", "This needs labels with masks."]
    : Array(2).fill("Opening the dataset…");
  const bySize = (atBest ? figures.best : figures)?.by_size;
  const [threshold, hasBest] = [figures.best?.threshold, figures.recall > 0];
  const histogram = (slot, counts, place, xaxis, otherwise, color) => {
    const bars = {
      type: "bar",
      x: counts.map((_, index) => place(index)),
      y: counts,
      marker: { color },
      hovertemplate: "%{y:,}<extra></extra>",
    };
    return plot(slot, sum(counts) ? [bars] : [], { xaxis: { showgrid: false, ...xaxis }, bargap: 0.12 }, otherwise);
  };
  const shares = (slot, counts, ...rest) =>
    histogram(slot, counts, (index) => (index + 0.5) / counts.length, { range: [0, 1] }, ...rest);
  return Promise.all([
    plot(
      slots.curve,
      rates.map((rate) => ({ name: rate, mode: "lines", x0: 0, dx: 0.01, y: curve[rate], hovertemplate: "%{y:.1f}%" })),
      {
        xaxis: { range: [0, 1], hoverformat: ".2f" },
        yaxis: PERCENT_AXIS,
        hovermode: "x unified",
        shapes: [
          {
            type: "line",
            visible: hasBest,
            x0: threshold,
            x1: threshold,
            yref: "paper",
            y0: 0,
            y1: 1,
            line: { color: "#939eae", width: 1, dash: "dot" },
          },
        ],
        annotations: [
          {
            visible: hasBest,
            x: threshold,
            y: 1,
            yref: "paper",
            xanchor: threshold > 0.8 ? "right" : "left",
            yanchor: "top",
            text: "best F1",
            showarrow: false,
          },
        ],
      },
      noLabels,
    ),
    plot(
      slots.sizes,
      rates.map((rate) => ({
        name: rate,
        type: "bar",
        y: SIZES.map((size) => bySize[size][rate]),
        texttemplate: "%{y:.0f}%",
        textposition: "outside",
        cliponaxis: false,
        hoverinfo: "skip",
      })),
      {
        xaxis: namedAxis(rates.length ? SIZES.map((size) => `${size} (${whole(bySize[size].objects)})`) : []),
        yaxis: PERCENT_AXIS,
        bargap: 0.4,
        bargroupgap: 0.08,
      },
      noLabels,
    ),
    histogram(slots.vertices, polygons.vertices, (index) => index, {}, "No polygon was traced from a mask.", SERIES[0]),
    shares(slots.qualities, polygons.qualities, "No polygon was traced from a mask.", SERIES[3]),
    shares(slots.ious, polygons.ious ?? [], noMasks, SERIES[1]),
  ]);
}

function overviewView() {
  const slots = mount("overview");
  const load = latest(source.overview);
  async function show() {
    const figures = await load(chosen.split);
    const atBest = state.at === "best";
    if (!figures) return fill(slots.coverage, "Opening the dataset…");
    fill(slots.coverage, coverageLine(figures));
    refill(slots.splits, [about?.splits, chosen.split], () => splitSegments((split) => update({ split })));
    fill(slots.stats, statCards(figures));
    refill(slots.advice, figures.advice ?? null, () => adviceList(figures));
    refill(slots.settings, figures.settings, () => settingsList(figures.settings));
    slots.classesSection.hidden = !(about && figures.per_class && figures.cached);
    slots.point.hidden = !figures.objects;
    if (!slots.classesSection.hidden) {
      refill(slots.point, atBest, () =>
        segments(
          [
            [null, "All priors"],
            ["best", "At the best threshold"],
          ],
          atBest ? "best" : null,
          (at) => update({ at }),
        ),
      );
      fill(slots.classes, figures.objects ? classTable(figures, atBest) : countTable(figures));
    }
    await plotPriors(slots, figures, atBest);
  }
  return { change: show, reload: show };
}
