// Turns mouse, touch and keys into moves of a camera, and leaves to the page around it what belongs to that page.
// Moves are in shares of the window's shorter side, x right and y up, and go the way the scene is dragged.

const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_KEYS = { "+": 1.2, "=": 1.2, "-": 1 / 1.2 };
const KEY_STEP = 0.05;
const SLOP_PIXELS = 6;

const isInArticle = () => window !== window.top && !document.fullscreenElement;

// `controls` has turn and reset, and may have point, pan and zoom. `onMove` follows each, and `say` shows a hint.
export function listen(stage, controls, onMove, say) {
  const pointers = new Map();
  const isLive = () => document.body.dataset.state === "ready";
  const inShares = (x, y) => [x, -y].map((pixels) => pixels / Math.min(innerWidth, innerHeight));
  const on = (target, type, handle) => target.addEventListener(type, (event) => isLive() && handle(event), { passive: false });

  function move(name, ...amounts) {
    controls[name]?.(...amounts);
    onMove();
  }

  // An upright swipe scrolls the article. One that starts sideways stays ours, wherever it goes on to.
  function shareTouches() {
    const ofArticle = controls.zoom ? "pan-y" : "pan-y pinch-zoom";
    stage.style.touchAction = isInArticle() ? ofArticle : controls.zoom ? "none" : "pinch-zoom";
  }
  shareTouches();
  document.addEventListener("fullscreenchange", shareTouches);
  stage.style.cursor = controls.point ? "" : "grab";

  on(stage, "pointerdown", (event) => {
    const mayScroll = event.pointerType !== "mouse" && isInArticle();
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY, mayScroll });
    stage.setPointerCapture(event.pointerId);
  });
  on(stage, "pointermove", (event) => {
    const { clientX: x, clientY: y } = event;
    if (event.pointerType === "mouse" && controls.point) return move("point", (2 * x) / innerWidth - 1, 1 - (2 * y) / innerHeight);
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const other = [...pointers.values()].find((each) => each !== last);
    const [across, down] = [x - last.x, y - last.y];
    if (last.mayScroll && !other && Math.abs(across) < Math.max(Math.abs(down), SLOP_PIXELS)) return;
    pointers.set(event.pointerId, { x, y, mayScroll: false });
    if (other) {
      const gap = (from) => Math.max(Math.hypot(from.x - other.x, from.y - other.y), 1);
      move("zoom", gap({ x, y }) / gap(last));
      move("pan", ...inShares(across / 2, down / 2));
    } else {
      move(event.buttons > 1 || event.shiftKey ? "pan" : "turn", ...inShares(across, down));
    }
  });
  on(stage, "pointerup", onMove);
  for (const type of ["pointerup", "pointercancel"]) stage.addEventListener(type, (event) => pointers.delete(event.pointerId));
  on(stage, "contextmenu", (event) => controls.pan && event.preventDefault());

  on(stage, "wheel", (event) => {
    if (!controls.zoom) return;
    // A pinch on a trackpad also comes as the wheel with Ctrl, in small steps.
    const isMeant = event.ctrlKey || event.metaKey;
    if (isInArticle() && !isMeant) return say("Hold Ctrl or ⌘ and scroll to zoom");
    event.preventDefault();
    const pixels = event.deltaMode ? 30 * event.deltaY : event.deltaY;
    move("zoom", Math.exp(-Math.sign(pixels) * Math.min(Math.abs(pixels) * (isMeant ? 0.01 : 0.002), 0.2)));
  });

  on(window, "keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return; // the browser's own, such as Alt+Left
    const arrow = ARROWS[event.key]?.map((way) => way * KEY_STEP);
    if (arrow) move(event.shiftKey && controls.pan ? "pan" : "turn", ...arrow);
    else if (controls.zoom && event.key in ZOOM_KEYS) move("zoom", ZOOM_KEYS[event.key]);
    else if (event.key === "Home") move("reset");
    else return;
    event.preventDefault();
  });

  const [reset, enlarge] = ["reset", "enlarge"].map((id) => document.getElementById(id));
  reset.hidden = !controls.zoom;
  enlarge.hidden = !document.fullscreenEnabled;
  on(reset, "click", () => move("reset"));
  on(enlarge, "click", () => (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen()));
}
