// A run: its scores beside the priors', its curves, and its mistakes.

const HEADLINE_FIGURES = ["AP", "AP50", "AP75", "APs", "APm", "APl", "MR-2", "recall"];
const MOST_BARS = 40;
const WORST_IMAGES = 12;

function scoreTable(scored) {
  const names = HEADLINE_FIGURES.filter((name) => name in scored[0][1]);
  const line = ([subject, scores]) =>
    row([keyed(COLOURS[subject], SUBJECT_NAMES[subject]), ...names.map((name) => fixed(scores[name], 1))]);
  const beside = scored[0][1].coco && scoreTable(scored.map(([subject, scores]) => [subject, scores.coco]));
  const meaning = scored[0][1].measures === "agreement" ? "agreement with model-made labels, " : "";
  return [
    Object.assign(table([[`${meaning}${scored[0][1].protocol} protocol`, ...names]], scored.map(line)), { className: "scores" }),
    beside,
  ];
}

function plotClassScores(slot, scored, objects, otherwise) {
  const count = (name) => (Object.hasOwn(objects, name) ? objects[name] : 1); // some protocols have one class for all
  const names = Object.keys(scored[0]?.[1].per_class ?? {})
    .filter(count)
    .sort((a, b) => count(b) - count(a));
  const bars = ([subject, scores]) => ({
    type: "bar",
    name: SUBJECT_NAMES[subject],
    marker: { color: COLOURS[subject] },
    y: names.map((name) => scores.per_class[name]),
    hovertemplate: "%{y:.1f}",
    ...(names.length <= 12 && { texttemplate: "%{y:.1f}", textposition: "outside", cliponaxis: false }),
  });
  const xaxis = {
    ...namedAxis(names),
    ...(names.length > MOST_BARS && { range: [-0.5, MOST_BARS - 0.5], fixedrange: false }),
  };
  return plot(
    slot,
    scored.map(bars),
    { xaxis, hovermode: "x unified", dragmode: "pan", bargap: 0.3, bargroupgap: 0.06, showlegend: true },
    otherwise,
  );
}

function plotCurves(slot, curves, group, style) {
  const tags = Object.keys(curves).filter((tag) => tag.startsWith(`${group}/`));
  const line = (tag) => ({
    x: curves[tag].steps,
    y: curves[tag].values,
    hovertemplate: "%{y:.3g}",
    ...style(tag.slice(group.length + 1)),
    ...(curves[tag].steps.length === 1 && { mode: "markers" }), // a line through one point shows nothing
  });
  return plot(
    slot,
    tags.map(line),
    { xaxis: { ...titled("step"), hoverformat: ",.0f" }, yaxis: { rangemode: "tozero" }, hovermode: "x unified" },
    "The run's folder holds no such curve.",
  );
}

function plotPrecisionRecall(slot, curves) {
  const envelope = (precisions) => precisions.map((_, level) => Math.max(...precisions.slice(0, level + 1)));
  const lines = about.classes.flatMap((name, classId) =>
    !Object.hasOwn(curves, name)
      ? []
      : {
          name: plotName(name),
          mode: "lines",
          line: { color: about.colours[classId], width: 1.75, shape: "hv" },
          x: curves[name].recall,
          y: envelope(curves[name].precision),
          customdata: curves[name].precision.map((own, level) => [level / 100, own]),
          hovertemplate: "from a score of %{customdata[0]:.2f}<br>recall %{x:.0f}%, precision %{customdata[1]:.0f}%",
        },
  );
  return plot(
    slot,
    lines,
    {
      xaxis: { ...PERCENT_AXIS, ...titled("recall") },
      yaxis: { ...PERCENT_AXIS, ...titled("precision") },
      legend: {},
      showlegend: true,
    },
    "There are no objects.",
  );
}

function plotConfusion(slot, { classes, counts }) {
  const names = counts.length > classes.length + 1 ? [...classes, "(others)"] : classes;
  const cells = {
    type: "heatmap",
    z: counts.map((line) => line.map((count) => count / (sum(line) || 1))),
    zmin: 0,
    zmax: 1,
    xgap: 2,
    ygap: 2,
    text: counts.map((line) => line.map((count) => (count ? whole(count) : ""))),
    texttemplate: "%{text}",
    textfont: { color: "#e6eaf0" },
    colorscale: [
      [0, "#1b212b"],
      [1, "#3577e0"],
    ],
    showscale: false,
    hovertemplate: "%{y} as %{x}: %{z:.0%} of the row<extra></extra>",
  };
  return plot(slot, [cells], {
    xaxis: { ...namedAxis([...names, "(missed)"]), ...titled("found as"), tickangle: -35, ticklabeloverflow: "allow" },
    yaxis: { ...namedAxis([...names, "(no match)"]), ...titled("labelled as"), autorange: "reversed" },
  });
}

