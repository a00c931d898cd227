// Draws Gaussian splats as gsplat does. splat_coding.py codes them, and docs/formats.md describes the data.
import { Program, ROW, gunzip, prepareQuads } from "./gl.js";
import { Orbit } from "./orbit.js";
import { showPage } from "./shell.js";

const VERTEX_SHADER = (harmonics, { dilation }) => `
uniform usampler2D order;
uniform sampler2DArray shapes, harmonics;
uniform mat3 toCamera;
uniform vec3 position;
uniform vec4 lens;
uniform vec2 size;
uniform float magnification;
out vec2 sigmas;
flat out vec4 colour;

vec3 seenColour(ivec2 at, vec3 sight) {
  float x = sight.x, y = sight.y, z = sight.z, xx = x * x, yy = y * y, zz = z * z;
  vec3 sum = vec3(0.0);
  ${[
    "0.282094792",
    ...["-0.488602512 * y", "0.488602512 * z", "-0.488602512 * x"],
    ...["1.092548431 * x * y", "-1.092548431 * y * z", "0.315391565 * (3.0 * zz - 1.0)"],
    ...["-1.092548431 * x * z", "0.546274215 * (xx - yy)"],
    ...["-0.590043590 * y * (3.0 * xx - yy)", "2.890611443 * x * y * z", "-0.457045799 * y * (5.0 * zz - 1.0)"],
    ...["0.373176333 * z * (5.0 * zz - 3.0)", "-0.457045799 * x * (5.0 * zz - 1.0)"],
    ...["1.445305721 * z * (xx - yy)", "-0.590043590 * x * (xx - 3.0 * yy)"],
  ].slice(0, harmonics).map((term, layer) => `sum += ${term} * texelFetch(harmonics, ivec3(at, ${layer}), 0).rgb;`).join("\n")}
  const mat3 FROM_OPPONENTS = mat3(vec3(1, 1, 1) / sqrt(3.0), vec3(1, 0, -1) / sqrt(2.0), vec3(1, -2, 1) / sqrt(6.0));
  return max(0.5 + FROM_OPPONENTS * sum, 0.0);
}

// A vector turned by the inverse of the rotation whose quaternion has this stereographic projection.
vec3 turnedBack(vec3 turn, vec3 vector) {
  vec4 quaternion = normalize(vec4(-2.0 * turn, 1.0 - dot(turn, turn)));
  return vector + 2.0 * cross(quaternion.xyz, cross(quaternion.xyz, vector) + quaternion.w * vector);
}

void main() {
  ivec2 at = inRows(int(texelFetch(order, inRows(gl_VertexID / 4), 0).r));
  vec4 first = texelFetch(shapes, ivec3(at, 0), 0), second = texelFetch(shapes, ivec3(at, 1), 0), third = texelFetch(shapes, ivec3(at, 2), 0);
  vec3 sight = first.xyz - position, scales = exp(vec3(first.w, second.xy)), turn = vec3(second.zw, third.x);
  vec3 local = toCamera * sight;
  vec2 tangents = local.xy / local.z;

  // How far the splat's axes reach across and down, in pixels. The projection is linearised near the picture.
  vec2 held = clamp(tangents, (-0.15 * size - lens.zw) / lens.xy, (1.15 * size - lens.zw) / lens.xy);
  vec3 across = scales * turnedBack(turn, vec3(1.0, 0.0, -held.x) * toCamera) * lens.x / local.z;
  vec3 down = scales * turnedBack(turn, vec3(0.0, 1.0, -held.y) * toCamera) * lens.y / local.z;
  float xx = dot(across, across), xy = dot(across, down), yy = dot(down, down);
  vec3 normal = cross(across, down);
  float major = 0.5 * (xx + yy) + length(vec2(0.5 * (xx - yy), xy));
  vec2 variances = vec2(major, dot(normal, normal) / max(major, 1e-12));
  float angle = 0.5 * atan(2.0 * xy, xx - yy + 1e-12);

  // The splats were fitted with the blur of a photo's pixel. A coarser screen adds to it, but must not thicken them.
  vec2 fitted = variances + ${dilation} * magnification * magnification;
  variances = max(fitted, variances + ${dilation});
  float opacity = min(1.0 / (1.0 + exp(-third.y)), 0.999) * sqrt(fitted.x / variances.x * fitted.y / variances.y);

  sigmas = (vec2(gl_VertexID & 1, gl_VertexID >> 1 & 1) * 2.0 - 1.0) * sqrt(2.0 * log(max(255.0 * opacity, 1.0)));
  vec2 pixel = lens.xy * tangents + lens.zw + mat2(cos(angle), sin(angle), -sin(angle), cos(angle)) * (sigmas * sqrt(variances));
  gl_Position = vec4((2.0 * pixel / size - 1.0) * vec2(1.0, -1.0), 0.0, 1.0);
  colour = vec4(seenColour(at, normalize(sight)), opacity);
}`;

const FRAGMENT_SHADER = `
in vec2 sigmas;
flat in vec4 colour;
out vec4 pixel;
void main() {
  float alpha = colour.a * exp(-0.5 * dot(sigmas, sigmas));
  if (alpha < 1.0 / 255.0) discard;
  pixel = vec4(colour.rgb * alpha, alpha);
}`;

