// Drawing primitives for every canvas. The colours are those of the reports' figures.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#999999"];
export const getColour = (index) => COLOURS[index % COLOURS.length];
export const MUTED_COLOUR = "#5d6877";
export const GRID_COLOUR = "#e6e9ed";

/** Returns a cleared context whose unit is the CSS pixel, at the device's pixel ratio. */
export function beginDrawing(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [pixelWidth, pixelHeight] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== pixelWidth || canvas.height !== pixelHeight) Object.assign(canvas, { width: pixelWidth, height: pixelHeight });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "11px system-ui, sans-serif", lineJoin: "round", lineCap: "round", textBaseline: "middle" });
  return { context, width, height };
}

/** A null in place of a point leaves a gap. */
export function drawLine(context, points, colour, lineWidth = 1) {
  context.beginPath();
  points.forEach((point, i) => point && (points[i - 1] ? context.lineTo(...point) : context.moveTo(...point)));
  Object.assign(context, { strokeStyle: colour, lineWidth }).stroke();
}

export function drawCircle(context, [x, y], radius, colour, isFilled = true) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: colour, strokeStyle: colour, lineWidth: 1.5 })[isFilled ? "fill" : "stroke"]();
}

export function drawText(context, text, x, y, colour = MUTED_COLOUR, align = "left") {
  Object.assign(context, { fillStyle: colour, textAlign: align }).fillText(text, x, y);
}
