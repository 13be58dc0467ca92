// The theme searches in a web worker, which a page opened as a file may not start. There, run the
// worker's script in a hidden frame, and pass its messages by hand. As between threads, a message is
// a copy, and arrives in a later task.
if (location.protocol === "file:") {
  const send = (message, receive) => {
    const data = structuredClone(message);
    setTimeout(() => receive(new MessageEvent("message", { data })));
  };

  window.Worker = class {
    constructor(address) {
      const frame = document.createElement("iframe");
      frame.style.display = "none";
      frame.srcdoc = `<script src="${address}"></script>`;
      const loaded = new Promise((resolve) => (frame.onload = resolve)).then(() => {
        frame.contentWindow.postMessage = (data) => send(data, (event) => this.onmessage?.(event));
      });
      const deliver = (event) => loaded.then(() => frame.contentWindow.dispatchEvent(event));
      this.postMessage = (data) => send(data, deliver);
      this.terminate = () => frame.remove();
      document.body.append(frame);
    }
  };
}
