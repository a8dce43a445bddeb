// Sends a notebook's path and cells to its kernel, and asks the kernel which steps are stale.
// Everything travels in execute requests, so the kernel handles it in order with the cells that are run.
const { require } = window._JUPYTERLAB.flownb;
const { Signal } = await require("@lumino/signaling");

const VERSION = 1;
const DELAY_MS = 250;
const MENTIONS_FLOWNB = /flownb|%flow/;
const REPORT_REQUEST = {
  code: "",
  silent: true,
  store_history: false,
  allow_stdin: false,
  stop_on_error: false,
  user_expressions: { report: "__import__('sys').modules['flownb.notebook.page.marks'].report()" },
};

/** One for each open notebook, shared by its views. */
export class Reporter {
  /** Emitted when `active` or `marks` changes. */
  changed = new Signal(this);
  /** Whether the notebook uses flownb. Nothing is sent until it does. */
  active = false;
  /** {status, text} by cell id. */
  marks = new Map();

  #context;
  #kernel = null;
  #execute; // the kernel connection's own requestExecute
  #timer = null;
  #due = null; // {withPage}, when a report is needed
  #request = null; // the report request that awaits its reply

  constructor(context) {
    this.#context = context;
    const { model, sessionContext } = context;
    model.cells.changed.connect((_, { newValues }) => this.#cellsChanged(newValues), this);
    context.pathChanged.connect(this.pageChanged, this);
    sessionContext.kernelChanged.connect(this.#kernelChanged, this);
    sessionContext.connectionStatusChanged.connect(this.#connectionChanged, this);
    sessionContext.statusChanged.connect(this.#statusChanged, this);
    sessionContext.iopubMessage.connect(this.#kernelSpoke, this);
    context.disposed.connect(() => {
      this.active = false;
      Signal.clearData(this);
    });
    this.#cellsChanged(model.cells);
    this.#kernelChanged();
  }

  get kernel() {
    return this.#context.sessionContext.session?.kernel;
  }

  /** Send the page and renew the marks, once the edits pause and the kernel is idle. */
  pageChanged() {
    if (!this.active) return;
    this.#due = { withPage: true };
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#schedule();
  }

  /** Renew the marks, and return the ids of the cells to run. Returns nothing if the kernel cannot tell. */
  async report({ withPage = true, refresh = false } = {}) {
    let reply;
    let hadOutput = false;
    do {
      const request = this.#execute(REPORT_REQUEST, true, { flownb: this.#metadata(withPage, refresh) });
      this.#request = request;
      request.onIOPub = ({ header }) => void (hadOutput ||= header.msg_type !== "status");
      // A restart cancels the request.
      reply = await request.done.catch(() => null);
      if (this.#request === request) this.#request = null;
    } while (reply?.content.status === "aborted");
    this.#schedule();
    if (reply?.content.status !== "ok") return;

    const result = reply.content.user_expressions?.report;
    // The expression raises KeyError in a kernel that has not loaded flownb.
    if (result?.status === "error" && result.ename !== "KeyError") console.error("flownb cannot mark steps:", result);
    const { marks, run } = result?.data?.["application/json"] ?? { marks: {} };
    if (marks) this.#setMarks(marks);
    else if (hadOutput) this.#renewMarks(); // a run in another thread may have ended during the request
    return run;
  }

  #metadata(withPage, refresh) {
    const metadata = { version: VERSION };
    if (withPage) {
      metadata.path = this.#context.path;
      metadata.cells = Array.from(this.#context.model.cells, (cell) => [cell.id, cell.type, codeOf(cell)]);
    }
    if (refresh) metadata.refresh = true;
    return metadata;
  }

  #cellsChanged(added) {
    for (const cell of added) {
      cell.sharedModel.changed.connect((_, { sourceChange }) => {
        if (!sourceChange) return;
        this.#activateFor(cell);
        this.pageChanged();
      }, this);
      this.#activateFor(cell);
    }
    this.pageChanged();
  }

  #activateFor(cell) {
    if (this.active || !MENTIONS_FLOWNB.test(codeOf(cell))) return;
    this.active = true;
    this.changed.emit();
  }

  #kernelChanged() {
    const { kernel } = this;
    if (kernel === this.#kernel) return;
    this.#kernel = kernel;
    this.active = [...this.#context.model.cells].some((cell) => MENTIONS_FLOWNB.test(codeOf(cell)));
    this.#setMarks({});
    if (!kernel) return;

    // JupyterLab has no hook for a request's metadata.
    const execute = kernel.requestExecute.bind(kernel);
    this.#execute = execute;
    kernel.requestExecute = (content, disposeOnDone, metadata) => {
      const refresh = metadata?.flownb?.refresh;
      if (!this.active && !refresh) return execute(content, disposeOnDone, metadata);
      // The mark was about the output that this run replaces.
      if (this.marks.delete(metadata?.cellId)) this.changed.emit();
      return execute(content, disposeOnDone, { ...metadata, flownb: this.#metadata(true, refresh) });
    };
    this.#connectionChanged();
  }

  #connectionChanged() {
    this.#request = null; // its reply may have been lost
    this.pageChanged();
  }

  #statusChanged(_, status) {
    if (["restarting", "autorestarting", "dead"].includes(status)) {
      this.#setMarks({});
      this.#connectionChanged();
    }
    this.#schedule();
  }

  #kernelSpoke(_, { header, parent_header }) {
    if (!this.active || header.msg_type === "status") return;
    // A hook that prints after every execution would otherwise cause endless requests.
    if (this.#request && parent_header.msg_id === this.#request.msg.header.msg_id) return;
    this.#renewMarks();
  }

  #renewMarks() {
    // Without the page, or two browser tabs on one kernel would take turns to send theirs for ever.
    this.#due ??= { withPage: false };
    this.#schedule();
  }

  #schedule() {
    if (!this.#due || this.#timer) return;
    this.#timer = setTimeout(() => {
      this.#timer = null;
      const ready = this.active && this.kernel?.connectionStatus === "connected" && this.kernel.status === "idle";
      if (!ready || this.#request) return; // the next status or reply schedules it again
      const due = this.#due;
      this.#due = null;
      this.report(due);
    }, DELAY_MS);
  }

  #setMarks(marks) {
    this.marks = new Map(Object.entries(marks));
    this.changed.emit();
  }
}

function codeOf(cell) {
  return cell.type === "code" ? cell.sharedModel.getSource() : "";
}
