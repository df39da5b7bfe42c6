// Entry point of the report: page navigation and rendering.
import { getElement } from "./dom.js";
import { renderCasePage } from "./pages/case.js";
import { renderCasesPage } from "./pages/cases.js";
import { renderDataPage } from "./pages/data.js";
import { renderInputsPage } from "./pages/inputs.js";
import { renderRepresentationsPage } from "./pages/representations.js";
import { renderScoresPage } from "./pages/scores.js";
import { addResizeAndPrintListeners, isPrinting, printAfterRender } from "./printing.js";
import { buildLink, getParameter, startRendering } from "./url_state.js";

const PAGE_RENDERERS = {
  scores: renderScoresPage,
  cases: renderCasesPage,
  case: renderCasePage,
  inputs: renderInputsPage,
  representations: renderRepresentationsPage,
  data: renderDataPage,
};
const pageElements = [...document.querySelectorAll(".page")];
const tabLinks = [...document.querySelectorAll("nav a")];
let previousPage = null;

function updatePageVisibility() {
  const currentPage = pageElements.find((page) => page.id === getParameter("page")) ?? pageElements[0];
  for (const page of pageElements) page.hidden = page !== currentPage && !isPrinting();
  for (const tab of tabLinks) {
    tab.href = buildLink({ page: tab.dataset.page });
    tab.ariaCurrent = tab.dataset.page === currentPage.id ? "page" : null;
  }
  if (previousPage && previousPage !== currentPage) scrollTo(0, 0);
  previousPage = currentPage;
  return pageElements.filter((page) => !page.hidden && PAGE_RENDERERS[page.id]);
}

async function renderPages() {
  for (const page of updatePageVisibility()) {
    await PAGE_RENDERERS[page.id](page.querySelector(".controls"));
    page.querySelector(".decoded")?.classList.add("drawn");
  }
}

getElement("print").addEventListener("click", printAfterRender);
addResizeAndPrintListeners(() => {
  // Tables and 2-D charts render before a renderer's first `await`. Later content is not printed.
  for (const page of updatePageVisibility()) PAGE_RENDERERS[page.id](page.querySelector(".controls"));
});
startRendering(renderPages);
