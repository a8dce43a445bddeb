// Gives every notebook its reporter, its marks and the command "Run stale steps".
import { showMarks } from "./marks.js";
import { Reporter } from "./reporter.js";

const { require } = window._JUPYTERLAB.flownb;
const { ICommandPalette, Notification } = await require("@jupyterlab/apputils");
const { CodeCell } = await require("@jupyterlab/cells");
const { INotebookTracker } = await require("@jupyterlab/notebook");
const { ToolbarButton } = await require("@jupyterlab/ui-components");

const COMMAND = "flownb:run-stale";
const LABEL = "Run stale steps";
const CAPTION = "Run the steps that are out of date, in order. No effect is performed.";
const NOT_READY = "Nothing was run. Run %load_ext flownb first, or wait for the current run to end.";

const reporters = new WeakMap();
const refreshing = new WeakSet();

function reporterOf({ context }) {
  if (!reporters.has(context)) reporters.set(context, new Reporter(context));
  return reporters.get(context);
}

async function runStale(panel) {
  const reporter = reporterOf(panel);
  if (!reporter.active || !reporter.kernel || refreshing.has(reporter)) return;
  refreshing.add(reporter);
  try {
    const ids = await reporter.report();
    if (!ids) {
      Notification.info(NOT_READY, { autoClose: 5000 });
      return;
    }
    for (const id of ids) {
      const cell = panel.content.widgets.find(({ model }) => model.id === id && model.type === "code");
      if (!cell) continue;
      // The flag, which forbids effects, is an argument of this one request, so no other run can get or lose it.
      const reply = await CodeCell.execute(cell, panel.sessionContext, { flownb: { refresh: true } });
      if (reply?.content.status !== "ok") return;
    }
    // For the steps that have no cell of their own.
    await reporter.report({ refresh: true });
  } finally {
    refreshing.delete(reporter);
  }
}

function attach(panel) {
  const reporter = reporterOf(panel);
  const button = new ToolbarButton({ label: LABEL, tooltip: CAPTION, onClick: () => runStale(panel) });
  button.addClass("flownb-run-stale");
  panel.toolbar.insertAfter("cellType", COMMAND, button) || panel.toolbar.addItem(COMMAND, button);

  const update = () => {
    button.setHidden(!reporter.active);
    showMarks(panel.content, reporter.marks);
  };
  reporter.changed.connect(update, panel);
  // Moving a cell replaces its widget.
  panel.model.cells.changed.connect(() => reporter.active && update(), panel);
  update();
}

function activate(app, notebooks, palette) {
  notebooks.forEach(attach);
  notebooks.widgetAdded.connect((_, panel) => attach(panel));

  // A step may read a file, which can change while the user is elsewhere.
  const checkAll = () => notebooks.forEach((panel) => reporterOf(panel).pageChanged());
  window.addEventListener("focus", checkAll);
  app.serviceManager.contents.fileChanged.connect(checkAll);
  app.shell.currentChanged?.connect((_, { newValue }) => {
    if (newValue && notebooks.has(newValue)) reporterOf(newValue).pageChanged();
  });

  app.commands.addCommand(COMMAND, {
    label: LABEL,
    caption: CAPTION,
    isEnabled: () => Boolean(notebooks.currentWidget && reporterOf(notebooks.currentWidget).active),
    execute: () => notebooks.currentWidget && runStale(notebooks.currentWidget),
  });
  palette?.addItem({ command: COMMAND, category: "flownb" });
}

export const plugin = {
  id: "flownb:notebooks",
  description: "Tells the kernel what cells a notebook has, and marks the steps that are stale.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate,
};
