// The life of a page: the still, loading, frames, errors, and a lost context. The body's data-state tells which it is in.
import { clamp, compositor } from "./gl.js";
import { listen } from "./input.js";

const EASING_SECONDS = 0.07;
const SWAY_SECONDS = 9;
const HINT_SECONDS = 2;
const MOST_PIXELS = 2.5e6;
const SLOW_FRAME_SECONDS = 0.06;
const RETRY_SECONDS = [0.5, 2, 5];
const STEADY_SECONDS = 30;

const stage = document.querySelector("main");
const statusLine = document.querySelector("[role=status]");
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");
const now = () => performance.now() / 1000;
let hintTimer;

function say(text, seconds) {
  clearTimeout(hintTimer);
  statusLine.textContent = text;
  if (seconds) hintTimer = setTimeout(say, 1000 * seconds, "");
}

function enter(state, text) {
  document.body.dataset.state = state;
  say(text);
}

const fail = (cause) => enter("failed", `This is a still picture, because ${cause}.`);

// Moves the camera, and draws while it moves and can be seen.
class Player {
  isTouched = false;
  isVisible = false;
  #isDue = false;
  #lastFrame = null;
  #swayed = 0;
  #sharpness = 1;

  constructor(controls) {
    this.controls = controls;
    this.shown = [...controls.target];
  }

  // `draw` is set while there is a context to draw in.
  request() {
    if (this.#isDue || !this.draw || !this.isVisible) return;
    this.#isDue = true;
    stage.ariaBusy = "true";
    requestAnimationFrame(() => this.#frame());
  }

  #frame() {
    const seconds = now() - (this.#lastFrame ?? now() - 1 / 60);
    [this.#isDue, this.#lastFrame] = [false, null];
    if (!this.draw) return;
    const isSwaying = !this.isTouched && !reducedMotion.matches;
    if (isSwaying) this.controls.sway((2 * Math.PI * (this.#swayed += Math.min(seconds, 0.25))) / SWAY_SECONDS);
    const { target } = this.controls;
    const isEasing = !reducedMotion.matches && target.some((value, index) => Math.abs(value - this.shown[index]) > 1e-3);
    const left = isEasing ? Math.exp(-seconds / EASING_SECONDS) : 0;
    this.shown = target.map((value, index) => value + left * (this.shown[index] - value));

    // A slow device draws fewer pixels while the camera moves, and all of them once it rests.
    const isMoving = isSwaying || isEasing;
    if (seconds > SLOW_FRAME_SECONDS) this.#sharpness = Math.max(0.85 * this.#sharpness, 0.5);
    else if (seconds < SLOW_FRAME_SECONDS / 3) this.#sharpness = Math.min(1.01 * this.#sharpness, 1);
    const density = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (innerWidth * innerHeight)));
    const scale = density * (isMoving ? Math.round(8 * this.#sharpness) / 8 : 1);
    const size = [innerWidth, innerHeight].map((side) => clamp(Math.round(side * scale), 1, 4096));
    const started = now();
    this.draw(this.controls.camera(this.shown, ...size));
    stage.ariaBusy = String(isMoving);
    if (isMoving && this.isVisible) this.#lastFrame = started;
    if (isMoving) this.request();
  }
}

// Gives the player a canvas to draw in, and a new one whenever the browser takes the context away. Phones do so to
// pages in the background, and do not always give it back.
class Screen {
  #canvas = null;
  #losses = 0;
  #lastLoss = 0;
  #isWaiting = false;

  constructor(viewer, player) {
    Object.assign(this, { viewer, player });
  }

  async open() {
    if (this.#canvas || this.#isWaiting || !this.player.isVisible) return;
    const canvas = (this.#canvas = document.createElement("canvas"));
    const gl = canvas.getContext("webgl2", { antialias: false, depth: false });
    if (!gl) return this.#losses ? this.#lose() : fail("this browser has no WebGL2");
    canvas.addEventListener("webglcontextlost", () => this.#lose());
    stage.append(canvas);
    try {
      const draw = await this.viewer.load(gl, compositor(gl));
      if (gl.isContextLost()) return;
      this.player.draw = (camera) => {
        if (gl.isContextLost()) return;
        if (canvas.width !== camera.width || canvas.height !== camera.height) [canvas.width, canvas.height] = [camera.width, camera.height];
        draw((window.fastfields.camera = camera));
        if (document.body.dataset.state === "ready") return;
        const error = gl.getError();
        if (!error) return enter("ready", this.player.isTouched ? "" : this.viewer.hint);
        this.player.draw = null;
        if (!gl.isContextLost()) fail(`this device ${error === gl.OUT_OF_MEMORY ? "has no room for" : "cannot draw"} the scene`);
      };
      this.player.request();
    } catch (error) {
      if (!gl.isContextLost()) fail(`this browser cannot load the scene (${error.message.trim()})`);
    }
  }

  #lose() {
    this.#canvas.remove();
    this.#canvas = this.player.draw = null;
    if (now() - this.#lastLoss > STEADY_SECONDS) this.#losses = 0;
    this.#lastLoss = now();
    this.#isWaiting = true;
    const retry = () => {
      enter("lost", "The browser took its graphics away. Loading again…");
      this.#isWaiting = false;
      this.open();
    };
    const seconds = RETRY_SECONDS[this.#losses++];
    if (seconds) {
      enter("lost", "The browser took its graphics away. Loading again…");
      setTimeout(retry, 1000 * seconds);
    } else {
      fail("the browser keeps taking its graphics away. Click or tap to try again");
      stage.addEventListener("click", retry, { once: true });
    }
  }
}

// Runs the page. `makeViewer(description, readFile)` returns:
//   hint                 what the visitor can do
//   load(gl, composite)  a promise of a function that draws a camera
//   controls             what `listen` asks for, and `target` (the numbers that place the camera), sway(phase) and
//                        camera(numbers, width, height)
// A camera has `rotation` (3 x 3, by rows; x right, y up, looking along -z), position, fx, fy, cx, cy, width and height.
export function showPage(makeViewer) {
  let data;
  try {
    data = JSON.parse(document.getElementById("data").textContent);
  } catch {
    return fail("the page did not load whole");
  }
  const readFile = async (name) => (await fetch(`data:;base64,${data.files[name]}`)).blob();
  const viewer = makeViewer(data.description, readFile);
  const player = new Player(viewer.controls);
  const screen = new Screen(viewer, player);

  function onMove() {
    if (statusLine.textContent === viewer.hint) say("");
    player.isTouched = true;
    player.request();
  }
  listen(stage, viewer.controls, onMove, (text) => say(text, HINT_SECONDS));
  addEventListener("resize", () => player.request());
  reducedMotion.addEventListener("change", () => player.request());

  // A page far down an article takes no video memory until the reader gets there, and no time after they have left.
  let isInView = false;
  function wake() {
    player.isVisible = isInView && !document.hidden;
    screen.open();
    player.request();
  }
  document.addEventListener("visibilitychange", wake);
  new IntersectionObserver((entries) => {
    isInView = entries.at(-1).isIntersecting;
    wake();
  }).observe(stage);

  window.fastfields = {
    // Draws any camera, and returns the picture as the address of a PNG.
    picture(camera) {
      player.draw(camera);
      const address = stage.querySelector("canvas").toDataURL();
      player.request();
      return address;
    },
  };
}