// Returns a function that decodes the next column into every `stride`-th value of an array, from `start` on.
function columnReader(bytes, { groups, offsets, units }) {
  let [at, column] = [0, -3];
  return (values, start, stride) => {
    const isPosition = column < 0;
    let [code, index] = [0, start];
    for (const [count, level, positionLevel] of groups) {
      const [offset, step] = isPosition ? [0, 2 ** positionLevel] : [offsets[column], units[column] * 2 ** level];
      for (const end = index + count * stride; index < end; index += stride) {
        let folded = bytes[at] & 127;
        for (let shift = 7; bytes[at++] > 127; shift += 7) folded |= (bytes[at] & 127) << shift;
        code = (isPosition ? code : 0) + ((folded >>> 1) ^ -(folded & 1));
        values[index] = offset + code * step;
      }
    }
    column++;
  };
}

// Uploads the splats, and returns each one's mean and the radius that holds it, in fours.
function uploadSplats(program, bytes, coding, size, harmonics) {
  const { gl } = program;
  const readColumn = columnReader(bytes, coding);
  const upload = (layer, format, values) => gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, 0, layer, ...size, 1, format, gl.FLOAT, values);
  const shapes = [0, 1, 2].map(() => new Float32Array(4 * size[0] * size[1]));
  for (let column = 0; column < 10; column++) readColumn(shapes[column >> 2], column & 3, 4);
  program.texture("shapes", gl.RGBA32F, [...size, 3]);
  shapes.forEach((values, layer) => upload(layer, gl.RGBA, values));
  program.texture("harmonics", gl.RGBA16F, [...size, harmonics]);
  for (let layer = 0; layer < harmonics; layer++) {
    for (let channel = 0; channel < 3; channel++) readColumn(shapes[2], channel, 4);
    upload(layer, gl.RGBA, shapes[2]);
  }
  const [bounds, rest] = shapes;
  for (let at = 0; at < bounds.length; at += 4) bounds[at + 3] = 4 * Math.exp(Math.max(bounds[at + 3], rest[at], rest[at + 1]));
  return bounds;
}

// Returns a function that lists in `order` the splats that a camera may see, from far to near, and counts them.
function depthSorter(bounds, count, order, near) {
  const [depths, spare] = [new Float32Array(count), new Uint32Array(count)];
  const bits = new Uint32Array(depths.buffer); // positive floats sort as their bits
  const starts = new Uint32Array(65537);
  return (toCamera, { position: [px, py, pz], fx, fy, cx, cy, width, height }) => {
    const [a, b, c, d, e, f, g, h, i] = toCamera;
    const [across, down] = [(Math.max(cx, width - cx) + 4) / fx, (Math.max(cy, height - cy) + 4) / fy];
    const slant = Math.hypot(1, 1.3 * Math.max(across, down));
    let seen = 0;
    for (let splat = count - 1; splat >= 0; splat--) {
      const x = bounds[4 * splat] - px, y = bounds[4 * splat + 1] - py, z = bounds[4 * splat + 2] - pz;
      const depth = g * x + h * y + i * z, reach = slant * bounds[4 * splat + 3];
      if (depth < near || Math.abs(a * x + b * y + c * z) > across * depth + reach) continue;
      if (Math.abs(d * x + e * y + f * z) > down * depth + reach) continue;
      depths[splat] = depth;
      order[seen++] = splat;
    }
    for (const [from, to, shift] of [[order, spare, 0], [spare, order, 16]]) {
      starts.fill(0);
      for (let at = 0; at < seen; at++) starts[((~bits[from[at]] >>> shift) & 65535) + 1]++;
      for (let digit = 1; digit < 65536; digit++) starts[digit] += starts[digit - 1];
      for (let at = 0; at < seen; at++) to[starts[(~bits[from[at]] >>> shift) & 65535]++] = from[at];
    }
    return seen;
  };
}

async function loadSplats(gl, composite, description, readFile) {
  const { coding, background, focal, near } = description;
  const count = coding.groups.reduce((total, [splats]) => total + splats, 0);
  const [size, harmonics] = [[ROW, Math.ceil(count / ROW)], (coding.units.length - 7) / 3];
  const program = new Program(gl, VERTEX_SHADER(harmonics, description), FRAGMENT_SHADER);
  const bounds = uploadSplats(program, await gunzip(await readFile("splats")), coding, size, harmonics);
  const order = new Uint32Array(size[0] * size[1]);
  const sort = depthSorter(bounds, count, order, near);
  program.texture("order", gl.R32UI, size);
  prepareQuads(gl, count);
  return (camera) => {
    const { rotation: r, fx, fy, cx, cy } = camera;
    const toCamera = [r[0], r[3], r[6], -r[1], -r[4], -r[7], -r[2], -r[5], -r[8]]; // x right, y down, z forward
    const seen = sort(toCamera, camera);
    program.select("order");
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, ...size, gl.RED_INTEGER, gl.UNSIGNED_INT, order);
    program.set("toCamera", ...toCamera);
    program.set("position", ...camera.position);
    program.set("lens", fx, fy, cx, cy);
    program.set("size", camera.width, camera.height);
    program.set("magnification", fx / focal);
    composite(program, seen, background);
  };
}

showPage((description, readFile) => ({
  hint: matchMedia("(hover: hover)").matches
    ? `Drag to turn, ${window === window.top ? "" : "Ctrl + "}scroll to zoom`
    : "Drag to turn, pinch to zoom",
  controls: new Orbit(description.orbit),
  load: (gl, composite) => loadSplats(gl, composite, description, readFile),
}));