function finderTable({ objects, found_by: foundBy }) {
  const line = (title, names) => {
    const total = sum(names.map((name) => objects[name]));
    const counts = about.queryKinds.map((kind) => sum(names.map((name) => foundBy[kind][name])));
    const parts = counts.map((count, kind) =>
      el("i", { style: `width: ${(100 * count) / total}%; background: ${COLOURS[about.queryKinds[kind]]}` }),
    );
    return row([title, whole(total), ...counts.map(whole), whole(total - sum(counts)), el("div.stack", {}, parts)]);
  };
  const total = Object.assign(line("All classes", about.classes), { className: "total" });
  const heads = ["Class", "Objects", ...about.queryKinds.map((kind) => keyed(COLOURS[kind], kind)), "missed", ""];
  return table([heads], [total, about.classes.filter((name) => objects[name]).map((name) => line(name, [name]))]);
}

function runView() {
  const slots = mount("run");
  const load = latest(source.run);
  const loadOrder = latest(source.order);

  async function showMistakes(split, subjects) {
    if (!subjects[chosen.subject]) return update({ subject: Object.keys(subjects)[0], threshold: null });
    const figures = subjects[chosen.subject];
    const { threshold } = figures;
    fill(
      slots.mistakes,
      `From a score of ${fixed(threshold, 2)}, which has the best F1 on these images: ${counted(figures.hits, "hit")}, ${whole(figures.misses)} missed, ${whole(figures.false)} false.`,
    );
    refill(slots.subjects, [Object.keys(subjects), chosen.subject], () =>
      segments(
        Object.keys(subjects).map((subject) => [subject, SUBJECT_NAMES[subject]]),
        chosen.subject,
        (subject) => update({ subject }),
      ),
    );
    slots.kinds.parentElement.hidden = !chosen.isModel;
    fill(slots.kinds, finderTable(figures));
    state = { view: "run", subject: chosen.subject, split, threshold, sort: "mistakes" }; // which the cards draw and link to
    const worst = await loadOrder(chosen.query);
    fill(slots.legend, legend("result"));
    showCards(slots.worst, worst.slice(0, Math.min(WORST_IMAGES, figures.images)));
    await Promise.all([
      plotPrecisionRecall(slots.curves, figures.curves),
      plotConfusion(slots.confusion, figures.confusion),
    ]);
  }

  async function show() {
    const run = await load();
    const splits = Object.keys(run.splits).sort((a, b) => (b === "val") - (a === "val"));
    const split = oneOf(state.split, splits);
    const subjects = run.splits[split] ?? {};
    const first = Object.values(subjects)[0];
    const scored = ["priors", "with_priors", "without_priors"].flatMap((subject) =>
      subjects[subject]?.scores ? [[subject, subjects[subject].scores]] : [],
    );
    const waiting = about.done
      ? "The model was not evaluated on any of these labelled images: run damm eval --model."
      : "These follow once every image is read.";
    fill(slots.title, `Run “${run.name}”`);
    fill(
      slots.summary,
      [
        run.backbone,
        run.layers && counted(run.layers, "decoder layer"),
        run.size?.join(" × "),
        counted(run.steps, "step"),
      ]
        .filter(Boolean)
        .join(" · "),
    );
    refill(slots.splits, [splits, split], () =>
      segments(
        splits.map((name) => [name, name]),
        split,
        (name) => update({ split: name }),
      ),
    );
    fill(
      slots.protocol,
      scored.length > 0 && [
        `In percent, on ${counted(scored[0][1].images, `${split} image`)}. `,
        scored[0][1].notes.join(" "),
      ],
    );
    fill(slots.scores, scored.length ? scoreTable(scored) : empty(waiting));
    for (const slot of [slots.mistakes, slots.curves, slots.kinds, slots.worst])
      slot.closest(".page > *").hidden = !first;
    await Promise.all([
      plotClassScores(slots.classes, scored, first?.objects, waiting),
      plotCurves(slots.losses, run.curves, "loss", (name) => ({
        name: plotName(name),
        mode: "lines",
        line: { width: name === "total" ? 2 : 1.25, color: name === "total" ? "#e6eaf0" : undefined },
      })),
      plotCurves(slots.validation, run.curves, "validation", (name) => ({
        name: SUBJECT_NAMES[name.slice(3)] ?? plotName(name),
        mode: "lines+markers",
        line: { color: COLOURS[name.slice(3)] },
      })),
      first && showMistakes(split, subjects),
    ]);
  }
  return { change: show, reload: show };
}
