// One image's labels and detections as objects, and what is left of them at a score threshold.

const OUTCOMES = ["false", "hit", "ignored"];
const LABEL_KINDS = ["object", "crowd", "difficult object", "unlabelled region"];

const boxAt = (flat, index) => flat.slice(4 * index, 4 * index + 4);
const areaOf = ([left, top, right, bottom]) => Math.max(0, right - left) * Math.max(0, bottom - top);

function boxIou(a, b) {
  const shared = areaOf([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (areaOf(a) + areaOf(b) - shared);
}

function unpackPriors({ boxes, vertices, ringSizes, ringCounts, qualities, fallbacks }) {
  let start = 0;
  let ring = 0;
  return ringCounts.map((count, index) => ({
    box: boxAt(boxes, index),
    rings: Array.from({ length: count }, () => vertices.slice(start, (start += 2 * ringSizes[ring++]))),
    quality: qualities[index],
    isFallback: fallbacks[index],
  }));
}

/** Each query with its steps: what it predicted in each layer that it reached. */
function unpackQueries({ kinds, owners, boxes, scores, classes }) {
  const queries = kinds.map((kind) => ({ kind: about.queryKinds[kind], steps: [] }));
  owners.forEach((owner, step) => {
    queries[owner].box = boxAt(boxes, step);
    queries[owner].steps.push({ box: queries[owner].box, score: scores[step], classId: classes[step] });
  });
  return queries;
}

/** `image` is what the server says of it. A detection's `source` is its prior or its query. */
function buildScene(image, subject) {
  const finding = image.findings[subject];
  const sources = finding?.priors ? unpackPriors(finding.priors) : finding ? unpackQueries(finding.queries) : [];
  const detections = (finding?.rows ?? []).map((source, index) => ({
    source: sources[source],
    classId: finding.classes[index],
    score: finding.scores[index],
    outcome: OUTCOMES[finding.outcomes[index]],
  }));
  const labels = image.labels.kinds.map((kind, index) => ({
    box: boxAt(image.labels.boxes, index),
    rings: image.labels.masks[index],
    classId: image.labels.classes[index],
    kind: LABEL_KINDS[kind],
    finder: detections[finding?.finders[index]],
    confuser: detections[finding?.confusers[index]],
    polygonIou: finding?.ious?.[index],
  }));
  for (const label of labels) if (label.finder) label.finder.label = label;
  const layerCount = finding?.queries?.layerSizes.length ?? 0;
  return { image, isCovered: Boolean(finding), detections, labels, layerCount, queries: layerCount ? sources : [] };
}

/** The server matched in order of score, so dropping the weak detections leaves the others' outcomes right. */
function sift(scene, threshold, classId) {
  const isWanted = (thing) => classId == null || thing.classId === classId || thing.classId < 0;
  const detections = scene.detections.filter((found) => found.score >= threshold && isWanted(found));
  const labels = scene.labels.filter(isWanted);
  const objects = labels.filter((label) => label.kind === "object");
  const hits = detections.filter((found) => found.outcome === "hit");
  return {
    detections,
    objects,
    hits,
    sourceCount: new Set(detections.map((found) => found.source)).size,
    regions: labels.filter((label) => label.kind !== "object"),
    missed: objects.filter((label) => scene.isCovered && !(label.finder?.score >= threshold)),
    false: detections.filter((found) => found.outcome === "false"),
    polygonIou: mean(hits.map((found) => found.label.polygonIou).filter((iou) => iou != null)),
    quality: mean(detections.map((found) => found.source.quality).filter((quality) => quality != null)),
  };
}
