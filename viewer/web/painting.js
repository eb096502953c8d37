// From a scene to marks, and from marks to a canvas. A mark is a box or an outline, with its style and its details.

const className = (classId) => about.classes[classId] ?? "any class";
const sizeOf = ([left, top, right, bottom]) => `${Math.round(right - left)} × ${Math.round(bottom - top)} px`;

function pathOf(shape) {
  if (!shape.path) {
    shape.path = new Path2D();
    for (const ring of shape.rings) {
      shape.path.moveTo(ring[0], ring[1]);
      for (let at = 2; at < ring.length; at += 2) shape.path.lineTo(ring[at], ring[at + 1]);
      shape.path.closePath();
    }
  }
  return shape.path;
}

function colourOf({ classId, outcome, source }, colouring, isLabelled) {
  if (colouring === "query") return COLOURS[source.kind];
  return colouring === "result" && isLabelled ? COLOURS[outcome] : about.colours[classId];
}

function whyFalse({ source, classId }, scene) {
  const overlaps = scene.labels
    .filter((label) => label.kind === "object")
    .map((label) => [boxIou(source.box, label.box), label.classId]);
  const own = Math.max(0, ...overlaps.filter(([, other]) => other === classId).map(([iou]) => iou));
  const other = overlaps.find(([iou]) => iou >= 0.5);
  if (own >= 0.5) return "a duplicate";
  if (other) return `labelled ${className(other[1])}`;
  return own >= 0.1 ? `box IoU only ${fixed(own, 2)}` : "nothing is labelled here";
}

function describeDetection(found, scene) {
  const { source, label } = found;
  const others = scene.detections.filter((other) => other.source === source && other !== found).slice(0, 3);
  return [
    `${className(found.classId)} ${fixed(found.score, 2)}`,
    scene.image.labelled && [
      "Result",
      label
        ? `hit, box IoU ${fixed(boxIou(source.box, label.box), 2)}`
        : found.outcome === "false"
          ? `false: ${whyFalse(found, scene)}`
          : "ignored",
    ],
    source.kind && ["Query", source.kind],
    source.steps && ["By layer", source.steps.map((step) => fixed(step.score, 2)).join(" → ")],
    ["Box", sizeOf(source.box)],
    source.rings && [
      "Polygon",
      source.isFallback
        ? "a fallback: only the box"
        : `${sum(source.rings.map((ring) => ring.length / 2))} vertices in ${counted(source.rings.length, "part")}`,
    ],
    source.rings && !source.isFallback && ["Mask quality", fixed(source.quality, 2)],
    label?.polygonIou != null && ["Polygon IoU", fixed(label.polygonIou, 2)],
    others.length && ["Also", others.map((other) => `${className(other.classId)} ${fixed(other.score, 2)}`).join(", ")],
  ];
}

function describeLabel(label, scene, isMissed) {
  const { finder, confuser } = label;
  const lost = scene.queries.filter(
    (query) => query.steps.length < scene.layerCount && boxIou(query.box, label.box) >= 0.5,
  );
  return [
    `${className(label.classId)}: ${isMissed ? "missed" : label.kind === "object" ? "label" : label.kind}`,
    ["Box", sizeOf(label.box)],
    finder && [
      isMissed ? "Found below the threshold" : "Found",
      `at ${fixed(finder.score, 2)}${finder.source.kind ? `, by a ${finder.source.kind} query` : ""}`,
    ],
    isMissed && confuser && ["Taken for", `${className(confuser.classId)} ${fixed(confuser.score, 2)}`],
    isMissed &&
      lost.length && [
        "Pruned queries on it",
        `${lost.length}, the last after layer ${Math.max(...lost.map((query) => query.steps.length))}`,
      ],
    label.kind !== "object" && ["Scoring", "neither object nor background"],
  ];
}

