// Plots have a fixed pixel size, so they are rendered again on window resize and for printing.
import { scheduleRender } from "./url_state.js";

let expandedDetails = [];

export function isPrinting() {
  return document.documentElement.classList.contains("printing");
}

function enterPrintLayout() {
  if (isPrinting()) return;
  document.documentElement.classList.add("printing");
  // Other collapsed tables are printed only if the user has expanded them.
  expandedDetails = [...document.querySelectorAll("#summary details:not([open]), td details:not([open])")];
  for (const details of expandedDetails) details.open = true;
}

/** Print after all views have rendered. The browser's Print command does not wait for 3-D views. */
export async function printAfterRender() {
  enterPrintLayout();
  await scheduleRender();
  await new Promise((resolve) => setTimeout(resolve, 300));
  print();
}

/** Add the listeners. `renderSynchronously` runs when the user prints from the browser menu. */
export function addResizeAndPrintListeners(renderSynchronously = () => {}) {
  let resizeTimer = 0;
  addEventListener("resize", () => {
    clearTimeout(resizeTimer);
    resizeTimer = setTimeout(scheduleRender, 150);
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "p" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    printAfterRender();
  });
  addEventListener("beforeprint", () => {
    if (isPrinting()) return;
    enterPrintLayout();
    renderSynchronously();
  });
  addEventListener("afterprint", () => {
    document.documentElement.classList.remove("printing");
    for (const details of expandedDetails) details.open = false;
    scheduleRender();
  });
}
