const MEANING = "Points of the topic's share, adjusted for the other fields, with 95% intervals. Only differences that pass a false-discovery rate of 5% are listed.";

// The surest to be large: first those that raise the topic, then a few that lower it.
function strongest(effects, head) {
  const rows = effects.map(([place, value, effect, low, high]) => ({ head: head(place, value), effect, low, high }));
  const up = rows.filter((row) => row.effect > 0).sort((a, b) => b.low - a.low);
  const down = rows.filter((row) => row.effect < 0).sort((a, b) => a.high - b.high);
  const chosen = [...up.slice(0, 7), ...down.slice(0, 3).reverse()];
  return chosen.length ? [forest(chosen), aside(MEANING)] : aside("No difference stands out from chance.");
}

function effectsOfTopic(model, place) {
  const heading = html("h4", {}, "Whom it concerns");
  if (!model.values.length) {
    return [heading, aside("There is no metadata to tell by, or this model was trained on it, which would make the answer circular.")];
  }
  const alone = model.values.length > 1 && model.values.every(([field]) => field === model.values[0][0]);
  const head = (_, value) => model.values[value].slice(alone ? 1 : 0, 2).join(": ");
  return [heading, strongest(model.effects.filter(([topic]) => topic === place), head)];
}

const explained = data.models.find((model) => model.values.length);
const values = [...(explained?.values ?? [])].sort((a, b) => b[2] - a[2]).concat(data.vocabularies);

function showField() {
  offer("value", [...new Set(values.filter(([field]) => field === byId("field").value).map(([, value]) => value))]);
  showValue();
}

function showValue() {
  const isChosen = ([field, value]) => field === byId("field").value && value === byId("value").value;
  const number = explained?.values.findIndex(isChosen) ?? -1;
  const vocabulary = data.vocabularies.find(isChosen);
  show(
    "about-value",
    number >= 0 && html(
      "div", {},
      html("h4", {}, `Its topics in ${explained.name}, from ${whole(explained.values[number][2])} notes`),
      strongest(explained.effects.filter(([, value]) => value === number), (place) => topicLink(explained, place)),
    ),
    vocabulary && html(
      "div", {},
      html("h4", {}, `The words that it makes likelier in ${vocabulary[2]}`),
      html("div", { class: "chips" }, vocabulary[3].map((term) => html("span", {}, term))),
    ),
  );
}
