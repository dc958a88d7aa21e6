// The effects of metadata: on the chosen topic, and in the section "Metadata".

const MOST_RAISING = 7;
const MOST_LOWERING = 3;
const EFFECTS_CAPTION =
  "Points of the topic's share, adjusted for the other fields, with 95% intervals. " +
  "Only differences that pass a false-discovery rate of 5% are listed.";
const NO_EFFECTS_CAPTION =
  "There is no metadata to tell by, or this model was trained on it, " +
  "which would make the answer circular.";

/** The model whose effects the section "Metadata" shows: the first that has any. */
const modelWithEffects = data.models.find((model) => model.values.length > 0);

/** Each { field, name } that the section offers. */
const offeredValues = listValues();

/** Lists the values with effects, the commonest first, and then those with a vocabulary. */
function listValues() {
  const withEffects = [...(modelWithEffects?.values ?? [])];
  withEffects.sort(([, , notesOfA], [, , notesOfB]) => notesOfB - notesOfA);
  return [...withEffects, ...data.vocabularies].map(([field, name]) => ({ field, name }));
}

/**
 * Plots the effects that are surest to be large: those that raise a topic, then those that lower.
 *
 * `headingOf` takes an effect's topic and value, and returns the heading of its row.
 */
function strongestEffects(effects, headingOf) {
  const rows = effects.map(([topic, value, effect, low, high]) => {
    return { heading: headingOf(topic, value), effect, low, high };
  });
  const raising = rows.filter((row) => row.effect > 0).sort((a, b) => b.low - a.low);
  const lowering = rows.filter((row) => row.effect < 0).sort((a, b) => a.high - b.high);
  const plotted = [
    ...raising.slice(0, MOST_RAISING),
    ...lowering.slice(0, MOST_LOWERING).reverse(),
  ];
  if (plotted.length === 0) {
    return smallPrint("No difference stands out from chance.");
  }
  return [forestPlot(plotted), smallPrint(EFFECTS_CAPTION)];
}

/** Shows which values raise or lower the topic with this index. */
function effectsOnTopic(model, index) {
  const heading = html("h4", {}, "Whom it concerns");
  if (model.values.length === 0) {
    return [heading, smallPrint(NO_EFFECTS_CAPTION)];
  }
  // The field goes without saying if it is the only one and has several values.
  const fields = new Set(model.values.map(([field]) => field));
  const omitField = fields.size === 1 && model.values.length > 1;

  function headingOf(_topic, value) {
    const [field, name] = model.values[value];
    return omitField ? name : `${field}: ${name}`;
  }

  const effects = model.effects.filter(([topic]) => topic === index);
  return [heading, strongestEffects(effects, headingOf)];
}

/** Offers the values of the chosen field, and shows the first. */
function showField() {
  const values = offeredValues.filter(({ field }) => field === byId("field").value);
  showOptions("value", values.map(({ name }) => name));
  showValue();
}

/** Shows the topics and the words of the chosen value. */
function showValue() {
  show("about-value", topicsOfChosenValue(), wordsOfChosenValue());
}

/** Tells whether an item of `values` or of `vocabularies` is about the chosen value. */
function isChosenValue([field, name]) {
  return field === byId("field").value && name === byId("value").value;
}

/** Shows which topics the chosen value raises or lowers. Returns null if that is not known. */
function topicsOfChosenValue() {
  const model = modelWithEffects;
  const index = model ? model.values.findIndex(isChosenValue) : -1;
  if (index < 0) {
    return null;
  }
  const [, , notes] = model.values[index];
  const effects = model.effects.filter(([, value]) => value === index);
  return html(
    "div",
    {},
    html("h4", {}, `Its topics in ${model.name}, from ${formatNumber(notes)} notes`),
    strongestEffects(effects, (topic) => topicLink(model, topic)),
  );
}

/** Shows the words that the chosen value makes likelier. Returns null if no model tells. */
function wordsOfChosenValue() {
  const vocabulary = data.vocabularies.find(isChosenValue);
  if (!vocabulary) {
    return null;
  }
  const [, , modelName, words] = vocabulary;
  return html(
    "div",
    {},
    html("h4", {}, `The words that it makes likelier in ${modelName}`),
    html("div", { class: "chips" }, words.map((word) => html("span", {}, word))),
  );
}
