// The notice area. It has a fixed size and covers nothing, so no notice moves or hides a control.
import { $, $$, createElement, setMessage } from "./dom.js";

const MAX_ERROR_COUNT = 50;

/** An error stays until the user clears it. A repeated one moves to the top. */
export function addError(message) {
  const others = $$("#errors p").filter((element) => element.dataset.message !== message);
  $("#errors").replaceChildren(setMessage(createElement("p"), message), ...others.slice(0, MAX_ERROR_COUNT - 1));
  $("#notices").scrollTop = 0;
  updateClearButton();
}

/** Replace the notes of the last successful command. */
export function setNotes(notes) {
  setMessage($("#notes"), notes.join("; "));
  updateClearButton();
}

/** `conditions` are [className, message] pairs that hold for as long as the status reports them. */
export function setConditions(conditions) {
  const container = $("#conditions");
  const key = JSON.stringify(conditions);
  if (container.dataset.key === key) return;
  container.dataset.key = key;
  container.replaceChildren(...conditions.map(([className, message]) => setMessage(createElement("p", { className }), message)));
}

export function setBanner(message) {
  if ($("#outage").dataset.message !== message) $("#notices").scrollTop = 0;
  setMessage($("#outage"), message);
}

function updateClearButton() {
  const errorCount = $("#errors").childElementCount;
  $("#error-count").textContent = errorCount || "";
  $("#clear").disabled = !errorCount && !$("#notes").textContent;
}

$("#clear").onclick = () => {
  $("#errors").replaceChildren();
  setNotes([]);
};