function labelMarks(scene, kept, colouring, isOn) {
  const missed = new Set(kept.missed);
  const marks = [];
  const add = (label, style) =>
    marks.push({ box: label.box, describe: () => describeLabel(label, scene, missed.has(label)), ...style });
  if (isOn("regions"))
    for (const label of kept.regions) add(label, { colour: COLOURS.region, boxWidth: 1, isHatched: true });
  for (const label of kept.objects) {
    if (isOn("masks") && label.rings.length)
      add(label, { colour: COLOURS.label, shape: label, fill: 0.25, isDashed: true });
    if (missed.has(label) && isOn("missed")) {
      add(label, { colour: colouring === "result" ? COLOURS.missed : COLOURS.label, boxWidth: 1.5, isDashed: true });
    } else if (isOn("labels")) add(label, { colour: "#ffffff80", boxWidth: 1 });
  }
  return marks;
}

/** One mark for each prior or query, best last. Where it stands for several classes, a hit speaks for it. */
function detectionMarks(scene, kept, colouring, isOn) {
  const speakers = new Map();
  const weight = (found) => found.score + (found.outcome === "hit");
  for (const found of kept.detections
    .filter((one) => isOn(one.outcome))
    .reverse()
    .sort((a, b) => weight(a) - weight(b))) {
    speakers.delete(found.source);
    speakers.set(found.source, found);
  }
  const [polygons, vertices, boxes, names] = ["polygons", "vertices", "boxes", "names"].map(isOn);
  return [...speakers].map(([source, found]) => ({
    box: source.box,
    colour: colourOf(found, colouring, scene.image.labelled),
    shape: polygons && source.rings && source,
    fill: source.isFallback ? 0 : 0.2,
    dots: vertices && source.rings,
    boxWidth: boxes && (source.rings ? 1 : 1.75),
    tag: names && `${className(found.classId)} ${fixed(found.score, 2)}`,
    describe: () => describeDetection(found, scene),
  }));
}

/** The queries that reached a decoder layer (from 1), where that layer put them. Weak ones are only a point. */
function queryMarks(scene, layer, threshold, classId, isOn) {
  const reached = scene.queries.filter((query) => query.steps.length >= layer);
  return reached.flatMap(({ kind, steps }) => {
    const step = steps[layer - 1];
    const isPruned = steps.length === layer && layer < scene.layerCount;
    if ((classId != null && step.classId !== classId) || !isOn(isPruned ? "pruned" : "kept")) return [];
    const tag = `${className(step.classId)} ${fixed(step.score, 2)}`;
    const isStrong = step.score >= threshold;
    const fate = steps.length < scene.layerCount ? `pruned after layer ${steps.length}` : "reaches the output";
    return {
      box: step.box,
      colour: isPruned ? COLOURS.pruned : COLOURS[kind],
      point: isPruned ? "cross" : "dot",
      boxWidth: isStrong && isOn("boxes") && 1.25,
      tag: isStrong && isOn("names") && tag,
      describe: () => [
        tag,
        ["Query", kind],
        ["Fate", fate],
        ["By layer", steps.map((one) => fixed(one.score, 2)).join(" → ")],
      ],
    };
  });
}

const hatch = (() => {
  const tile = el("canvas", { width: 8, height: 8 });
  const pen = tile.getContext("2d");
  pen.fillStyle = "#0e111688";
  pen.fillRect(0, 0, 8, 8);
  pen.strokeStyle = "#b9c3d288";
  pen.stroke(new Path2D("M0 8L8 0"));
  return pen.createPattern(tile, "repeat");
})();

