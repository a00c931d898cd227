// Draws an exported multi-plane image: one quad for each run of tiles in use. docs/formats.md describes the data.
import { Program, ROW, gunzip, prepareQuads, toClip } from "../../../core_ns/export/web/gl.js";
import { showPage } from "../../../core_ns/export/web/shell.js";

const SWAY = [0.45, 0.2];
const DRAG_GAIN = 3;

const VERTEX_SHADER = ({ camera, planes, tile }) => `
uniform usampler2D runs;
uniform mat3 toClip;
uniform vec3 position;
out vec2 place;
flat out ivec3 layers;
flat out float disparity;
const vec2 SIZE = vec2(${camera.width}, ${camera.height});

void main() {
  uvec4 run = texelFetch(runs, inRows(gl_VertexID / 4), 0);
  layers = ivec3(run.x, run.y & 255u, run.y >> 8);
  disparity = 1.0 - float(run.x) / ${planes.length - 1}.0;
  uvec2 node = uvec2(gl_VertexID % 2 == 0 ? run.w & 65535u : run.w >> 16, run.z + uint(gl_VertexID / 2 % 2));
  vec2 texel = vec2(node) * ${tile - 1}.0 + 0.5;
  // The outermost tiles reach far out, where they repeat their edge.
  texel = mix(mix(texel, -SIZE, equal(node, uvec2(0))), 2.0 * SIZE, greaterThan(texel, SIZE - 0.75));
  place = texel / SIZE;
  vec2 tangents = (texel - vec2(${camera.cx}, ${camera.cy})) / vec2(${camera.fx}, ${-camera.fy});
  vec3 clip = toClip * (vec3(tangents, -1.0) - disparity * position);
  gl_Position = vec4(clip.xy, 0.0, clip.z);
}`;

// Declares a stack, and a function that finds a place of a layer in its sheets.
const STACK = (name, stack, tile) => `
uniform mediump sampler2DArray ${name}Sheets;
uniform usampler2DArray ${name}Slots;
vec3 ${name}At(vec2 place, int layer) {
  const vec2 SIZE = vec2(${stack.width}, ${stack.height});
  vec2 texel = clamp(place * SIZE - 0.5, vec2(0.0), SIZE - 1.001);
  vec2 cell = floor(texel / ${tile - 1}.0);
  uint slot = texelFetch(${name}Slots, ivec3(cell, layer), 0).r;
  vec2 corner = vec2(slot & 255u, slot >> 8 & 255u) * ${tile}.0;
  return vec3((corner + texel - cell * ${tile - 1}.0 + 0.5) / vec2(textureSize(${name}Sheets, 0)), float(slot >> 16) - 1.0);
}`;

const FRAGMENT_SHADER = ({ alpha, colour, gloss, basis, cutoffs, tile }) => `
${STACK("alpha", alpha, tile)}
${STACK("colour", colour, tile)}
${gloss ? STACK("gloss", gloss, tile) : ""}
uniform mediump sampler2DArray basis;
uniform vec3 origin;
in vec2 place;
flat in ivec3 layers;
flat in float disparity;
out vec4 pixel;

void main() {
  vec3 at = alphaAt(place, layers.x);
  float alpha = disparity < 1e-4 ? 1.0 : at.z < 0.0 ? 0.0 : textureLod(alphaSheets, at, 0.0).r;
  if (alpha < ${cutoffs.alpha}) discard;
  vec3 colour = textureLod(colourSheets, colourAt(place, layers.y), 0.0).rgb;
  ${gloss ? `
  vec2 parallax = origin.xy - origin.z * (place - origin.xy * disparity) / (1.0 - origin.z * disparity);
  vec2 share = (parallax - vec2(${basis.cone[0]})) / (vec2(${basis.cone[1]}) - vec2(${basis.cone[0]}));
  vec2 node = (share * ${basis.table.length - 1}.0 + 0.5) / ${basis.table.length}.0;
  at = glossAt(place, layers.z);
  for (int index = 0; index < ${basis.table[0][0].length}; index++) {
    vec3 coefficients = textureLod(glossSheets, at + vec3(0, 0, index * ${gloss.sheets}), 0.0).rgb - 128.0 / 255.0;
    colour += coefficients * textureLod(basis, vec3(node, index), 0.0).r;
  }` : ""}
  pixel = vec4(colour * alpha, alpha);
}`;

// Uploads a stack's sheets and the slot of each tile, which is 0 for one that is not in use. Returns the slots.
async function loadStack(program, name, stack, tile, readFile) {
  const { gl } = program;
  const [storage, format] = name === "alpha" ? [gl.R8, gl.RED] : [gl.RGBA8, gl.RGBA];
  const decode = async (file) => createImageBitmap(await readFile(file), { colorSpaceConversion: "none" });
  let size;
  // One image at a time, so that a phone never holds them all decoded.
  for (const [layer, file] of stack.images.entries()) {
    const image = await decode(file);
    size = [image.width, image.height];
    if (layer === 0) program.texture(`${name}Sheets`, storage, [...size, stack.images.length], gl.LINEAR);
    gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, 0, layer, ...size, 1, format, gl.UNSIGNED_BYTE, image);
    image.close();
  }
  const bits = await gunzip(await readFile(stack.tiles));
  const [columns, rows] = [stack.width, stack.height].map((side) => Math.ceil((side - 1) / (tile - 1)));
  const [across, down] = size.map((side) => side / tile);
  const slots = new Uint32Array(columns * rows * stack.layers);
  for (let index = 0, count = 0; index < slots.length; index++) {
    if (!(bits[index >> 3] & (128 >> (index & 7)))) continue;
    const row = Math.floor(count / across);
    slots[index] = (count++ % across) | ((row % down) << 8) | ((Math.floor(row / down) + 1) << 16);
  }
  program.texture(`${name}Slots`, gl.R32UI, [columns, rows, stack.layers]);
  gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, 0, 0, columns, rows, stack.layers, gl.RED_INTEGER, gl.UNSIGNED_INT, slots);
  return { slots, columns, rows };
}

