// Where the data come from: the server, or the contents of a static copy.

const KEPT_IMAGES = 60;

async function ask(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  const response = await fetch(`${path}?${query}`).catch(() => {
    throw new Error("The server does not answer. Is `damm inspect` still running, and the tunnel open?");
  });
  if (!response.ok)
    throw new Error(response.status === 422 ? await response.text() : `The server said ${response.status}.`);
  return response;
}
const askJson = async (path, parameters) => (await ask(`api/${path}`, parameters)).json();

function serverSource() {
  const images = new Map();
  return {
    about: () => askJson("about"),
    overview: (split) => askJson("overview", { split }),
    run: () => askJson("run"),
    order: (query) => askJson("order", query),
    pixels: async (number, isSmall) => (await ask(`${isSmall ? "thumbnails" : "images"}/${number}.jpg`)).blob(),
    async image(number, withMasks) {
      let image = images.get(number);
      if (!image || (withMasks && image.lacksMasks))
        image = await askJson(`images/${number}`, { masks: withMasks || null });
      if (image.findings.priors || !about.subjects.includes("priors")) images.set(number, image); // else they may yet come
      if (images.size > KEPT_IMAGES) images.delete(images.keys().next().value);
      return image;
    },
  };
}

function copySource(contents) {
  /** What viewer/gallery.py does for a whole dataset, on the few images at hand. */
  function rank(number, { subject, threshold, split, class_id: classId, name, sort }) {
    const image = contents.images[number];
    const scene = buildScene(image, subject);
    const kept = sift(scene, threshold, classId);
    if (split && splitOf(number) !== split) return null;
    if (!image.name.toLowerCase().includes(name.toLowerCase())) return null;
    if (classId != null && !kept.objects.length && !kept.detections.length) return null;
    const masks = kept.polygonIou != null ? 4 - kept.polygonIou : 2 - (kept.quality ?? 2);
    const [missed, wrong] = [kept.missed.length, kept.false.length];
    return scene.isCovered ? { name: 0, missed, false: wrong, mistakes: missed + wrong, masks }[sort] : -1;
  }
  return {
    sampleSize: Object.keys(contents.images).length,
    about: async () => contents.about,
    overview: async (split) => contents.overviews[split ?? ""],
    run: async () => contents.run,
    async order(query) {
      const ranked = Object.keys(contents.images).map((number) => [Number(number), rank(Number(number), query)]);
      return ranked
        .filter(([, badness]) => badness != null)
        .sort((a, b) => b[1] - a[1])
        .map(([number]) => number);
    },
    async pixels(number) {
      return (await fetch((await this.image(number)).pixels)).blob();
    },
    async image(number) {
      if (!contents.images[number]) throw new Error("This copy does not hold that image.");
      return contents.images[number];
    },
  };
}

const embedded = document.getElementById("contents");
const source = embedded ? copySource(JSON.parse(embedded.textContent)) : serverSource();

const loadPixels = async (number, isSmall) => createImageBitmap(await source.pixels(number, isSmall));