/** `pixel` is one screen pixel in the image's units. */
function paintMark(pen, mark, pixel) {
  const [left, top, right, bottom] = mark.box;
  pen.strokeStyle = pen.fillStyle = mark.colour;
  pen.setLineDash(mark.isDashed ? [4 * pixel, 3 * pixel] : []);
  if (mark.shape) {
    pen.globalAlpha = mark.fill;
    pen.fill(pathOf(mark.shape), "evenodd");
    pen.globalAlpha = 1;
    pen.lineWidth = (mark.lineWidth ?? 1.5) * pixel;
    pen.stroke(pathOf(mark.shape));
  }
  const dot = clamp((right - left + bottom - top) / 50, 2 * pixel, 5 * pixel); // large ones would blot out a small object
  for (const ring of mark.dots || []) {
    for (let at = 0; at < ring.length; at += 2) pen.fillRect(ring[at] - dot / 2, ring[at + 1] - dot / 2, dot, dot);
  }
  if (mark.point) {
    const [x, y, reach] = [(left + right) / 2, (top + bottom) / 2, 3.5 * pixel];
    pen.lineWidth = 1.75 * pixel;
    if (mark.point === "cross") {
      for (const rise of [-reach, reach]) pen.stroke(new Path2D(`M${x - reach} ${y - rise}L${x + reach} ${y + rise}`));
    } else {
      pen.beginPath();
      pen.arc(x, y, 0.8 * reach, 0, 2 * Math.PI);
      pen.fill();
    }
  }
  if (mark.isHatched) {
    hatch.setTransform(new DOMMatrix().scale(pixel));
    pen.fillStyle = hatch;
    pen.fillRect(left, top, right - left, bottom - top);
  }
  if (mark.boxWidth) {
    pen.lineWidth = mark.boxWidth * pixel;
    pen.strokeRect(left, top, right - left, bottom - top);
  }
}

/** In screen pixels, best first. A tag that would cover another, or hide a small object, is left out. */
function paintTags(pen, marks, { scale, x, y }) {
  const taken = [];
  pen.font = `500 11px ${getComputedStyle(pen.canvas).fontFamily}`;
  for (const { tag, box, colour } of marks.toReversed()) {
    if (!tag || (box[2] - box[0]) * scale < 36) continue;
    const left = box[0] * scale + x;
    const top = Math.max(box[1] * scale + y - 15, y);
    const width = pen.measureText(tag).width + 8;
    const area = [left, top, left + width, top + 15];
    if (width > 1.25 * (box[2] - box[0]) * scale || taken.some((other) => boxIou(area, other) > 0)) continue;
    taken.push(area);
    pen.fillStyle = colour;
    pen.fillRect(left, top, width, 15);
    pen.fillStyle = "#0e1116";
    pen.fillText(tag, left + 4, top + 11.5);
  }
}

/** `camera` puts the image's point (u, v) at (u * scale + x, v * scale + y) in the canvas's CSS pixels. */
function paint(canvas, image, pixels, marks, camera, lineScale = 1) {
  const { scale, x, y } = camera;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  const pen = canvas.getContext("2d");
  const ratio = canvas.width / width;
  pen.setTransform(ratio * scale, 0, 0, ratio * scale, ratio * x, ratio * y);
  pen.imageSmoothingEnabled = scale < 6; // from there on, single pixels are what one looks for
  if (pixels) pen.drawImage(pixels, 0, 0, image.width, image.height);
  pen.lineJoin = "bevel";
  for (const mark of marks) paintMark(pen, mark, lineScale / scale);
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  paintTags(pen, marks, camera);
}

/** The smallest mark at a point of the image. A query's point goes before any box. */
function markAt(marks, u, v, pixel) {
  const room = ({ box, point, shape, boxWidth, dots }) => {
    const distance = Math.hypot((box[0] + box[2]) / 2 - u, (box[1] + box[3]) / 2 - v) / pixel;
    if (point && distance < 7) return distance - 7;
    const isInBox = u >= box[0] - pixel && u <= box[2] + pixel && v >= box[1] - pixel && v <= box[3] + pixel;
    if (shape && hitTester.isPointInPath(pathOf(shape), u, v, "evenodd")) return areaOf(box) / 2; // before its own label
    return isInBox && (shape || boxWidth || dots) ? areaOf(box) * (boxWidth > 1 ? 0.75 : 1) : Infinity;
  };
  let best = null;
  let least = Infinity;
  for (const mark of marks) {
    const size = room(mark);
    if (size <= least && size < Infinity) [best, least] = [mark, size];
  }
  return best;
}
const hitTester = el("canvas").getContext("2d");

function fittingCamera(canvas, image, margin = 0) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const scale = Math.min((width - 2 * margin) / image.width, (height - 2 * margin) / image.height);
  return { scale, x: (width - scale * image.width) / 2, y: (height - scale * image.height) / 2 };
}
