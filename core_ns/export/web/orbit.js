// A camera that orbits, zooms and pans within the limits that orbit.py chose.
import { clamp } from "./gl.js";

const SWAY_RADIANS = 0.2;

const scaled = (vector, factor) => vector.map((value) => value * factor);
const sum = (...vectors) => vectors.reduce((total, vector) => total.map((value, axis) => value + vector[axis]));
const unit = (vector) => scaled(vector, 1 / Math.hypot(...vector));
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];

export class Orbit {
  // `target` has the azimuth, the elevation, the logarithm of the zoom, and the panned offset from the pivot.
  constructor(limits) {
    this.limits = limits;
    this.target = [0, limits.elevation, 0, 0, 0, 0];
  }

  #goTo(azimuth, elevation, logZoom, ...offset) {
    const { azimuths, elevations, zooms, pans } = this.limits;
    logZoom = clamp(logZoom, ...zooms.map(Math.log));
    const reach = pans[0] + pans[1] * Math.max(1 - Math.exp(-logZoom), 0);
    offset = scaled(offset, Math.min(reach / (Math.hypot(...offset) || 1), 1));
    this.target = [azimuths ? clamp(azimuth, ...azimuths) : azimuth, clamp(elevation, ...elevations), logZoom, ...offset];
  }

  reset() {
    const wholeTurns = this.limits.azimuths ? 0 : Math.round(this.target[0] / (2 * Math.PI));
    this.#goTo(2 * Math.PI * wholeTurns, this.limits.elevation, 0, 0, 0, 0);
  }

  sway(phase) {
    const [left, right] = this.limits.azimuths ?? [-Math.PI, Math.PI];
    this.#goTo(Math.min(SWAY_RADIANS, (right - left) / 4) * Math.sin(phase), ...this.target.slice(1));
  }

  turn(x, y) {
    const [azimuth, elevation, logZoom, ...offset] = this.target;
    const rate = this.limits.turn_rate * Math.exp(-logZoom / 2);
    this.#goTo(azimuth - rate * x, elevation - rate * y, logZoom, ...offset);
  }

  zoom(factor) {
    this.#goTo(...this.target.with(2, this.target[2] + Math.log(factor)));
  }

  pan(x, y) {
    const { rotation: r, fx, distance } = this.camera(this.target, innerWidth, innerHeight);
    const length = (-distance * Math.min(innerWidth, innerHeight)) / fx;
    const offset = sum(this.target.slice(3), scaled([r[0], r[3], r[6]], length * x), scaled([r[1], r[4], r[7]], length * y));
    this.#goTo(...this.target.slice(0, 3), ...offset);
  }

  camera([azimuth, elevation, logZoom, ...offset], width, height) {
    const { pivot, axes, distances, tangents, dolly, is_object: isObject } = this.limits;
    const turns = azimuth / (2 * Math.PI) + 0.5;
    const stop = (turns - Math.floor(turns)) * (distances.length - 1);
    const [before, after] = [distances[Math.floor(stop)], distances[Math.ceil(stop)]];
    const distance = (before + (stop % 1) * (after - before)) * Math.exp(-dolly * logZoom);
    const shares = [Math.cos(azimuth) * Math.cos(elevation), Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation)];
    const arm = scaled(sum(...axes.map((axis, index) => scaled(axis, shares[index]))), distance);
    const back = unit(isObject ? arm : sum(arm, scaled(offset, -1)));
    const right = unit(cross(axes[2], back));
    const up = cross(back, right);
    const focal = (Math[isObject ? "min" : "max"](width / tangents[0], height / tangents[1]) / 2) * Math.exp((1 - dolly) * logZoom);
    return {
      rotation: [0, 1, 2].flatMap((axis) => [right[axis], up[axis], back[axis]]),
      position: sum(pivot, arm, scaled(offset, isObject ? 1 : 0)),
      ...{ fx: focal, fy: focal, cx: width / 2, cy: height / 2, width, height, distance },
    };
  }
}
