// The entry point: connects the controls, and shows each sample.
import { formatFault } from "./cards.js";
import { Commands, HALTING_VERBS } from "./commands.js";
import { Connection } from "./connection.js";
import { $, $$, createElement, setState } from "./dom.js";
import { addError, setBanner, setConditions, setNotes } from "./notices.js";
import { addParts, deactivatePart } from "./parts.js";
import { WINDOW_S } from "./plots.js";
import { drawBench } from "./views.js";

const SAMPLE_TIMEOUT_MS = 1000;
const DEMO_CLIENT_NAME = "steadyhand demo";

const view = { azimuthRad: 0.3, elevationRad: 0.25 };
/** The result of `addParts`, once the first sample has arrived. */
let builtParts;
let sampleTimer, cameraFrame;

const connection = new Connection({
  onMessage: handleMessage,
  onTimeout: () => showStopFailure("the dashboard's server has stopped, hung or become unreachable. Motion that this page started is cancelled"),
  onTokenRejected: () => showStopFailure("this address is incomplete or out of date. Open the one that `steadyhand dashboard` printed"),
});
const commands = new Commands(connection);

function handleMessage(message) {
  if (message.error) addError(message.error);
  else if (message.notes) setNotes(message.notes);
  else if (message.jpeg) receiveFrame(message);
  else if (!connection.isAlive) return; // this sample was delayed along with the heartbeats
  else if (message.status) showSample(message);
  else showOutage(`Stop is not working. Contact with the daemon is lost: ${message.outage}`, true);
}

function receiveFrame({ jpeg, labels, frame_stamp_s: stampS }) {
  const image = new Image();
  image.onload = () => (cameraFrame = { image, labels, stampS, receivedMs: performance.now() });
  image.src = `data:image/jpeg;base64,${jpeg}`;
}

function getCameraFrame() {
  return performance.now() - cameraFrame?.receivedMs < SAMPLE_TIMEOUT_MS ? cameraFrame : undefined;
}

function showStopFailure(cause) {
  showOutage(`Stop is not working: ${cause}. Use the emergency stop, or run \`${connection.session.stop_command}\``, true);
}

/** Clear every value, because a frozen number looks like a steady one. */
function showOutage(message, hasStopFailed) {
  clearTimeout(sampleTimer);
  commands.cancelUploads("the connection was lost");
  document.body.classList.add("stale");
  $("#stop").classList.toggle("failed", hasStopFailed);
  setBanner(message);
  setConditions([]);
  for (const badge of $$(".state")) setState(badge, "UNKNOWN");
  for (const button of $$("nav button")) button.disabled = true;
  builtParts?.forEach(deactivatePart);
  $("#bench canvas").getContext("2d").reset();
  view.key = undefined;
}

function showSample(sample) {
  const { status } = sample;
  clearTimeout(sampleTimer);
  sampleTimer = setTimeout(showOutage, SAMPLE_TIMEOUT_MS, "The dashboard's server is connected, but has sent no status for 1 s.", false);
  commands.observeStatus(status);
  document.body.classList.remove("stale");
  $("#stop").classList.remove("failed");
  setBanner("");
  setState($("#lab-state"), status.ready ? status.state : "STARTING");
  const loops = Object.entries(status.loops);
  const simulatedCount = loops.filter(([, loop]) => loop.simulated).length;
  const mode = simulatedCount === 0 ? "real devices" : simulatedCount === loops.length ? "simulated" : "real and simulated devices";
  $("#rig").textContent = [mode, status.rig, `recorder: ${status.recording.state}`].join(" · ");
  setConditions(listConditions(status, showParts(sample)));
  for (const button of $$("nav button")) {
    button.disabled = !HALTING_VERBS.includes(button.dataset.verb) && !findEnabledCardButtons(button.dataset.verb).length;
  }
  if ($("main").hidden) return;
  $("#loops tbody").replaceChildren(...loops.map(createLoopRow));
  $("#loops").style.minHeight = `${$("#loops").offsetHeight}px`; // a shorter document would scroll under the pointer
  drawBench($("#bench canvas"), sample.outlines, view);
}

/**
 * The first sample fixes the layout. If the daemon restarts with another rig, a part that it lacks keeps its space.
 * Returns false if that rig needs a part that has no space.
 */
function showParts(sample) {
  builtParts ??= addParts(sample.parts, { commands, connection, getCameraFrame });
  $("main").hidden = !builtParts.size; // a study's server sends no parts
  const keys = new Set(sample.parts.map((part) => JSON.stringify(part)));
  for (const [key, part] of builtParts) {
    part.rows = [...part.rows, ...(sample.series[part.series] ?? [])].filter((row) => Math.abs(row[0] - sample.status.stamp_s) < WINDOW_S);
    if (part.element.classList.toggle("absent", !keys.has(key))) deactivatePart(part);
    else part.showSample(sample, part.rows);
  }
  return keys.isSubsetOf(builtParts);
}

function listConditions({ robots, recording }, isLayoutComplete) {
  const faulted = Object.entries(robots).filter(([, robot]) => robot.fault);
  const isDemo = Object.values(robots).some((robot) => robot.owner === DEMO_CLIENT_NAME);
  return [
    ...faulted.map(([name, robot]) => ["fault", `${$(`[data-robot="${name}"]`)?.dataset.title ?? name}: ${formatFault(robot.fault)}`]),
    recording.problem && ["warning", `Recorder: ${recording.problem}`],
    !isLayoutComplete && ["warning", "The daemon now runs a rig with other devices. Reload the page to show them."],
    isDemo && ["info", "The demo is in control. Wait for it to end, or press Stop and then Resume all to take over."],
  ].filter(Boolean);
}

function createLoopRow([name, loop]) {
  const driver = loop.emulated ? `${loop.driver} (emulated)` : loop.driver;
  const statistics = loop.pid === null
    ? ["not running", "–", "–", "–"]
    : [
        `${loop.missed.toLocaleString("en")} of ${(loop.ticks + loop.missed).toLocaleString("en")}`,
        loop.lateness_us.p99.toFixed(1),
        loop.compute_us.p99.toFixed(0),
        `${(100 * loop.cpu_share).toFixed(0)} %`,
      ];
  return createElement("tr", {}, ...[name, loop.kind, driver, loop.rate_hz, ...statistics].map((cell) => createElement("td", { textContent: cell })));
}

function findEnabledCardButtons(verb) {
  return $$(`[data-robot] [data-verb=${verb}]:enabled`);
}

for (const button of $$("nav button")) {
  const { verb } = button.dataset;
  button.onclick = (event) => {
    if (HALTING_VERBS.includes(verb)) commands.sendCommand({ do: "operate", verb }, event);
    else for (const cardButton of findEnabledCardButtons(verb)) cardButton.onclick(event);
  };
}
const sendStop = (event) => commands.sendCommand({ do: "operate", verb: "stop" }, event);
$("#stop").onclick = sendStop;
addEventListener("keydown", (event) => event.key === "Escape" && !event.repeat && sendStop(event));
addEventListener("hashchange", () => location.reload());
$("#bench canvas").onpointermove = (event) => {
  if (!event.buttons) return;
  view.azimuthRad += event.movementX / 100;
  view.elevationRad = Math.max(0, Math.min(1.5, view.elevationRad + event.movementY / 100));
};
showOutage("Connecting…", true);
connection.open();
if (location.search === "?task") import("./task.js");
