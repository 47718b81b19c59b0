// The pointer and the keyboard as the hand on a simulated stylus. Releasing them opens the clutch.
const REACH_M = 0.075;
const KEY_SPEED_M_S = 0.04;
const SEND_INTERVAL_MS = 25;
const HAND_PER_TOOL = 5; // at the default scale, the tool moves as fast as the pointer
const KEYS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], PageDown: [1, -1], PageUp: [1, 1], ArrowDown: [2, -1], ArrowUp: [2, 1] };

export function attachStylus(canvas, robot, sendAction, getMmPerPixel) {
  /** For each pressed key, the time in ms up to which its motion is in `positionM`. */
  const pressedKeys = new Map();
  let positionM = [0, 0, 0];
  let isDragging = false;
  let isGripped = false;

  const canSteer = () => canvas.classList.contains("steerable");
  const sendHand = () => sendAction({ do: "hand", robot, position: positionM, gripped: isGripped });
  const moveHand = (axis, distanceM) => (positionM[axis] = Math.max(-REACH_M, Math.min(REACH_M, positionM[axis] + distanceM)));

  function integrateKey(key, timeMs) {
    const [axis, sign] = KEYS[key];
    moveHand(axis, (sign * KEY_SPEED_M_S * (timeMs - pressedKeys.get(key))) / 1000);
    pressedKeys.set(key, timeMs);
  }

  function closeClutch() {
    if (isGripped) return;
    isGripped = true;
    sendHand();
  }

  function releaseInputs() {
    isDragging = false;
    pressedKeys.clear();
  }

  canvas.onpointerdown = (event) => {
    if (!canSteer()) return;
    canvas.setPointerCapture(event.pointerId);
    isDragging = true;
    closeClutch();
  };
  canvas.onpointermove = (event) => {
    if (!isDragging) return;
    const metresPerPixel = 1e-3 * getMmPerPixel() * HAND_PER_TOOL;
    moveHand(0, event.movementX * metresPerPixel);
    moveHand(2, -event.movementY * metresPerPixel);
  };
  canvas.onkeydown = (event) => {
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    if (event.repeat || !canSteer()) return;
    pressedKeys.set(event.key, event.timeStamp);
    closeClutch();
  };
  canvas.onkeyup = (event) => {
    if (!pressedKeys.has(event.key)) return;
    integrateKey(event.key, event.timeStamp);
    pressedKeys.delete(event.key);
    sendHand();
  };
  for (const type of ["pointerup", "pointercancel", "blur"]) canvas.addEventListener(type, releaseInputs);

  setInterval(() => {
    if (!isGripped) return;
    if (!canSteer()) releaseInputs();
    for (const key of pressedKeys.keys()) integrateKey(key, performance.now());
    isGripped = isDragging || pressedKeys.size > 0;
    if (!isGripped) positionM = [0, 0, 0];
    sendHand();
  }, SEND_INTERVAL_MS);
}
