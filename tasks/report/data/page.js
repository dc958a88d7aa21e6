// Connects the controls and draws the page for the first time. This script runs last.

const DEFAULT_RELEVANCE = byId("relevance").defaultValue;

/** Sets every control, and draws every part, as the choices in address.js say. */
function showPage() {
  if (data.models.length > 0) {
    const model = data.models.find(({ name }) => name === choices.model) ?? data.models[0];
    byId("relevance").value = choices.relevance ?? DEFAULT_RELEVANCE;
    showModel(model);
    const found = showSearch(model);
    showTopic(choices.topic ? indexOfTopic(model, choices.topic) : found);
  }
  if (offeredValues.length > 0) {
    showChosenValue();
  }
}

/** Calls `listener` with a control's value whenever it has that event. */
function listen(id, event, listener) {
  byId(id).addEventListener(event, () => listener(byId(id).value));
}

/** Hides a section that has nothing to show, and the link to it. */
function hideSection(id) {
  byId(id).hidden = true;
  document.querySelector(`[data-section="${id}"]`).hidden = true;
}

function startTopics() {
  const explorations = document.querySelectorAll(".explores");
  if (data.models.length === 0) {
    hideSection("topics");
    [byId("themes"), ...explorations].forEach((element) => element.remove());
    return;
  }
  for (const element of explorations) {
    const search = new URLSearchParams(element.getAttribute("href").slice(1)).get("search");
    const isTopic = /^topic \d/.test(search);
    if (!isTopic && matchesOf(search).length === 0) {
      element.remove(); // too few of the training notes have it
      continue;
    }
    const changes = { ...searchFor(search), ...(isTopic && { model: data.models[0].name }) };
    const opening = choiceLink(element.textContent, changes, "topics");
    element.replaceWith(fill(opening, { class: "explores" }, []));
  }
  showMainThemes(data.models[0]);
  const titles = data.models.map(({ name }) => html("option", { value: name }, MODEL_TITLES[name] ?? name));
  show("model", titles);
  listen("model", "change", (model) => choose({ model, topic: "" }));
  listen("search", "input", (text) => choose(searchFor(text), { minor: "search" in choices }));
  listen("relevance", "input", (relevance) => choose({ relevance }, { minor: true }));
  byId("list").addEventListener("keydown", moveInList);
}

function startMetadata() {
  if (offeredValues.length === 0) {
    hideSection("metadata");
    return;
  }
  showOptions("field", offeredValues.map(({ field }) => field));
  listen("field", "change", (field) => choose({ field, value: "" }));
  listen("value", "change", (value) => choose({ field: byId("field").value, value }));
}

/** Draws each model's learning curve in the section "The run". */
function showLearningCurves() {
  const charts = Object.entries(data.curves).map(([name, curve]) => {
    const title = `${name}: validation perplexity by sweep or epoch`;
    const points = curve.map(([x, y]) => ({ x, y, label: String(x) }));
    const draw = () => lineChart(points, { title });
    const figure = html("figure", {}, html("h4", {}, title), draw());
    return [figure, savingLinks(title, [["step", "perplexity"], ...curve], draw)];
  });
  show("curves", charts);
}

/** Shows what the address names, and scrolls to it. */
function followAddress() {
  readAddress();
  showPage();
  if (choices.search) {
    bringIntoView("topics");
  } else if (choices.topic) {
    bringIntoView(shown.index < 0 ? "topics" : "topic");
  } else if (choices.field) {
    bringIntoView("metadata");
  }
}

for (const button of document.querySelectorAll("[data-section]")) {
  button.addEventListener("click", () => byId(button.dataset.section).scrollIntoView());
}
startTopics();
startMetadata();
showLearningCurves();
followAddress();
window.addEventListener("popstate", followAddress);
