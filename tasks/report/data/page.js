byId("topics").hidden = !state.model;
if (state.model) {
  offer("model", data.models.map((model) => model.name));
  byId("model").addEventListener("change", () => showModel(data.models[byId("model").selectedIndex]));
  byId("search").addEventListener("input", showMatches);
  byId("relevance").addEventListener("input", showTerms);
  byId("list").addEventListener("keydown", moveInList);
  showModel(state.model);
}

byId("metadata").hidden = document.querySelector('nav [href="#metadata"]').hidden = !values.length;
offer("field", [...new Set(values.map(([field]) => field))]);
byId("field").addEventListener("change", showField);
byId("value").addEventListener("change", showValue);
showField();

show("curves", Object.entries(data.curves).map(([name, curve]) => {
  const title = `${name}: validation perplexity by sweep or epoch`;
  const points = curve.map(([x, y]) => ({ x, y, label: String(x) }));
  return [html("h4", {}, title), lineChart(points, { title })];
}));
