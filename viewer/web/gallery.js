// The images that fit the filters, as cards.

const CARDS_A_PAGE = 24;
const CLASSES_IN_LEGEND = 12;

const lackingNote = () =>
  chosen.isModel ? "The model was not evaluated on this image" : "No priors are cached for this image";

function cardFigures(scene, kept) {
  if (!scene.isCovered) return lackingNote();
  const isAboutMasks = chosen.sort === "masks" || !scene.image.labelled;
  if (isAboutMasks && !chosen.isModel) {
    const figures = [
      counted(kept.sourceCount, "prior"),
      kept.polygonIou != null && `IoU ${fixed(kept.polygonIou, 2)}`,
      kept.quality != null && `quality ${fixed(kept.quality, 2)}`,
    ];
    return figures.map((text) => text && el("span", {}, text));
  }
  if (!scene.image.labelled) return counted(kept.sourceCount, "detection");
  const counts = { hit: kept.hits, missed: kept.missed, false: kept.false };
  return Object.entries(counts).map(([name, things]) => resultKey(name, `${whole(things.length)} ${name}`));
}

/** Returns the card at once, and fills it when its image arrives. Its `draw` follows the state. */
function card(number) {
  const [canvas, name, figures] = [el("canvas"), el("div.file", {}, "…"), el("div.legend")];
  const element = el("a.card", {}, canvas, name, figures);
  let image;
  let pixels;
  let failure;
  let version;
  element.draw = () => {
    element.href = link({ view: "image", id: idOf(number) });
    if (failure) return fill(figures, failure);
    if (!image || !canvas.clientWidth) return;
    const scene = buildScene(image, chosen.subject);
    const kept = sift(scene, chosen.threshold, chosen.classId);
    if (!scene.isCovered && version !== about.version) load(); // its priors may have come
    const hidden = ["vertices", "names", "masks", scene.isCovered && "labels", !chosen.isModel && "boxes"];
    const marks = [labelMarks, detectionMarks].flatMap((make) =>
      make(scene, kept, chosen.colouring, (layer) => !hidden.includes(layer)),
    );
    canvas.style.aspectRatio = clamp(image.width / image.height, 1, 2.5);
    paint(canvas, image, pixels, marks, fittingCamera(canvas, image), 0.7);
    fill(figures, cardFigures(scene, kept));
  };
  async function load() {
    version = about.version;
    const results = await Promise.allSettled([
      source.image(number, chosen.sort === "masks"),
      pixels ?? loadPixels(number, true),
    ]);
    [image, pixels] = results.map((result) => result.value);
    failure = results.find((result) => result.reason)?.reason.message;
    element.title = image?.name ?? "";
    fill(name, el("span.muted", {}, `${splitOf(number)} · `), element.title.split(/[\\/]/).pop());
    element.draw();
  }
  load();
  return element;
}

/** Cards that stay are not loaded again. */
function showCards(element, numbers) {
  const earlier = element.sort === chosen.sort ? element.cards : new Map(); // only some sorts load the masks
  element.sort = chosen.sort;
  if (String([...earlier.keys()]) !== String(numbers) || !numbers.length) {
    element.cards = new Map(numbers.map((number) => [number, earlier.get(number) ?? card(number)]));
    fill(element, numbers.length ? [...element.cards.values()] : empty("No image fits these filters."));
  }
  for (const one of element.cards.values()) one.draw();
}

function countLine(count) {
  if (embedded) return `${whole(count)} of the ${counted(source.sampleSize, "image")} in this copy`;
  const isPartial = !about.done && chosen.sort !== "name";
  return counted(count, "image") + (isPartial ? `, ranked among the ${whole(about.read)} read so far` : "");
}

function galleryLegend() {
  const all = about.classes.length > CLASSES_IN_LEGEND ? [] : [...about.classes.keys()];
  return legend(chosen.colouring, chosen.classId == null ? all : [chosen.classId]);
}

function galleryView() {
  const slots = mount("gallery");
  const load = latest(source.order);
  const filter = (changes) => update({ ...changes, page: null });
  const [choices, score] = [el("div.toolbar"), scoreSlider(filter)];
  const search = el("input", {
    type: "search",
    placeholder: "File name",
    ariaLabel: "File name",
    oninput: () => filter({ name: search.value }),
  });
  fill(slots.toolbar, choices, score, search);
  let pages = 1;
  let page = 1;

  function turn(step) {
    if (page + step < 1 || page + step > pages) return;
    go({ page: page + step });
    scrollTo(0, 0);
  }

  async function show() {
    const numbers = await load(chosen.query);
    pages = Math.max(1, Math.ceil(numbers.length / CARDS_A_PAGE));
    page = Math.min(Math.round(numberIn(state.page, 1, Infinity) ?? 1), pages);
    fill(slots.count, countLine(numbers.length));
    fill(slots.legend, galleryLegend());
    showCards(slots.cards, numbers.slice((page - 1) * CARDS_A_PAGE, page * CARDS_A_PAGE));
    fill(
      slots.pager,
      pages > 1 && [
        el("button", { disabled: page === 1, onclick: () => turn(-1) }, "Previous"),
        el("span.muted", {}, `Page ${whole(page)} of ${whole(pages)}`),
        el("button", { disabled: page === pages, onclick: () => turn(1) }, "Next"),
      ],
    );
  }
  const showSoon = debounced(() => state.view === "gallery" && attempt(show), 80); // typing and sliding come in bursts

  function change() {
    const sorts = chosen.sorts.map((sort) => [
      sort,
      sort === "false" && !chosen.isModel ? "Most false priors" : SORTS[sort],
    ]);
    refill(choices, [chosen.split, chosen.subject, chosen.classId, chosen.sort], () => [
      splitSegments((split) => filter({ split })),
      subjectDropdown(filter),
      classDropdown(filter),
      dropdown("Sort", sorts, chosen.sort, (sort) => filter({ sort })),
    ]);
    score.show(chosen.threshold, fixed(chosen.threshold, 2));
    search.value = state.name ?? "";
    return slots.cards.cards ? showSoon() : show();
  }
  // Cards that moved with every batch that is read could not be clicked.
  const reload = () => about.done && change();
  return { change, reload, keys: { ArrowLeft: () => turn(-1), ArrowRight: () => turn(1) } };
}
