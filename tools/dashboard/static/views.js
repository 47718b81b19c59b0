// The camera image, the bench in 3-D, and the tool's position relative to the tissue.
import { GRID_COLOUR, MUTED_COLOUR, beginDrawing, drawCircle, drawLine, drawText, getColour } from "./draw.js";

const MARKER_COLOURS = { tool: "#7cc4f2", tissue: "#ffa763", tip: "#5fdcb4" };
const PORT_COLOUR = "#333";
const PAD_SPAN_MM = 20;
const PAD_MARGIN_PX = 8;
const BENCH_MARGIN_PX = 22;
const LABEL_HEIGHT_PX = 12;
const MIN_BENCH_SPAN_M = 0.2;

/** Returns the lower and upper corners of the box around 3-D `points`. */
const computeBounds = (points) => [Math.min, Math.max].map((reduce) => [0, 1, 2].map((i) => reduce(...points.map((point) => point[i]))));

/** Returns the box that the image fills, in CSS pixels. */
export function drawCamera(canvas, image, labels) {
  const { context, width, height } = beginDrawing(canvas);
  context.fillStyle = "#14181d";
  context.fillRect(0, 0, width, height);
  if (!image) return drawText(context, "no image", width / 2, height / 2, "#c5ccd4", "center");
  const scale = Math.min(width / image.width, height / image.height);
  const [w, h] = [image.width * scale, image.height * scale];
  const [left, top] = [(width - w) / 2, (height - h) / 2];
  context.drawImage(image, left, top, w, h);
  drawLine(context, [[width / 2, 0], [width / 2, height]], "#fff");
  for (const { name, x, y } of labels) {
    const position = [left + x * w, top + y * h];
    drawCircle(context, position, 7, MARKER_COLOURS[name], false);
    drawText(context, name, position[0], position[1] + (name === "tip" ? -15 : 16), MARKER_COLOURS[name], "center");
  }
  return { left, top, width: w, height: h };
}

/** `view` has the `azimuthRad` and `elevationRad`. It also stores the bounds that stay in frame. */
export function drawBench(canvas, outlines, view) {
  const { context, width, height } = beginDrawing(canvas);
  const devices = Object.entries(outlines).flatMap(([name, outline], index) => (outline ? [{ name, colour: getColour(index), ...outline }] : []));
  const points = devices.flatMap((device) => device.points_m);
  if (!points.length) return;
  const rotatePoint = ([x, y, z]) => {
    const depth = x * Math.sin(view.azimuthRad) + y * Math.cos(view.azimuthRad);
    return [x * Math.cos(view.azimuthRad) - y * Math.sin(view.azimuthRad), z * Math.cos(view.elevationRad) + depth * Math.sin(view.elevationRad), depth];
  };
  const key = [Object.keys(outlines), view.azimuthRad, view.elevationRad].join();
  if (view.key !== key) Object.assign(view, { key, bounds: [], floor: computeBounds(points) });
  // The bounds only grow, so that the image does not zoom in and out with a periodic motion.
  view.bounds = computeBounds([...view.bounds, ...points.map(rotatePoint)]);
  const [lower, upper] = view.bounds;
  const scale = Math.min(...[width, height].map((size, i) => (size - 2 * BENCH_MARGIN_PX) / Math.max(MIN_BENCH_SPAN_M, upper[i] - lower[i])));
  const projectPoint = (point) => {
    const [right, up] = rotatePoint(point).map((value, i) => scale * (value - (lower[i] + upper[i]) / 2));
    return [width / 2 + right, height / 2 - up];
  };

  const [[minX, minY, floorZ], [maxX, maxY]] = view.floor;
  const [cx, cy] = [(minX + maxX) / 2, (minY + maxY) / 2];
  const radius = Math.max(MIN_BENCH_SPAN_M, maxX - minX, maxY - minY) / 2;
  for (let step = -4; step <= 4; step++) {
    const offset = (step * radius) / 4;
    drawLine(context, [projectPoint([cx + offset, cy - radius, floorZ]), projectPoint([cx + offset, cy + radius, floorZ])], GRID_COLOUR);
    drawLine(context, [projectPoint([cx - radius, cy + offset, floorZ]), projectPoint([cx + radius, cy + offset, floorZ])], GRID_COLOUR);
  }
  const computeDepth = (device) => rotatePoint(device.points_m.at(-1))[2];
  for (const { points_m: pointsM, has_links: hasLinks, colour } of devices.toSorted((a, b) => computeDepth(b) - computeDepth(a))) {
    const pixels = pointsM.map(projectPoint);
    drawLine(context, pixels.slice(0, -1), colour, hasLinks ? 6 : 2);
    drawLine(context, pixels.slice(-2), colour, 2);
    for (const joint of pixels.slice(0, -1)) drawCircle(context, joint, hasLinks ? 1.6 : 2.2, hasLinks ? "#fff" : colour);
    if (pixels.length > 1) drawCircle(context, pixels.at(-1), 3.2, "#333");
    else drawCircle(context, pixels[0], 6, colour, false);
  }
  const ports = devices.filter((device) => device.port_m).map((device) => ({ name: "port", colour: PORT_COLOUR, position: projectPoint(device.port_m) }));
  for (const port of ports) {
    drawCircle(context, port.position, 5, PORT_COLOUR, false);
    port.position = [port.position[0] - 20, port.position[1] - LABEL_HEIGHT_PX - 2]; // beside the shaft
  }
  const labels = devices.map((device) => ({ ...device, position: projectPoint(device.points_m.at(device.is_carried ? -1 : 0)) }));
  drawLabels(context, [...labels.filter((label) => !label.is_unlabelled), ...ports], width, height);
}

