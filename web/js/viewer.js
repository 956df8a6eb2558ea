// Two videos under a wipe. They come side by side in one file, and so are always in step.
import { box, button, element, viewUrl } from "./dom.js";

const GRIP = 24;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Viewer {
  isZoomed = false;
  /** The point of the frame that is in the middle when zoomed, in shares of its sides. */
  centre = [0.5, 0.5];
  frame = 0;

  constructor(comparison, titles, wipe, scores) {
    this.times = comparison.times;
    this.last = this.times.length - 2;
    this.wipe = wipe;
    this.video = element("video", {
      src: viewUrl(comparison),
      loop: true,
      muted: true,
      playsInline: true,
    });
    this.canvas = element("canvas", { onpointerdown: (event) => this.drag(event) });
    this.divider = box("divider");
    const labels = titles.map((title, side) => box("label", `${title}, ${comparison.sizes[side]}`));
    const screen = box("screen", this.video, this.canvas, this.divider, box("labels", ...labels));
    const table = box("scores", ...scores.map(scoreRow));
    this.root = box("viewer", box("stage", screen, this.controls()), table);
    this.root.tabIndex = 0;
    this.root.onkeydown = (event) => this.press(event);
    this.root.onpointerenter = () => this.draw(); // the graph may have been zoomed
    this.video.onplay = this.video.onpause = () => this.draw();
    this.video.onloadeddata = this.video.onseeked = () => this.arrive(this.video.currentTime);
    this.video.onerror = () =>
      screen.replaceChildren("The preview is gone: change a widget and run again.");
    const follow = (_, { mediaTime }) => {
      if (!this.video.paused) this.arrive(mediaTime);
      this.video.requestVideoFrameCallback(follow);
    };
    this.video.requestVideoFrameCallback(follow);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  controls() {
    this.play = button("Play", "Play or pause (space)", () => this.toggle());
    this.zoom = button("100%", "One pixel of the video to one of the screen; drag to move", () => {
      this.isZoomed = !this.isZoomed;
      this.draw();
    });
    this.slider = element("input", { type: "range", max: this.last, value: 0, ariaLabel: "Frame" });
    this.slider.oninput = () => this.seek(this.slider.valueAsNumber);
    this.counter = box("counter");
    const fill = () =>
      document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen();
    return box(
      "controls",
      this.play,
      button("‹", "Previous frame (left arrow)", () => this.seek(this.frame - 1)),
      button("›", "Next frame (right arrow)", () => this.seek(this.frame + 1)),
      this.slider,
      this.counter,
      this.zoom,
      button("Full screen", "Fill the screen, or leave it", fill),
    );
  }

  press(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) this.seek(this.frame + step);
    else if (event.key === " ") this.toggle();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  toggle() {
    if (this.video.paused) this.video.play();
    else this.seek(this.frame);
  }

  seek(frame) {
    this.video.pause();
    this.frame = clamp(frame, 0, this.last);
    this.video.currentTime = (this.times[this.frame] + this.times[this.frame + 1]) / 2;
  }

  arrive(seconds) {
    this.frame = clamp(
      this.times.findLastIndex((time) => time <= seconds + 1e-3),
      0,
      this.last,
    );
    this.slider.value = this.frame;
    this.counter.textContent = `frame ${this.frame}`;
    this.draw();
  }

  /** It moves the wipe; or, when zoomed and away from the divider, the picture. */
  drag(down) {
    const { left, width } = this.canvas.getBoundingClientRect();
    const pans = this.isZoomed && Math.abs(down.clientX - left - this.wipe * width) > GRIP;
    const from = [...this.centre];
    const move = ({ clientX, clientY }) => {
      const moved = [clientX - down.clientX, clientY - down.clientY];
      if (pans)
        this.centre = from.map(
          (at, axis) => at - (moved[axis] * devicePixelRatio) / this.size[axis],
        );
      else this.wipe = clamp((clientX - left) / width, 0, 1);
      this.draw();
    };
    down.stopPropagation();
    this.canvas.setPointerCapture(down.pointerId);
    this.canvas.onpointermove = move;
    this.canvas.onlostpointercapture = () => (this.canvas.onpointermove = null);
    move(down);
  }

  get size() {
    return [this.video.videoWidth / 2, this.video.videoHeight];
  }

  draw() {
    const { canvas, video, size } = this;
    this.play.textContent = video.paused ? "Play" : "Pause";
    this.zoom.ariaPressed = this.isZoomed;
    this.divider.style.left = `${100 * this.wipe}%`;
    const { width, height } = canvas.getBoundingClientRect();
    if (!width || video.readyState < video.HAVE_CURRENT_DATA) return;
    const room = [width, height].map((side) => Math.round(side * devicePixelRatio));
    [canvas.width, canvas.height] = room;
    const scale = this.isZoomed ? 1 : Math.min(room[0] / size[0], room[1] / size[1]);
    const [x, y] = size.map((side, axis) => {
      const margin = Math.min(room[axis] / (2 * side * scale), 0.5);
      this.centre[axis] = clamp(this.centre[axis], margin, 1 - margin);
      return Math.round(room[axis] / 2 - this.centre[axis] * side * scale);
    });
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    const paint = (side) =>
      context.drawImage(video, side * size[0], 0, ...size, x, y, size[0] * scale, size[1] * scale);
    paint(1);
    context.rect(0, 0, Math.round(this.wipe * room[0]), room[1]);
    context.clip();
    paint(0);
  }
}

const scoreRow = ([score, meaning]) =>
  element("p", {}, element("b", { textContent: score }), meaning);
