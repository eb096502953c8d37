// One image, with its layers.

const LAYERS = [
  // name in the address, title, key
  ["polygons", "Polygons", "p"],
  ["vertices", "Vertices", "v"],
  ["boxes", "Boxes", "b"],
  ["names", "Names", "n"],
  ["labels", "Labels", "l"],
  ["masks", "Label masks", "m"],
  ["regions", "Ignored", "i"],
];
const PAN_PIXELS = 120;

function layersOnOffer({ image, labels }) {
  const hasMasks = image.lacksMasks || labels.some((label) => label.rings.length);
  const offered = {
    polygons: !chosen.isModel,
    vertices: !chosen.isModel,
    masks: hasMasks,
    labels: image.labelled,
    regions: image.labelled,
  };
  return LAYERS.filter(([layer]) => offered[layer] ?? true);
}

function verdictPanel(scene, kept) {
  if (!scene.isCovered) return null;
  const noun = chosen.isModel ? "detection" : "prior";
  const count = (things) => el("b", {}, whole(things.length));
  const finders = about.queryKinds.map(
    (kind) => `${kept.hits.filter((found) => found.source.kind === kind).length} ${kind}`,
  );
  return [
    el(
      "h3",
      {},
      `${counted(kept.sourceCount, noun)}${scene.image.labelled ? `, ${counted(kept.objects.length, "object")}` : ""}`,
    ),
    scene.image.labelled && [
      toggle("hit", resultKey("hit", "Hits"), count(kept.hits)),
      toggle("missed", resultKey("missed", "Missed"), count(kept.missed)),
      toggle("false", resultKey("false", `False ${noun}s`), count(kept.false)),
      kept.sourceCount < kept.detections.length && el("p", {}, "Some count for more than one class."),
      chosen.isModel && el("p", {}, `Hits by query: ${finders.join(", ")}`),
    ],
  ];
}

function pruningPanel(scene, layer) {
  const reached = scene.queries.filter((query) => query.steps.length >= layer);
  const pruned = reached.filter((query) => query.steps.length === layer && layer < scene.layerCount);
  const ofKind = (queries, kind) => whole(queries.filter((query) => query.kind === kind).length);
  return [
    table(
      [["Queries", "In this layer", "Pruned after it"]],
      about.queryKinds.map((kind) => row([keyed(COLOURS[kind], kind), ofKind(reached, kind), ofKind(pruned, kind)])),
    ),
    toggle("kept", "● Kept", el("b", {}, whole(reached.length - pruned.length))),
    toggle("pruned", el("span", { style: `color: ${COLOURS.pruned}` }, "✕ Pruned"), el("b", {}, whole(pruned.length))),
  ];
}

function colourPanel(scene, kept) {
  const { colourings } = chosen;
  const colouring = chosen.colouring === "result" && !scene.image.labelled ? "class" : chosen.colouring;
  const classIds = [...new Set(kept.detections.map((found) => found.classId))].sort((a, b) => a - b);
  const options = colourings.map((name) => [name, capitalised(name)]);
  return [
    el("h3", {}, "Colours"),
    segments(options, colouring, (colour) => update({ colour })),
    colouring !== "result" && el("div.legend", {}, legend(colouring, classIds)),
  ];
}

