// Strip charts of the last ten seconds. A row is a time and then its values.
import { GRID_COLOUR, MUTED_COLOUR, beginDrawing, drawLine, drawText, getColour } from "./draw.js";

export const WINDOW_S = 10;
const LEGEND_ROW_PX = 13;

const computeExtent = (values) => [Math.min(...values), Math.max(...values)];
const formatNumber = (text) => String(text).replace(/^-(?=[0.]*$)/, "").replace("-", "−");

/** `rows` hold two vectors. Returns both on the axis where the first has the greatest range, about its centre. */
function selectWidestAxis(rows) {
  const extents = [1, 2, 3].map((axis) => computeExtent(rows.map((row) => row[axis])));
  const spans = extents.map(([low, high]) => high - low);
  const axis = spans.indexOf(Math.max(...spans));
  const centre = (extents[axis][0] + extents[axis][1]) / 2;
  return rows.map((row) => [row[0], ...row.slice(1).filter((_, i) => i % 3 === axis).map((value) => value - centre)]);
}

function subtractMeans(rows) {
  const means = rows[0].map((_, column) => {
    const values = rows.map((row) => row[column]).filter((value) => value !== null);
    return column && values.reduce((sum, value) => sum + value, 0) / values.length;
  });
  return rows.map((row) => row.map((value, column) => (value === null ? null : value - means[column])));
}

/** Returns the legend's height in pixels. */
function drawLegend(context, labels, left, right) {
  let [x, y] = [left, 7];
  for (const [index, label] of labels.entries()) {
    const entryWidth = 15 + context.measureText(label).width;
    if (x > left && x + entryWidth > right) [x, y] = [left, y + LEGEND_ROW_PX];
    drawLine(context, [[x, y], [x + 10, y]], getColour(index), 2.5);
    drawText(context, label, x + 15, y);
    x += entryWidth + 12;
  }
  return y + LEGEND_ROW_PX;
}

/** `plot` is the server's description: the fields of a `SignalPlot` or a `LivePlot`, and `max_gap_s`. */
export function drawPlot(canvas, plot, rawRows, nowS) {
  const { context, width, height } = beginDrawing(canvas);
  const transformRows = plot.has_vectors ? selectWidestAxis : plot.has_offset && subtractMeans;
  const rows = rawRows.length && transformRows ? transformRows(rawRows) : rawRows;
  const [minValue, maxValue] = computeExtent(rows.flatMap((row) => row.slice(1)));
  const peak = Math.max(plot.min_range, -minValue, maxValue);
  const decade = 10 ** Math.floor(Math.log10(peak));
  const high = decade * [1, 2, 3, 4, 6, 8, 10].find((step) => step * decade >= peak);
  const low = transformRows || minValue < 0 ? -high : 0;
  // The axis hides an offset, so the legend gives the latest absolute values.
  const latestRow = plot.has_offset && nowS - rawRows.at(-1)?.[0] < plot.max_gap_s ? rawRows.at(-1) : [];
  const labels = plot.labels.map((label, i) => (latestRow[i + 1] == null ? label : `${label} ${formatNumber(latestRow[i + 1].toFixed(1))}`));
  const box = { left: 34, right: width - 2, top: drawLegend(context, labels, 34, width), bottom: height - 16 };
  const x = (time) => box.right + ((time - nowS) / WINDOW_S) * (box.right - box.left);
  const y = (value) => box.bottom + ((value - low) / (high - low)) * (box.top - box.bottom);

  for (const value of [low, (low + high) / 2, high]) {
    drawLine(context, [[box.left, y(value)], [box.right, y(value)]], GRID_COLOUR);
    drawText(context, formatNumber(+value.toPrecision(3)), box.left - 5, y(value), MUTED_COLOUR, "right");
  }
  drawText(context, `−${WINDOW_S} s`, box.left, height - 6);
  drawText(context, "now", box.right, height - 6, MUTED_COLOUR, "right");
  if (!rows.length) return drawText(context, "no data", (box.left + box.right) / 2, y(low + 0.75 * (high - low)), MUTED_COLOUR, "center");

  for (let column = 1; column < rows.at(-1).length; column++) {
    const points = rows.flatMap((row, i) => {
      const point = row[column] == null ? null : [x(row[0]), y(row[column])];
      return i && row[0] - rows[i - 1][0] > plot.max_gap_s ? [null, point] : [point];
    });
    drawLine(context, points, getColour(column - 1), 1.3);
  }
}
