// Draws a study's task from above, with gauges of the tool's height and force.
import { beginDrawing, drawCircle, drawLine, drawText, getColour, GRID_COLOUR, MUTED_COLOUR } from "./draw.js";

const [TOOL_COLOUR, GOAL_COLOUR, DONE_COLOUR] = [0, 1, 2].map(getColour);
const PENDING_COLOUR = "#b9c2cc";
const TISSUE_COLOUR = "#fbf0ee";
const MOTION_MARGIN_M = 0.008;
const GRID_SPACING_M = 0.005;
const GAUGE_WIDTH_PX = 96;

/** Returns the scale, in mm per pixel. */
export function drawTask(canvas, view) {
  const { context, width, height } = beginDrawing(canvas);
  context.font = "14px system-ui, sans-serif";
  const gaugesWidth = GAUGE_WIDTH_PX * (view.is_contact ? 2 : 1);
  const size = Math.min(height, width - gaugesWidth);
  const left = (width - gaugesWidth - size) / 2;
  const pixelsPerM = size / 2 / (view.extent_m + view.radius_m + MOTION_MARGIN_M);
  context.save();
  context.translate(left + size / 2, size / 2);
  drawScene(context, view, size, pixelsPerM);
  context.restore();
  context.translate(left + size + GAUGE_WIDTH_PX / 2, 0);
  drawHeightGauge(context, view, size);
  if (view.is_contact) {
    context.translate(GAUGE_WIDTH_PX, 0);
    const band = view.force_band_n;
    const label = `${Math.max(0, view.force_n).toFixed(2)} N`;
    drawGauge(context, size, "Force", label, view.force_n, [0, band ? band[0] + band[1] : 2], band);
  }
  return 1e3 / pixelsPerM;
}

function drawScene(context, view, size, pixelsPerM) {
  const toPixel = ([x, y]) => [(x + view.tissue_m[0]) * pixelsPerM, -(y + view.tissue_m[1]) * pixelsPerM];
  context.beginPath();
  context.roundRect(-size / 2, -size / 2, size, size, 7);
  Object.assign(context, { fillStyle: TISSUE_COLOUR }).fill();
  context.clip();
  const lineCount = Math.ceil(size / pixelsPerM / GRID_SPACING_M);
  for (let index = -lineCount; index <= lineCount; index++) {
    const [x, y] = toPixel([index * GRID_SPACING_M, index * GRID_SPACING_M]);
    drawLine(context, [[x, -size], [x, size], null, [-size, y], [size, y]], GRID_COLOUR);
  }
  drawText(context, `Grid: ${1e3 * GRID_SPACING_M} mm`, 10 - size / 2, size / 2 - 14);
  const points = view.points_m.map(toPixel);
  const radius = view.radius_m * pixelsPerM;
  if (view.kind === "trace") drawPath(context, view, points, radius);
  else drawTargets(context, view, points, radius);
  // A tool beyond the edge is drawn hollow, on the edge.
  const tool = toPixel(view.tool_m);
  const clamped = tool.map((value) => Math.max(9 - size / 2, Math.min(size / 2 - 9, value)));
  drawCircle(context, clamped, 9, "#fff");
  drawCircle(context, clamped, 7, TOOL_COLOUR, clamped.every((value, axis) => value === tool[axis]));
  if (view.countdown_s) {
    context.font = "600 28px system-ui, sans-serif";
    drawText(context, `Hold still: ${Math.ceil(view.countdown_s)}`, 0, -size / 4, MUTED_COLOUR, "center");
  }
}

function drawTargets(context, view, points, radius) {
  points.forEach((point, index) => {
    if (index < view.goal_index) drawCircle(context, point, radius, `${DONE_COLOUR}30`);
    else drawCircle(context, point, radius, PENDING_COLOUR, false);
  });
  const goal = points[view.goal_index];
  if (!goal) return;
  drawCircle(context, goal, radius, `${view.is_on_goal ? DONE_COLOUR : GOAL_COLOUR}90`);
  context.beginPath();
  context.arc(...goal, radius + 5, -Math.PI / 2, (2 * view.dwell_fraction - 0.5) * Math.PI);
  Object.assign(context, { strokeStyle: DONE_COLOUR, lineWidth: 5 }).stroke();
}

function drawPath(context, view, points, radius) {
  const goal = points[view.goal_index];
  if (!goal) return;
  drawLine(context, points, `${PENDING_COLOUR}70`, 2 * radius);
  drawLine(context, points.slice(view.goal_index), MUTED_COLOUR, 1.5);
  drawLine(context, points.slice(0, view.goal_index + 1), DONE_COLOUR, 4);
  // An arrow from the mark shows the direction.
  const colour = view.is_on_goal ? DONE_COLOUR : GOAL_COLOUR;
  const ahead = points.slice(view.goal_index, view.goal_index + 16);
  drawLine(context, ahead, colour, 4);
  if (ahead.length > 1) {
    const [[x0, y0], [x, y]] = ahead.slice(-2);
    const angle = Math.atan2(y - y0, x - x0);
    const [first, second] = [-0.5, 0.5].map((turn) => [x - 13 * Math.cos(angle + turn), y - 13 * Math.sin(angle + turn)]);
    drawLine(context, [first, [x, y], second], colour, 4);
  }
  drawCircle(context, goal, 11, colour);
}

function drawHeightGauge(context, view, size) {
  const heightMm = 1e3 * view.tool_m[2];
  const radiusMm = 1e3 * view.radius_m;
  const label = `${heightMm.toFixed(1)} mm`;
  if (view.is_contact) drawGauge(context, size, "Height", label, heightMm, [-15, 40], [-15, 0], "#ecc9c2");
  else drawGauge(context, size, "Height", label, heightMm, [-8 - radiusMm, 8 + radiusMm], [-radiusMm, radiusMm]);
}

function drawGauge(context, size, title, label, value, [min, max], band, bandColour = `${DONE_COLOUR}70`) {
  const [top, bottom] = [26, size - 26];
  const toY = (level) => bottom + ((top - bottom) * (Math.max(min, Math.min(max, level)) - min)) / (max - min);
  Object.assign(context, { fillStyle: GRID_COLOUR }).fillRect(-14, top, 28, bottom - top);
  if (band) Object.assign(context, { fillStyle: bandColour }).fillRect(-14, toY(band[1]), 28, toY(band[0]) - toY(band[1]));
  drawLine(context, [[-22, toY(value)], [22, toY(value)]], TOOL_COLOUR, 5);
  drawText(context, title, 0, 10, MUTED_COLOUR, "center");
  drawText(context, label, 0, size - 10, MUTED_COLOUR, "center");
}