// Uploads the runs of tiles in use along the rows of each plane, from back to front. Returns their number.
function loadRuns(program, planes, { slots, columns, rows }) {
  const { gl } = program;
  const runs = [];
  for (let plane = planes.length - 1; plane >= 0; plane--) {
    for (let row = 0; row < rows; row++) {
      const line = slots.subarray((plane * rows + row) * columns).subarray(0, columns);
      for (let start = 0, end = 0; start < columns; start = ++end) {
        while (line[end]) end++;
        if (end > start) runs.push(plane, planes[plane].colour | (planes[plane].gloss << 8), row, start | (end << 16));
      }
    }
  }
  const size = [ROW, Math.ceil(runs.length / 4 / ROW)];
  const texels = new Uint32Array(4 * size[0] * size[1]);
  texels.set(runs);
  program.texture("runs", gl.RGBA32UI, size);
  gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, ...size, gl.RGBA_INTEGER, gl.UNSIGNED_INT, texels);
  prepareQuads(gl, runs.length / 4);
  return runs.length / 4;
}

function loadBasis(program, table) {
  const { gl } = program;
  const size = [table.length, table.length, table[0][0].length];
  const values = table[0][0].flatMap((_, index) => table.flat().map((node) => node[index]));
  program.texture("basis", gl.R16F, size, gl.LINEAR);
  gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, 0, 0, ...size, gl.RED, gl.FLOAT, new Float32Array(values));
}

async function loadPlanes(gl, composite, description, readFile) {
  const { camera: reference, planes, tile } = description;
  const program = new Program(gl, VERTEX_SHADER(description), FRAGMENT_SHADER(description));
  const count = loadRuns(program, planes, await loadStack(program, "alpha", description.alpha, tile, readFile));
  await loadStack(program, "colour", description.colour, tile, readFile);
  if (description.gloss) {
    await loadStack(program, "gloss", description.gloss, tile, readFile);
    loadBasis(program, description.basis.table);
  }
  // The camera is given in the reference's frame. The shaders measure lengths by the first plane's depth.
  return (camera) => {
    const [x, y, z] = camera.position.map((length) => length * planes[0].disparity);
    const { fx, fy, cx, cy, width, height } = reference;
    program.set("toClip", ...toClip(camera));
    program.set("position", x, y, z);
    program.set("origin", (fx * x - cx * z) / width, (-fy * y - cy * z) / height, -z);
    composite(program, count, [0, 0, 0]);
  };
}

// The camera slides in the reference's own plane, and shifts its picture so that the subject stays in place.
class Slider {
  target = [0, 0]; // within the unit disc, x right and y up

  constructor(view) {
    this.view = view;
  }

  point(x, y) {
    this.target = [x, y].map((share) => share / Math.max(Math.hypot(x, y), 1));
  }

  turn(x, y) {
    this.point(this.target[0] - DRAG_GAIN * x, this.target[1] - DRAG_GAIN * y);
  }

  reset() {
    this.point(0, 0);
  }

  sway(phase) {
    this.point(SWAY[0] * Math.sin(phase), SWAY[1] * Math.sin(2 * phase));
  }

  camera([x, y]) {
    const { size, focal, centre, range: [low, high], focus_disparity: focus, quarter_turns: turns } = this.view;
    // The screen's axes in the planes, which lie as the photos were stored.
    const right = [[1, 0], [0, 1], [-1, 0], [0, -1]][turns];
    const up = [-right[1], right[0]];
    const position = [0, 1].map((axis) => (low[axis] + high[axis] + (x * right[axis] + y * up[axis]) * (high[axis] - low[axis])) / 2);
    const offset = [centre[0] - size[0] / 2, size[1] / 2 - centre[1]].map((at, axis) => at + focal * focus * position[axis]);
    const along = (axis) => offset[0] * axis[0] + offset[1] * axis[1];
    const [width, height] = turns % 2 ? [size[1], size[0]] : size;
    return {
      rotation: [right[0], up[0], 0, right[1], up[1], 0, 0, 0, 1],
      position: [...position, 0],
      ...{ fx: focal, fy: focal, cx: width / 2 + along(right), cy: height / 2 - along(up), width, height },
    };
  }
}

showPage((description, readFile) => ({
  hint: matchMedia("(hover: hover)").matches ? "Move the pointer to look around" : "Drag sideways to look around",
  controls: new Slider(description.view),
  load: (gl, composite) => loadPlanes(gl, composite, description, readFile),
}));
