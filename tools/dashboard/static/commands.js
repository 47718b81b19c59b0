// From the user's input to actions on the connection.
import { $ } from "./dom.js";
import { addError, setNotes } from "./notices.js";

const MAX_FILE_BYTES = 32 * 2 ** 20;
export const HALTING_VERBS = ["stop", "pause", "disable"];

export class Commands {
  #connection;
  /** For each robot with an upload in progress, its AbortController. */
  #uploads = new Map();
  #interruptionCounts = new Map();

  constructor(connection) {
    this.#connection = connection;
  }

  /** `event` is the input event, whose time the action carries. */
  sendCommand = (action, event) => {
    this.cancelUploads("a later command replaced it", action.robot);
    // A stop is sent even without heartbeats, in case only the other direction has failed.
    const isSent = (this.#connection.isAlive || action.verb === "stop") && this.#connection.sendAction(action, event?.timeStamp);
    if (isSent && this.#connection.isAlive) return;
    const advice = HALTING_VERBS.includes(action.verb) ? ` Use the emergency stop, or run \`${this.#connection.session.stop_command}\`` : "";
    addError(`The dashboard's server did not confirm "${action.verb ?? action.label ?? action.do}".${advice}`);
  };

  chooseFile = (robot, unit) => {
    const input = $("#file");
    input.value = "";
    input.onchange = () => this.#playFile(robot, unit, input.files[0]);
    input.click();
  };

  /** Cancel the upload for `robot`, or with none every upload. */
  cancelUploads(reason, robot) {
    for (const [name, controller] of this.#uploads) if (!robot || name === robot) controller.abort(new Error(reason));
  }

  /** A file that was chosen before any client's stop must not play after it. */
  observeStatus(status) {
    for (const [name, { interruptions }] of Object.entries(status.robots)) {
      if (interruptions !== this.#interruptionCounts.get(name)) this.cancelUploads(`${name} was stopped during the upload`, name);
      this.#interruptionCounts.set(name, interruptions);
    }
  }

  async #playFile(robot, unit, file) {
    if (file.size > MAX_FILE_BYTES) return addError(`${file.name}: larger than the limit of 32 MiB`);
    this.cancelUploads("another file replaced it", robot);
    const controller = new AbortController();
    this.#uploads.set(robot, controller);
    setNotes([`Uploading ${file.name}…`]);
    try {
      await this.#connection.uploadFile(robot, file, controller.signal);
      controller.signal.throwIfAborted();
      this.sendCommand({ do: "playfile", robot, name: file.name, unit });
    } catch (error) {
      addError(`${file.name} was not played: ${error.message}`);
    }
    setNotes([]);
  }
}
