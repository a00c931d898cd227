// Draws an exported multi-plane image. One shader takes each pixel through the planes, front to back.

const { description, images } = JSON.parse(document.getElementById("data").textContent);
const { camera, planes, colours, gloss: viewDependence, basis, cutoffs, view } = description;
const canvas = document.querySelector("canvas");
const status = document.querySelector("[role=status]");
const functions = viewDependence[0].images.length;
const KEY_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const VERTEX_SHADER = `#version 300 es
out vec2 screen;
void main() {
  screen = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0;
  gl_Position = vec4(screen, 0.0, 1.0);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
precision highp int;
uniform mediump sampler2DArray alphas, colours, viewDependence;
uniform highp sampler2D weights;
uniform vec2 middle, rightward, upward, parallax;
in vec2 screen;
out vec4 pixel;
const int PLANES = ${planes.length}, FUNCTIONS = ${functions};

int group(int plane, int groups) { return (2 * plane + 1) * groups / (2 * PLANES); }

void main() {
  vec3 sum = vec3(0.0);
  float transmittance = 1.0;
  for (int plane = 0; plane < PLANES && transmittance > 0.0; plane++) {
    vec2 at = middle + screen.x * rightward + screen.y * upward + parallax * (1.0 - float(plane) / float(PLANES - 1));
    float alpha = textureLod(alphas, vec3(at, plane), 0.0).r;
    if (alpha < ${cutoffs.alpha}) continue;
    vec3 colour = textureLod(colours, vec3(at, group(plane, ${colours.length})), 0.0).rgb;
    int first = FUNCTIONS * group(plane, ${viewDependence.length});
    for (int layer = first; layer < first + FUNCTIONS; layer++) {
      vec3 coefficients = (textureLod(viewDependence, vec3(at, layer), 0.0).rgb * 255.0 - 128.0) / 127.0;
      colour += texelFetch(weights, ivec2(layer, 0), 0).r * coefficients;
    }
    float weight = transmittance * (1.0 - alpha) < ${cutoffs.light} ? transmittance : transmittance * alpha;
    sum += weight * colour;
    transmittance -= weight;
  }
  pixel = vec4(sum, 1.0);
}`;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// From a direction on the screen to the same in the planes, which lie as the photos were stored.
function asStored([x, y]) {
  for (let turn = 0; turn < view.quarter_turns; turn++) [x, y] = [-y, x];
  return [x, y];
}

let gl, program;
let isReady = false;
let isDue = false;
let aim = [0, 0]; // within the unit disc, x right and y up

function link() {
  program = gl.createProgram();
  for (const [type, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  gl.useProgram(program);
}

function bindTexture(unit, name, target, filter) {
  gl.activeTexture(gl.TEXTURE0 + unit);
  gl.bindTexture(target, gl.createTexture());
  gl.uniform1i(gl.getUniformLocation(program, name), unit);
  for (const key of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(target, key, filter);
  for (const key of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(target, key, gl.CLAMP_TO_EDGE);
}

// One image at a time, so that a phone never holds them all decoded.
async function uploadLayers(unit, name, files, storage, format) {
  bindTexture(unit, name, gl.TEXTURE_2D_ARRAY, gl.LINEAR);
  for (const [layer, file] of files.entries()) {
    const image = new Image();
    image.src = images[file];
    await image.decode();
    const size = [image.naturalWidth, image.naturalHeight];
    if (layer === 0) gl.texStorage3D(gl.TEXTURE_2D_ARRAY, 1, storage, ...size, files.length);
    gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, 0, layer, ...size, 1, format, gl.UNSIGNED_BYTE, image);
  }
}

async function start() {
  gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
  if (!gl) throw new Error("this browser has no WebGL2");
  link();
  gl.pixelStorei(gl.UNPACK_COLORSPACE_CONVERSION_WEBGL, gl.NONE);
  await uploadLayers(0, "alphas", planes.map((plane) => plane.alpha), gl.R8, gl.RED);
  await uploadLayers(1, "colours", colours, gl.RGBA8, gl.RGBA);
  await uploadLayers(2, "viewDependence", viewDependence.flatMap((group) => group.images), gl.RGBA8, gl.RGBA);
  bindTexture(3, "weights", gl.TEXTURE_2D, gl.NEAREST);
  if (gl.getError()) throw new Error(`this device has no room for ${planes.length} planes of ${camera.width} x ${camera.height}`);
  isReady = true;
  status.textContent = "Move the pointer, or drag, to look around";
  draw();
}

// The camera slides in the reference's own plane, and shifts its picture so that the subject stays in place.
function draw() {
  isDue = false;
  if (!isReady) return;
  const [low, high] = view.range;
  const position = asStored(aim).map((share, axis) => (low[axis] + high[axis] + share * (high[axis] - low[axis])) / 2);
  const perTangent = [camera.fx / camera.width, -camera.fy / camera.height];
  const perDisparity = position.map((offset, axis) => offset * perTangent[axis]);
  const parallax = perDisparity.map((shift) => shift * planes[0].disparity);
  const centre = [camera.cx / camera.width, camera.cy / camera.height];
  const setPair = (name, pair) => gl.uniform2fv(gl.getUniformLocation(program, name), pair);
  setPair("parallax", parallax);
  setPair("middle", centre.map((at, axis) => at - perDisparity[axis] * view.focus_disparity));
  const reach = (pair) => asStored(pair).map((share, axis) => (share * view.size[axis] * perTangent[axis]) / 2 / view.focal);
  setPair("rightward", reach([1, 0]));
  setPair("upward", reach([0, 1]));

  const side = basis.table.length;
  const [column, row] = parallax.map((value, axis) => {
    const share = (value - basis.cone[0][axis]) / (basis.cone[1][axis] - basis.cone[0][axis]);
    return clamp(Math.floor(share * side), 0, side - 1);
  });
  const values = basis.table[row][column];
  const weights = viewDependence.flatMap((group) => group.scales.map((scale, index) => scale * values[index]));
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.R32F, weights.length, 1, 0, gl.RED, gl.FLOAT, new Float32Array(weights));
  gl.drawArrays(gl.TRIANGLES, 0, 3);
  canvas.dataset.position = JSON.stringify(position);
}

function aimAt(x, y) {
  const length = Math.max(Math.hypot(x, y), 1);
  aim = [x / length, y / length];
  status.hidden ||= isReady;
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

function follow(event) {
  aimAt((2 * event.clientX) / innerWidth - 1, 1 - (2 * event.clientY) / innerHeight);
}

function report(error) {
  status.hidden = false;
  status.textContent = `The picture cannot be shown: ${error.message}.`;
}

document.title = description.name;
canvas.setAttribute("aria-label", description.name);
[canvas.width, canvas.height] = asStored(view.size).map(Math.abs);
canvas.addEventListener("pointerdown", follow);
canvas.addEventListener("pointermove", follow);
canvas.addEventListener("keydown", (event) => {
  const step = KEY_STEPS[event.key];
  if (!step) return;
  event.preventDefault();
  aimAt(aim[0] + 0.1 * step[0], aim[1] + 0.1 * step[1]);
});
// Phones take the context away from a page in the background.
canvas.addEventListener("webglcontextlost", (event) => {
  event.preventDefault();
  isReady = false;
});
canvas.addEventListener("webglcontextrestored", () => start().catch(report));
start().catch(report);
