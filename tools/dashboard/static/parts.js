// The parts of the page that the server describes. Each builder adds one to the document, and returns its element and
// a function that shows a sample in it. That function's `rows` are those of the part's `series` in the plot window.
import { buildCard, showCard } from "./cards.js";
import { $, $$, createFigure } from "./dom.js";
import { drawPlot } from "./plots.js";
import { attachStylus } from "./stylus.js";
import { drawBench, drawCamera, drawPad } from "./views.js";

const PAD_WINDOW_S = 3;
const CLOSEUP_RADIUS_M = 0.2;

function addCard(part, { commands, connection }) {
  const element = buildCard(part, commands);
  $("#robots").append(element);
  const showSample = ({ status, parts }) => {
    const cameraDetail = status.loops[parts.find(({ type }) => type === "camera")?.loop]?.detail;
    showCard(element, status.robots[part.device], status.loops[part.device].detail, cameraDetail, connection.session.client_name);
  };
  return { element, showSample };
}

function addPlot(part) {
  const element = createFigure({}, part.device, part.title, part.has_offset ? `${part.unit} from the mean` : part.unit);
  const canvas = $("canvas", element);
  $("#plots").append(element);
  const showSample = ({ status }, rows) => {
    const { top, bottom } = canvas.getBoundingClientRect();
    // Drawing only what is near the viewport keeps a large rig's page fast enough to answer heartbeats.
    if (bottom > -innerHeight / 2 && top < 1.5 * innerHeight) drawPlot(canvas, part, rows, status.stamp_s);
    else canvas.width = 0;
  };
  return { element, showSample };
}

function addCamera(part, { commands, getCameraFrame }) {
  const element = createFigure({ id: "camera" }, "", "Stereo camera");
  const note = Object.assign($(".muted", element), { id: "camera-note", className: "muted live" });
  const canvas = $("canvas", element);
  let frame, box;
  $("#bench").before(element);
  canvas.onclick = (event) => {
    if (!canvas.classList.contains("selectable")) return;
    const [x, y] = [(event.offsetX - box.left) / box.width, (event.offsetY - box.top) / box.height];
    if (Math.min(x, y) >= 0 && Math.max(x, y) <= 1) commands.sendCommand({ do: "selectpoint", frame_stamp_s: frame.stampS, x, y }, event);
  };
  const showSample = () => {
    frame = getCameraFrame();
    box = drawCamera(canvas, frame?.image, frame?.labels);
    const isSelectable = canvas.classList.toggle("selectable", Boolean(frame && part.has_surface));
    const surfaceNote = frame?.labels.some(({ name }) => name === "tissue") ? "tracking" : "no point in view";
    note.textContent = isSelectable ? `${surfaceNote}; click the left image to select a point` : frame ? `markers found: ${frame.labels.length / 2}` : "";
  };
  return { element, showSample };
}

function addPad(part, { connection }, parts) {
  const isOnlyPad = parts.filter(({ type }) => type === "pad").length === 1;
  const element = createFigure({ className: "pad" }, isOnlyPad ? "" : part.device, part.title);
  element.dataset.device = part.device;
  const canvas = Object.assign($("canvas", element), { tabIndex: 0, ariaLabel: `Steer ${part.device}: drag, or use the arrow keys, Page Up and Page Down` });
  let mmPerPixel = 0.1;
  let origin;
  attachStylus(canvas, part.device, (action) => connection.sendAction(action), () => mmPerPixel);
  $("#monitors").append(element);
  const showSample = ({ status }, allRows) => {
    const { owner } = status.robots[part.device];
    const isFollowing = [part.device, part.carrier].some((name) => status.robots[name]?.activity === "follow");
    const isAvailable = part.has_hand && (!owner || owner === connection.session.client_name);
    canvas.classList.toggle("steerable", isFollowing && isAvailable);
    const rows = allRows.filter((row) => row[0] > status.stamp_s - PAD_WINDOW_S);
    // The centre is where the tool was before following began.
    if (rows.length && !(isFollowing && origin)) origin = rows[0].map((_, i) => rows.reduce((sum, row) => sum + row[i], 0) / rows.length);
    const hint = !isAvailable ? "" : isFollowing ? "drag, or click and use the arrows" : "follow, then drag here to steer";
    mmPerPixel = drawPad(canvas, rows, origin, hint);
  };
  return { element, showSample, clearState: () => (origin = undefined) };
}

/** The shaft, the port and the robot that the shaft carries, with any other tip that is near. */
function addCloseup(part) {
  const element = createFigure({ className: "closeup" }, "", "Tool", "close up");
  const view = { azimuthRad: 0.3, elevationRad: 0.2 };
  $("#bench").after(element);
  const showSample = ({ outlines }) => {
    const tipM = outlines[part.device]?.points_m.at(-1);
    const cropOutline = (name, outline) => {
      if (!outline || name === part.device) return outline;
      const pointsM = outline.points_m.slice(-2);
      const isNear = tipM && Math.hypot(...tipM.map((value, i) => value - pointsM.at(-1)[i])) < CLOSEUP_RADIUS_M;
      return name === part.carrier || isNear ? { ...outline, points_m: pointsM, is_unlabelled: name === part.carrier } : null;
    };
    const cropped = Object.entries(outlines).map(([name, outline]) => [name, cropOutline(name, outline)]);
    drawBench($("canvas", element), Object.fromEntries(cropped), view);
  };
  return { element, showSample };
}

const BUILDERS = { card: addCard, closeup: addCloseup, plot: addPlot, camera: addCamera, pad: addPad };

/** Build `parts`, and return them by the JSON of their descriptions. `services` has the page's shared objects. */
export function addParts(parts, services) {
  return new Map(parts.map((part) => [JSON.stringify(part), { series: part.series, rows: [], ...BUILDERS[part.type](part, services, parts) }]));
}

/** Disable the controls of `part`, and clear its canvas. */
export function deactivatePart({ element, clearState }) {
  for (const button of $$("button", element)) button.disabled = true;
  for (const canvas of $$("canvas", element)) {
    canvas.classList.remove("steerable", "selectable");
    canvas.getContext("2d").reset();
  }
  clearState?.();
}
