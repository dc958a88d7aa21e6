// The effects of metadata: on the chosen topic, and in the section "Groups of notes".

const MOST_RAISING = 7;
const MOST_LOWERING = 3;
const EFFECTS_CAPTION =
  "+2 means that the topic's share is 2 percentage points higher in these notes than in others " +
  "that are otherwise alike. The brackets hold a 95% interval. " +
  "Only differences that pass a false-discovery rate of 5% are listed.";
const NO_EFFECTS_CAPTION =
  "There is no metadata to tell by, or this model was trained on it, " +
  "which would make the answer circular.";

/** The model whose effects the section shows: the first that has any. */
const modelWithEffects = data.models.find((model) => model.values.length > 0);

/** Each { field, name } that the section offers, the commonest first. */
const offeredValues = listValues();

function listValues() {
  const withEffects = [...(modelWithEffects?.values ?? [])];
  const notesOf = ([field, , notes]) => (data.numeric.includes(field) ? 0 : notes);
  withEffects.sort((a, b) => notesOf(b) - notesOf(a));
  return [...withEffects, ...data.vocabularies].map(([field, name]) => ({ field, name }));
}

/** Words a value. That of a numeric field is a step, so "+10" becomes "each 10 more". */
function valueTitle(field, name) {
  return data.numeric.includes(field) ? name.replace(/^\+(.*)/, "each $1 more") : name;
}

/**
 * Plots the effects that are surest to be large: those that raise a topic, then those that lower.
 *
 * `total` counts the effects that there are. `describe` takes an effect's topic and value, and
 * returns the `name` of its row, and perhaps a `link`.
 */
function effectsPlot(heading, title, effects, total, describe) {
  const rows = effects.map(([topic, value, effect, low, high]) => {
    return { ...describe(topic, value), effect, low, high };
  });
  if (rows.length === 0) {
    return [html("h4", {}, heading), smallPrint("No difference stands out from chance.")];
  }
  const raising = rows.filter((row) => row.effect > 0).sort((a, b) => b.low - a.low);
  const lowering = rows.filter((row) => row.effect < 0).sort((a, b) => b.high - a.high);
  const all = [...raising, ...lowering];
  let plotted = [...raising.slice(0, MOST_RAISING), ...lowering.slice(-MOST_LOWERING)];

  function draw(some) {
    plotted = some;
    return forestPlot(some);
  }

  const list = shortList(plotted, all, total, draw);
  const cells = all.map(({ name, effect, low, high }) => [name, effect, low, high]);
  return [
    html("figure", {}, html("h4", {}, heading), list, smallPrint(EFFECTS_CAPTION)),
    savingLinks(title, [["name", "points", "low", "high"], ...cells], () => forestPicture(plotted)),
  ];
}

/** Shows which values raise or lower the topic with this index. */
function effectsOnTopic(model, index) {
  const heading = "Whom it concerns";
  if (model.values.length === 0) {
    return [html("h4", {}, heading), smallPrint(NO_EFFECTS_CAPTION)];
  }
  // The field goes without saying if it is the only one and has several values.
  const fields = new Set(model.values.map(([field]) => field));
  const omitField = fields.size === 1 && model.values.length > 1;

  function describe(_topic, value) {
    const [field, name] = model.values[value];
    return { name: omitField ? name : `${field}: ${valueTitle(field, name)}` };
  }

  const topic = model.topics[index];
  const title = `Topic ${topic.id} (${titleOf(topic)}): difference in percentage points`;
  const effects = model.effects.filter(([own]) => own === index);
  return effectsPlot(heading, title, effects, topic.effects, describe);
}

/** Shows the chosen value, or else the commonest of the chosen field, or of all. */
function showChosenValue() {
  const ofField = offeredValues.filter(({ field }) => field === choices.field);
  const chosen = ofField.find(({ name }) => name === choices.value) ?? ofField[0] ?? offeredValues[0];
  const { field, name } = chosen;
  byId("field").value = field;
  showOptions("value", offeredValues.filter((one) => one.field === field).map((one) => one.name));
  for (const option of byId("value").options) {
    option.textContent = valueTitle(field, option.value);
  }
  byId("value").value = name;
  show("about-value", topicsOfValue(field, name), wordsOfValue(field, name));
}

/** Shows which topics a value raises or lowers. Returns null if that is not known. */
function topicsOfValue(field, name) {
  const model = modelWithEffects;
  const index = model ? model.values.findIndex((one) => one[0] === field && one[1] === name) : -1;
  if (index < 0) {
    return null;
  }

  function describe(topic) {
    const opening = topicLink(model, topic);
    return { name: opening.textContent, link: opening };
  }

  const [, , notes, total] = model.values[index];
  const heading = `The topics of ${field} ${valueTitle(field, name)}, from ${formatNumber(notes)} notes`;
  const effects = model.effects.filter(([, value]) => value === index);
  return html("div", {}, effectsPlot(heading, heading, effects, total, describe));
}

/** Shows the words that a value makes likelier. Returns null if no model tells. */
function wordsOfValue(field, name) {
  const vocabulary = data.vocabularies.find((one) => one[0] === field && one[1] === name);
  if (!vocabulary) {
    return null;
  }
  const [, , , words] = vocabulary;
  const chips = words.map(([word, notes]) => {
    const number = notes === null ? "" : `\u00a0${formatNumber(notes)}`;
    const count = html("small", { class: "quiet" }, number);
    return html("span", {}, choiceLink(word, searchFor(word), "topics"), count);
  });
  return html(
    "div",
    {},
    html("h4", {}, "The words that it makes likelier"),
    html("div", { class: "chips" }, chips),
    smallPrint("A number counts this group's training notes that have the word."),
  );
}
