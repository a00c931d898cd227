// What the viewers share of WebGL2. Each draws a list of quads, back to front, with premultiplied alpha.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Every device allows a texture this wide. Lists are kept in rows of this length.
export const ROW = 2048;

const SHADER_HEAD = `#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp sampler2DArray;
precision highp usampler2D;
precision highp usampler2DArray;
ivec2 inRows(int index) { return ivec2(index % ${ROW}, index / ${ROW}); }
`;

export async function gunzip(file) {
  return new Uint8Array(await new Response(file.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer());
}

// The matrix, by rows, from an offset from the camera to x, y and w of clip space.
export function toClip({ rotation, fx, fy, cx, cy, width, height }) {
  const [right, up, back] = [0, 1, 2].map((column) => [0, 3, 6].map((row) => rotation[row + column]));
  return [
    ...right.map((value, axis) => (2 * fx * value + (width - 2 * cx) * back[axis]) / width),
    ...up.map((value, axis) => (2 * fy * value - (height - 2 * cy) * back[axis]) / height),
    ...back.map((value) => -value),
  ];
}

export class Program {
  #units = new Map();

  constructor(gl, vertexShader, fragmentShader) {
    this.gl = gl;
    this.program = gl.createProgram();
    for (const [type, source] of [[gl.VERTEX_SHADER, vertexShader], [gl.FRAGMENT_SHADER, fragmentShader]]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, SHADER_HEAD + source);
      gl.compileShader(shader);
      if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) throw new Error(gl.getShaderInfoLog(shader));
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    if (!gl.getProgramParameter(this.program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(this.program));
    gl.useProgram(this.program);
  }

  // Sets a float, a vector or a mat3, by the number of its values.
  set(name, ...values) {
    const location = this.gl.getUniformLocation(this.program, name);
    if (values.length === 9) this.gl.uniformMatrix3fv(location, true, values);
    else this.gl[`uniform${values.length}fv`](location, values);
  }

  // Makes the texture of a sampler, and leaves it selected. A size of three numbers makes an array.
  texture(name, storage, size, filter = this.gl.NEAREST) {
    const { gl } = this;
    const [target, texture] = [size.length === 3 ? gl.TEXTURE_2D_ARRAY : gl.TEXTURE_2D, gl.createTexture()];
    this.#units.set(name, this.#units.size + 1);
    this.select(name);
    gl.uniform1i(gl.getUniformLocation(this.program, name), this.#units.get(name));
    gl.bindTexture(target, texture);
    gl[`texStorage${size.length}D`](target, 1, storage, ...size);
    for (const key of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(target, key, filter);
    for (const key of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(target, key, gl.CLAMP_TO_EDGE);
    return texture;
  }

  select(name) {
    this.gl.activeTexture(this.gl.TEXTURE0 + this.#units.get(name));
  }
}

// Lets a vertex shader draw so many quads. It finds its quad in gl_VertexID / 4, and its corner in the last two bits.
export function prepareQuads(gl, count) {
  const corners = [0, 1, 2, 2, 1, 3];
  const indices = new Uint32Array(6 * count).map((_, index) => 4 * Math.floor(index / 6) + corners[index % 6]);
  gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
  gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, indices, gl.STATIC_DRAW);
}

const COPY_SHADERS = [
  `void main() { gl_Position = vec4(vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0, 0.0, 1.0); }`,
  `uniform sampler2D frame;
  out vec4 pixel;
  void main() { pixel = vec4(texelFetch(frame, ivec2(gl_FragCoord), 0).rgb, 1.0); }`,
];

// Returns a function that draws a program's quads over a colour. It blends in half floats, since the rounding of many
// faint layers to 8 bits adds up to a visible tint. It keeps texture unit 0 to itself.
export function compositor(gl) {
  const hasHalves = gl.getExtension("EXT_color_buffer_half_float") ?? gl.getExtension("EXT_color_buffer_float");
  const [framebuffer, copy] = [gl.createFramebuffer(), new Program(gl, ...COPY_SHADERS)];
  let size = [];
  gl.activeTexture(gl.TEXTURE0);
  const frame = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, frame);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  gl.enable(gl.BLEND);
  return ({ program }, count, background) => {
    gl.bindFramebuffer(gl.FRAMEBUFFER, framebuffer);
    if (gl.drawingBufferWidth !== size[0] || gl.drawingBufferHeight !== size[1]) {
      size = [gl.drawingBufferWidth, gl.drawingBufferHeight];
      const [storage, type] = hasHalves ? [gl.RGBA16F, gl.HALF_FLOAT] : [gl.RGBA8, gl.UNSIGNED_BYTE];
      gl.activeTexture(gl.TEXTURE0);
      gl.texImage2D(gl.TEXTURE_2D, 0, storage, ...size, 0, gl.RGBA, type, null);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, frame, 0);
      gl.viewport(0, 0, ...size);
    }
    gl.clearColor(...background, 1);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawElements(gl.TRIANGLES, 6 * count, gl.UNSIGNED_INT, 0);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.useProgram(copy.program);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    gl.useProgram(program);
  };
}
