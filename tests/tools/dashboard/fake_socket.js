// Replaces the WebSocket. `feed.sample` is delivered every 100 ms, and `feed.actions` collects what the page sends.
window.feed = { sample: null, isSilent: false, actions: [] };
window.WebSocket = class {
  static OPEN = 1;
  readyState = 1;

  constructor() {
    const session = { page_id: "abc123", client_name: "dashboard page abc123", stop_command: "steadyhand stop --endpoint ipc:///run/lab/command" };
    feed.deliver = (message) => this.onmessage({ data: JSON.stringify(message) });
    feed.tick = () => {
      if (!feed.isSilent) for (const message of [{ session }, { heartbeat_s: performance.now() / 1000, is_lease_valid: true }, feed.sample]) if (message) feed.deliver(message);
      if (feed.sample?.series) feed.sample.series = {}; // each row is delivered once
    };
    feed.close = () => this.onclose();
    this.timer = setInterval(feed.tick, 100);
  }

  send(text) {
    if (text !== "ack" && !text.includes("heartbeat")) feed.actions.push(JSON.parse(text));
  }

  close() {
    clearInterval(this.timer);
  }
};
