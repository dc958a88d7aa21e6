// Connects the controls and draws the page for the first time. This script runs last.

/** Starts the section "Topics", or hides it if no model has topics. */
function startTopics() {
  if (data.models.length === 0) {
    byId("topics").hidden = true;
    return;
  }
  showOptions("model", data.models.map((model) => model.name));
  byId("model").addEventListener("change", () => {
    showModel(data.models[byId("model").selectedIndex]);
  });
  byId("search").addEventListener("input", showMatches);
  byId("relevance").addEventListener("input", showTerms);
  byId("list").addEventListener("keydown", moveInList);
  showModel(data.models[0]);
}

/** Starts the section "Metadata", or hides it and the link to it if it has nothing to show. */
function startMetadata() {
  if (offeredValues.length === 0) {
    byId("metadata").hidden = true;
    document.querySelector('nav [href="#metadata"]').hidden = true;
    return;
  }
  showOptions("field", offeredValues.map(({ field }) => field));
  byId("field").addEventListener("change", showField);
  byId("value").addEventListener("change", showValue);
  showField();
}

/** Draws each model's learning curve in the section "The run". */
function showLearningCurves() {
  const charts = Object.entries(data.curves).map(([name, curve]) => {
    const title = `${name}: validation perplexity by sweep or epoch`;
    const points = curve.map(([x, y]) => ({ x, y, label: String(x) }));
    return [html("h4", {}, title), lineChart(points, { title })];
  });
  show("curves", charts);
}

startTopics();
startMetadata();
showLearningCurves();
