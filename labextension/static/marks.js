// Shows the kernel's marks between a cell's input and its output.
const { require } = window._JUPYTERLAB.flownb;
const { Widget } = await require("@lumino/widgets");

const stylesheet = document.createElement("link");
stylesheet.rel = "stylesheet";
stylesheet.href = new URL("marks.css", import.meta.url);
document.head.append(stylesheet);

const labels = new WeakMap();

export function showMarks(notebook, marks) {
  for (const cell of notebook.widgets) {
    const mark = cell.model?.type === "code" ? marks.get(cell.model.id) : undefined;
    const { dataset } = cell.node;
    if (dataset.flownbStatus === mark?.status && dataset.flownbMark === mark?.text) continue;
    if (mark) {
      dataset.flownbStatus = mark.status;
      dataset.flownbMark = mark.text;
    } else {
      delete dataset.flownbStatus;
      delete dataset.flownbMark;
    }
    labelOf(cell).node.textContent = mark?.text ?? "";
  }
}

function labelOf(cell) {
  if (!labels.has(cell)) {
    const label = new Widget();
    label.addClass("flownb-mark");
    labels.set(cell, label);
    // A cell that has never been in view has no input area yet.
    cell.ready.then(() => {
      if (cell.isDisposed) return;
      cell.layout.insertWidget(cell.layout.widgets.indexOf(cell.inputArea.parent) + 1, label);
    });
  }
  return labels.get(cell);
}