/** Draw each name at the nearest position below or above its `position` where it covers no earlier name. */
function drawLabels(context, labels, width, height) {
  const boxes = [];
  for (const { name, colour, position } of labels) {
    const halfWidth = context.measureText(name).width / 2 + 2;
    const x = Math.max(halfWidth, Math.min(width - halfWidth, position[0]));
    const candidates = [1, 2, -1, 3, -2, -3].map((row) => position[1] + row * LABEL_HEIGHT_PX + Math.sign(row) * 2);
    const isFree = (y) => y > 6 && y < height - 6 && boxes.every((box) => Math.abs(box.x - x) > box.halfWidth + halfWidth || Math.abs(box.y - y) >= LABEL_HEIGHT_PX - 1);
    const y = candidates.find(isFree) ?? candidates[0];
    boxes.push({ x, y, halfWidth });
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 3, textAlign: "center" }).strokeText(name, x, y);
    drawText(context, name, x, y, colour, "center");
  }
}

/** `rows` are a time and then x, y, z in mm. Returns the scale in mm per pixel. */
export function drawPad(canvas, rows, origin, hint) {
  const { context, width, height } = beginDrawing(canvas);
  const scale = Math.max(1, Math.min(width, height - 18)) / PAD_SPAN_MM; // hidden, it has no height
  const centre = [width / 2, (height - 18) / 2];
  for (const mm of [2, 5, 9.5]) drawCircle(context, centre, mm * scale, GRID_COLOUR, false);
  drawText(context, "5 mm", centre[0] + 3.9 * scale, centre[1] - 4.3 * scale);
  if (rows.length) {
    const trace = rows.slice(-50).map((row) => [centre[0] + scale * (row[1] - origin[1]), centre[1] - scale * (row[3] - origin[3])]);
    drawLine(context, trace, getColour(5), 1.5);
    const offset = trace.at(-1).map((value, i) => value - centre[i]);
    const overshoot = Math.max(...offset.map((value, i) => Math.abs(value) / (centre[i] - PAD_MARGIN_PX)));
    if (overshoot <= 1) drawCircle(context, trace.at(-1), 4, getColour(0));
    else drawEdgeMarker(context, offset.map((value, i) => centre[i] + value / overshoot), offset, scale);
  }
  drawText(context, hint, width / 2, height - 7, MUTED_COLOUR, "center");
  return 1 / scale;
}

/** An arrowhead at `position` that points to a tool outside the pad, which is `offset` pixels from its centre. */
function drawEdgeMarker(context, [x, y], offset, pixelsPerMm) {
  const angle = Math.atan2(offset[1], offset[0]);
  const getPoint = (distance, offsetRad) => [x + distance * Math.cos(angle + offsetRad), y + distance * Math.sin(angle + offsetRad)];
  drawLine(context, [getPoint(-10, 0.6), [x, y], getPoint(-10, -0.6)], getColour(1), 3);
  drawText(context, `${(Math.hypot(...offset) / pixelsPerMm).toFixed(0)} mm`, ...getPoint(-32, 0), getColour(1), "center");
}