function imageView() {
  const slots = mount("image");
  const { canvas, tooltip } = slots;
  const [choices, score] = [el("div", { style: "display: contents" }), scoreSlider(update)];
  const depth = slider("Layer", { min: 1, step: 1 }, (layer) => setLayer(layer));
  const viewport = new Viewport(canvas, (place) => {
    pointer = place;
    hover();
  });
  const load = latest((number) => Promise.all([source.image(number), loadPixels(number).catch((error) => error)]));
  let shownId;
  let pixels;
  let scene;
  let marks = [];
  let pointer = null;
  let hovered = null;
  let frame = 0;
  let numbers = [];
  fill(slots.choices, choices, score);

  /** The decoder layer on show, or null for the detections. */
  const layerOnShow = () => (scene.layerCount ? numberIn(Math.round(state.layer), 1, scene.layerCount) : null);
  const setLayer = (layer) =>
    scene?.layerCount && update({ layer: layer > scene.layerCount ? null : Math.max(1, layer) });

  function draw() {
    frame = 0;
    if (!canvas.isConnected) return;
    const highlight = hovered && {
      ...hovered,
      colour: "#ffffff",
      tag: null,
      fill: 0.3,
      lineWidth: 2.5,
      boxWidth: hovered.shape ? 1 : 2.5,
      dots: hovered.shape?.rings,
    };
    paint(canvas, scene.image, pixels, highlight ? [...marks, highlight] : marks, viewport.camera);
    fill(slots.fit, percent(100 * viewport.camera.scale));
    canvas.dataset.id = shownId;
  }
  const drawSoon = () => scene && (frame ||= requestAnimationFrame(draw));

  function hover() {
    if (!scene) return;
    const { scale, x, y } = viewport.camera;
    const before = hovered;
    hovered = pointer && markAt(marks, (pointer[0] - x) / scale, (pointer[1] - y) / scale, 1 / scale);
    tooltip.hidden = !hovered;
    if (hovered !== before) drawSoon();
    if (!hovered) return;
    const [title, ...rows] = hovered.describe();
    fill(tooltip, el("b", {}, keyed(hovered.colour, title)), el("dl", {}, terms(rows)));
    // Beside the shape rather than on it, unless that is far from the pointer.
    const [left, right] = [0, 2].map((side) =>
      clamp(hovered.box[side] * scale + x, pointer[0] - 120, pointer[0] + 120),
    );
    const fitsRight = right + 16 + tooltip.offsetWidth < canvas.clientWidth;
    tooltip.style.left = `${Math.max(0, fitsRight ? right + 16 : left - 16 - tooltip.offsetWidth)}px`;
    tooltip.style.top = `${Math.min(pointer[1], canvas.clientHeight - tooltip.offsetHeight - 8)}px`;
  }

  function showPanels(kept, layer) {
    const { subject, threshold, classId } = chosen;
    const key = [shownId, scene.isCovered, scene.image.lacksMasks, { ...state, zoom: null }];
    refill(choices, [subject, classId], () => [subjectDropdown(update), classDropdown(update)]);
    score.show(threshold, fixed(threshold, 2));
    refill(slots.decoder, scene.layerCount, () => scene.layerCount > 0 && [el("h3", {}, "Decoder"), depth]);
    depth.input.max = scene.layerCount + 1;
    depth.show(layer ?? scene.layerCount + 1, layer ? `${layer} of ${scene.layerCount}` : "output");
    refill(slots.verdicts, key, () => (layer ? pruningPanel(scene, layer) : verdictPanel(scene, kept)));
    refill(slots.layers, key, () =>
      layersOnOffer(scene).map(([name, title, letter]) => toggle(name, title, el("kbd", {}, letter.toUpperCase()))),
    );
    refill(slots.colours, key, () => !layer && colourPanel(scene, kept));
  }

  function showPlace() {
    const place = numbers.indexOf(numberOf(state.id));
    fill(slots.place, place >= 0 && `${whole(place + 1)} of ${whole(numbers.length)}`);
    [slots.previous.disabled, slots.next.disabled] = [place <= 0, place >= numbers.length - 1];
    slots.back.href = link({
      view: "gallery",
      id: null,
      zoom: null,
      layer: null,
      page: place < CARDS_A_PAGE ? null : Math.floor(place / CARDS_A_PAGE) + 1,
    });
  }

  async function open(id) {
    const number = numberOf(id);
    if (number == null) throw new Error("This dataset has no such image. Pick one in the gallery.");
    const [image, loaded] = await load(number);
    const failure = loaded instanceof Error && loaded.message;
    pixels?.close();
    [shownId, pixels, viewport.image, scene] = [id, failure ? null : loaded, image, { image, failure }];
    fill(slots.name, (slots.name.title = image.name));
    fill(slots.size, `${image.width} × ${image.height}`);
    if (image.lacksMasks) setTimeout(attempt, 50, () => addMasks(number, image));
  }

  /** They come after the image is shown, and only if it stays. */
  async function addMasks(number, bare) {
    const isShown = () => canvas.isConnected && scene.image === bare;
    const image = isShown() && (await source.image(number, true));
    if (!isShown()) return;
    scene = { image, failure: scene.failure };
    await change();
  }

  async function change() {
    showPlace();
    while (state.id !== shownId || !scene) await open(state.id);
    const { subject, threshold, classId, colouring } = chosen;
    if (scene.subject !== subject) scene = { ...scene, ...buildScene(scene.image, subject), subject };
    const kept = sift(scene, threshold, classId);
    const layer = layerOnShow();
    marks = labelMarks(scene, layer ? { ...kept, missed: [] } : kept, colouring, shows).concat(
      layer ? queryMarks(scene, layer, threshold, classId, shows) : detectionMarks(scene, kept, colouring, shows),
    );
    slots.notice.hidden = scene.isCovered && !scene.failure;
    fill(slots.notice, scene.failure || lackingNote());
    showPanels(kept, layer);
    hover();
    drawSoon();
  }

  function step(by) {
    const next = numbers[numbers.indexOf(numberOf(state.id)) + by];
    if (next != null) update({ id: idOf(next), zoom: null });
  }
  const nudge = (by) => update({ threshold: clamp(Math.round(100 * chosen.threshold) + by, 0, 100) / 100 });
  const keys = {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    Escape: () => slots.back.click(),
    "Shift ArrowLeft": () => viewport.pan(PAN_PIXELS, 0),
    "Shift ArrowRight": () => viewport.pan(-PAN_PIXELS, 0),
    "Shift ArrowUp": () => viewport.pan(0, PAN_PIXELS),
    "Shift ArrowDown": () => viewport.pan(0, -PAN_PIXELS),
    "+": () => viewport.zoom(1.5),
    "=": () => viewport.zoom(1.5),
    "-": () => viewport.zoom(1 / 1.5),
    0: () => update({ zoom: null }),
    "[": () => nudge(-5),
    "]": () => nudge(5),
    ",": () => scene && setLayer((layerOnShow() ?? scene.layerCount + 1) - 1),
    ".": () => scene && setLayer((layerOnShow() ?? Infinity) + 1),
    c: () =>
      update({
        colour: chosen.colourings[(chosen.colourings.indexOf(chosen.colouring) + 1) % chosen.colourings.length],
      }),
    ...Object.fromEntries(LAYERS.map(([layer, , key]) => [key, () => update({ [layer]: shows(layer) ? "0" : "1" })])),
  };
  [slots.previous.onclick, slots.next.onclick, slots.fit.onclick] = [keys.ArrowLeft, keys.ArrowRight, keys[0]];
  new ResizeObserver(drawSoon).observe(canvas);
  // The order is the gallery's at the time of opening, so that moving a slider does not change what comes next.
  attempt(async () => {
    numbers = await source.order(chosen.query);
    showPlace();
  });

  function reload() {
    if (scene && !scene.isCovered) shownId = null; // its priors may have come
    return change();
  }
  return { change, reload, keys };
}
