// Zooming and panning. `state.zoom` is "scale,x,y": the scale, and the image's point at the centre.

const HIGHEST_SCALE = 80;

class Viewport {
  /** `onPoint` gets the pointer's place on the canvas, or null once it has left or is dragging. */
  constructor(canvas, onPoint) {
    this.canvas = canvas;
    this.image = null;
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1); // a pinch comes with Ctrl
        this.zoom(Math.exp(-0.002 * clamp(pixels, -400, 400)), event.offsetX, event.offsetY);
      },
      { passive: false },
    );
    canvas.ondblclick = (event) => this.zoom(2.5, event.offsetX, event.offsetY);
    let grip = null;
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      grip = event;
    };
    canvas.onlostpointercapture = () => {
      grip = null;
      canvas.classList.remove("dragging");
    };
    canvas.onpointermove = (event) => {
      onPoint(grip ? null : [event.offsetX, event.offsetY]);
      if (!grip) return;
      canvas.classList.add("dragging");
      this.pan(event.clientX - grip.clientX, event.clientY - grip.clientY);
      grip = event;
    };
    canvas.onpointerleave = () => onPoint(null);
  }

  get fitting() {
    return fittingCamera(this.canvas, this.image, 12);
  }

  get camera() {
    const [scale, u, v] = (state.zoom ?? "").split(",").map(Number);
    if (!(scale > 0 && Number.isFinite(scale + u + v))) return this.fitting;
    return { scale, x: this.canvas.clientWidth / 2 - u * scale, y: this.canvas.clientHeight / 2 - v * scale };
  }

  /** The image cannot be pushed out of sight. */
  set camera({ scale, x, y }) {
    const u = clamp((this.canvas.clientWidth / 2 - x) / scale, 0, this.image.width);
    const v = clamp((this.canvas.clientHeight / 2 - y) / scale, 0, this.image.height);
    update({ zoom: [scale.toPrecision(5), u.toFixed(3), v.toFixed(3)].map(Number).join(",") });
  }

  /** Keeps the image's point under (left, top) in its place. */
  zoom(factor, left = this.canvas.clientWidth / 2, top = this.canvas.clientHeight / 2) {
    if (!this.image) return;
    const { scale, x, y } = this.camera;
    const ratio = Math.min(factor, HIGHEST_SCALE / scale);
    if (scale * ratio <= Math.min(1, this.fitting.scale)) update({ zoom: null });
    else this.camera = { scale: scale * ratio, x: left - (left - x) * ratio, y: top - (top - y) * ratio };
  }

  pan(right, down) {
    if (!this.image) return;
    const { scale, x, y } = this.camera;
    this.camera = { scale, x: x + right, y: y + down };
  }
}
