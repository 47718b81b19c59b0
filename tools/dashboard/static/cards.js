// One card for each robot: its state, its owner and its controls. Text changes only inside boxes of fixed size.
import { $, $$, createElement, setMessage, setState } from "./dom.js";

const ACTIVITY_LABELS = { move: "Moving", play: "Playing", follow: "Following", stream: "Streaming" };
const IDLE_LABELS = { ENABLED: "Holding", PAUSED: "Holding", DISABLED: "Not commanded", FAULT: "In its safe state" };
const VERB_STATES = {
  enable: ["DISABLED", "FAULT"],
  resume: ["PAUSED"],
  pause: ["ENABLED"],
  disable: ["ENABLED", "PAUSED", "FAULT"],
};
/** For each robot, the `shortfall` that predates the page or the robot's last change of state. */
const outdatedAbortReasons = new Map();

const formatSentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
export const formatFault = ({ cause, remedy }) => `${formatSentence(cause)} ${remedy}`;

/** `part` is the server's description of the card, and `commands` is the page's `Commands`. */
export function buildCard({ device: robot, title, subtitle, motions, jog_rows: jogRows, file_units: fileUnits }, commands) {
  const bindAction = (button, action) => Object.assign(button, { onclick: (event) => commands.sendCommand({ ...action, robot }, event) });
  const createMotionButton = ({ label, tooltip }) =>
    bindAction(createElement("button", { title: tooltip, className: label.length > 4 ? "wide" : "" }, label), { do: "motion", label });
  const card = createElement("section", {}, $("#robot").content.cloneNode(true));
  Object.assign(card.dataset, { robot, title });
  $("h2", card).append(title, " ", createElement("span", { className: "muted" }, subtitle));
  for (const button of $$("[data-verb]", card)) bindAction(button, { do: "operate", verb: button.dataset.verb });

  const rows = [motions, ...jogRows].map((row) => row.map(createMotionButton));
  if (fileUnits.length) {
    const options = [new Option("Unit: auto", ""), ...fileUnits.map((unit) => new Option(unit))];
    const select = createElement("select", { className: "wide", ariaLabel: "Unit of the file", title: "Unit of the file, if its header states none" }, ...options);
    rows[0].push(createElement("button", { className: "wide", onclick: () => commands.chooseFile(robot, select.value || null) }, "Play file…"), select);
  }
  card.append(...rows.filter((row) => row.length).map((row) => createElement("div", { className: "row" }, ...row)));
  return card;
}

/** `robot` is its status, if the rig has it. `clientName` is the name by which the daemon knows this page. */
export function showCard(card, robot, loopDetail, cameraDetail, clientName) {
  const canMove = robot?.state === "ENABLED" && (!robot.owner || robot.owner === clientName);
  for (const button of $$("button", card)) button.disabled = !(VERB_STATES[button.dataset.verb]?.includes(robot?.state) ?? canMove);
  if (!robot) return;
  setState($(".state", card), robot.state);
  setMessage($(".fault", card), robot.fault ? formatFault(robot.fault) : "");
  setMessage($(".owner", card), describeOwnership(robot, clientName));
  $(".owner", card).classList.toggle("blocking", !canMove);
  setMessage($(".detail", card), describeActivity(card.dataset.robot, robot, loopDetail, cameraDetail));
}

function describeOwnership({ state, owner, pause_reason: pauseReason }, clientName) {
  if (state === "PAUSED") return pauseReason ? formatSentence(pauseReason.replaceAll(clientName, "this page")) : "Paused";
  if (owner) return `Held by ${owner === clientName ? "this page" : owner}`;
  return state === "ENABLED" ? "No client holds it" : "";
}

function describeActivity(name, robot, loopDetail, cameraDetail) {
  if (robot.state !== "ENABLED" || robot.activity || !outdatedAbortReasons.has(name)) outdatedAbortReasons.set(name, robot.shortfall);
  const isPowered = robot.state === "ENABLED" || robot.state === "PAUSED";
  const detail = isPowered ? loopDetail : {};
  const isFollowing = robot.activity === "follow";
  const prediction = (isFollowing && detail.compensating && cameraDetail) || {};
  return [
    isFollowing && !detail.compensating ? "Following the stylus only" : (ACTIVITY_LABELS[robot.activity] ?? IDLE_LABELS[robot.state]),
    robot.shortfall !== outdatedAbortReasons.get(name) && robot.shortfall,
    robot.calibrating && "calibration mode",
    detail.controller && `controller: ${detail.controller}`,
    detail.fallback,
    robot.activity && detail.blocked_by && `blocked by ${detail.blocked_by}`,
    prediction.predictor && `predictor: ${prediction.predictor.split("/").at(-1)}`,
    prediction.predictor_trouble,
  ].filter(Boolean).join(" · ");
}
