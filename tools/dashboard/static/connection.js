// The WebSocket to the dashboard's server: heartbeats, timestamps on commands, uploads and reconnection.
const HEARTBEAT_TIMEOUT_MS = 500;
const RECONNECT_INTERVAL_MS = 2000;
const TOKEN_QUERY = `token=${encodeURIComponent(location.hash.slice(1))}`;

export class Connection {
  /** The server's first message: `page_id`, `client_name` and `stop_command`. */
  session = { stop_command: "steadyhand stop" };
  isAlive = false;
  #handlers;
  #socket;
  #heartbeat;
  #heartbeatTimer;
  #reconnectTimer;

  /** `handlers` has `onMessage(message)`, `onTimeout()` and `onTokenRejected()`. */
  constructor(handlers) {
    this.#handlers = handlers;
  }

  open() {
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.#socket = new WebSocket(`ws://${location.host}/live?${TOKEN_QUERY}`);
    this.#socket.onmessage = ({ data }) => this.#receiveMessage(JSON.parse(data));
    this.#socket.onclose = () => this.#handleClose();
    this.#restartTimers(RECONNECT_INTERVAL_MS);
  }

  /**
   * Send `action` with the server time that the page knew at `inputTimeMs`, a `performance.now()` time. The server drops
   * an action whose timestamp is old, wherever it was delayed. Returns false if the socket is not open.
   */
  sendAction(action, inputTimeMs = performance.now()) {
    if (this.#socket.readyState !== WebSocket.OPEN) return false;
    const { stampS = 0, receivedMs = 0 } = this.#heartbeat ?? {};
    this.#socket.send(JSON.stringify({ ...action, stamp_s: stampS - Math.max(0, receivedMs - inputTimeMs) / 1000 }));
    return true;
  }

  /** A file has an HTTP connection of its own, so that neither Stop nor a heartbeat waits behind it. */
  async uploadFile(robot, file, signal) {
    const response = await fetch(`/upload/${this.session.page_id}/${robot}?${TOKEN_QUERY}`, { method: "POST", body: file, signal });
    if (!response.ok) throw new Error(await response.text());
  }

  #receiveMessage(message) {
    if (message.session) this.session = message.session;
    else if (message.heartbeat_s) {
      this.#heartbeat = { stampS: message.heartbeat_s, receivedMs: performance.now() };
      this.sendAction({ do: "heartbeat" });
      if (!message.is_lease_valid) return this.#handleTimeout();
      this.isAlive = true;
      this.#restartTimers(HEARTBEAT_TIMEOUT_MS);
    } else {
      try {
        this.#handlers.onMessage(message);
      } finally {
        if (message.status || message.outage) this.#socket.send("ack");
      }
    }
  }

  #restartTimers(timeoutMs) {
    clearTimeout(this.#heartbeatTimer);
    clearTimeout(this.#reconnectTimer);
    this.#heartbeatTimer = setTimeout(() => this.#handleTimeout(), timeoutMs);
    this.#reconnectTimer = setTimeout(() => this.open(), timeoutMs + RECONNECT_INTERVAL_MS);
  }

  #handleTimeout() {
    this.isAlive = false;
    this.#handlers.onTimeout();
  }

  async #handleClose() {
    this.#handleTimeout();
    const response = await fetch(`/live?${TOKEN_QUERY}`, { method: "POST" }).catch(() => null);
    if (response?.status !== 403) return;
    clearTimeout(this.#heartbeatTimer);
    clearTimeout(this.#reconnectTimer);
    this.#handlers.onTokenRejected();
  }
}
