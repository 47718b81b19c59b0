// The panel of a live study: its prompts, its task, and the pointer as the hand on a simulated stylus.
import { $, createElement } from "./dom.js";
import { attachStylus } from "./stylus.js";
import { drawTask } from "./task_scene.js";

const STATE_TIMEOUT_MS = 1000;
const RECONNECT_INTERVAL_MS = 1000;
const OPERATOR_BADGES = { model: "Operator model, not a person", "simulated hand": "Simulated hand" };
const STEERING_HINTS = {
  person: "Hold the stylus's grey button to steer.",
  "simulated hand": "Drag to steer, and use Page Up and Page Down for the height.",
};

const heading = createElement("span");
const badge = createElement("span", { className: "operator warning" });
const clock = createElement("span", { className: "clock" });
const instructions = createElement("div", { className: "instructions" });
const canvas = createElement("canvas", { tabIndex: 0 });
const promptText = createElement("p", { role: "status" });
const button = createElement("button", { hidden: true });
const prompt = createElement("div", { className: "prompt" }, promptText, button);
const progress = createElement("progress", { value: 0 });
// The study enables the robots itself, after a confirmation.
for (const verb of ["enable", "resume"]) $(`nav [data-verb=${verb}]`).remove();
document.head.append(createElement("link", { rel: "stylesheet", href: "/static/task.css" }));
$("header").after(
  createElement("section", { id: "task" }, createElement("h2", {}, heading, badge), clock, instructions, canvas, prompt, progress),
);

let socket, state, receivedMs, stateTimer;
let mmPerPixel = 0;

function sendReply(reply, inputTimeMs = receivedMs) {
  if (socket.readyState !== WebSocket.OPEN || !state) return;
  socket.send(JSON.stringify({ ...reply, stamp_s: state.stamp_s - Math.max(0, receivedMs - inputTimeMs) / 1000 }));
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showState({ view, prompt: shownPrompt, operator, heading: title }) {
  setText(heading, title);
  setText(badge, OPERATOR_BADGES[operator] ?? "");
  setText(clock, view ? `${view.elapsed_s.toFixed(1)} of ${view.timeout_s} s` : "");
  setText(instructions, view ? `${view.instructions}\n${STEERING_HINTS[operator] ?? ""}` : "");
  setText(promptText, shownPrompt?.text ?? "");
  setText(button, shownPrompt?.button ?? "");
  prompt.hidden = !shownPrompt;
  button.hidden = !shownPrompt?.button;
  progress.value = view?.progress_fraction ?? 0;
  const isSteerable = Boolean(view) && operator === "simulated hand";
  if (isSteerable && !canvas.classList.contains("steerable")) canvas.focus({ preventScroll: true });
  canvas.classList.toggle("steerable", isSteerable);
  if (view) mmPerPixel = drawTask(canvas, view);
  else canvas.getContext("2d").reset();
}

/** A frozen scene would look like a steady tool. */
function showOutage() {
  const text = state?.prompt?.is_final ? state.prompt.text : "The study has ended, or is not responding. See its terminal.";
  showState({ heading: "", prompt: { text } });
}

function openSocket() {
  socket = new WebSocket(`ws://${location.host}/task?token=${encodeURIComponent(location.hash.slice(1))}`);
  socket.onmessage = ({ data }) => {
    const next = JSON.parse(data);
    // A hidden tab gets no animation frames, so it does not count as a page that someone can see.
    requestAnimationFrame(() => {
      state = next;
      receivedMs = performance.now();
      clearTimeout(stateTimer);
      stateTimer = setTimeout(showOutage, STATE_TIMEOUT_MS);
      showState(state);
      sendReply({});
    });
  };
  socket.onclose = () => setTimeout(openSocket, RECONNECT_INTERVAL_MS);
}

button.onclick = (event) => {
  button.blur(); // a later key press must not confirm the next prompt
  sendReply({ confirmed_prompt_id: state.prompt_id }, event.timeStamp);
};
// The pad's vertical axis is z, and this scene's is y.
const sendHand = ({ position: [x, z, y], gripped }) => sendReply({ hand: { position: [x, y, z], gripped } });
attachStylus(canvas, null, sendHand, () => mmPerPixel);
stateTimer = setTimeout(showOutage, 5 * STATE_TIMEOUT_MS);
openSocket();
