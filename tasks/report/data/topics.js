// The topics: the main themes, the list and the map, and the chosen topic.
//
// A topic is passed around as its `index` in its model's list. Only its `id` is shown, which is
// the id that the tables have.

const GROUP_TITLES = ["Disorders", "Findings", "Drugs", "Procedures", "Other"]; // as in groups.py
const MODEL_TITLES = { tpm: "tpm, a model of phrases", metrnn: "metrnn, a language model" };
const MAIN_THEMES = 10;
const MAP_WIDTH = 350;

/** The model and the topic that the page shows now. The index is -1 if no topic is open. */
const shown = { model: null, index: -1 };

// ---- Showing a model and a topic

/** Lists the first model's commonest topics, each on a bar. Those of style are left out. */
function showMainThemes(model) {
  const themes = model.topics.filter((topic) => !topic.style).slice(0, MAIN_THEMES);
  const items = themes.map((topic) => {
    const style = `--size:${(100 * topic.share) / themes[0].share}%`;
    const opening = choiceLink(titleOf(topic), choiceOf(model, topic), "topic");
    return html("li", { style }, opening, html("span", {}, formatPercent(topic.share)));
  });
  show("main-themes", items);
}

/** Shows a model's list and map, unless they are there already. */
function showModel(model) {
  byId("model").value = model.name;
  if (model !== shown.model) {
    shown.model = model;
    show("list", model.topics.map((_, index) => listItem(model, index)));
    show("map", topicMap(model));
  }
}

/** Returns the index of the topic that has this id, or that it is merged into, or else -1. */
function indexOfTopic(model, id) {
  return model.topics.findIndex((topic) => [topic.id, ...topic.merged].includes(Number(id)));
}

/** Opens a topic of the model that is shown, or none for the index -1. */
function showTopic(index) {
  shown.index = index;
  highlightTopic(index);
  byId("topic").hidden = index < 0;
  byId("no-topic").hidden = index >= 0;
  if (index < 0) {
    const why = choices.topic ? `Topic ${choices.topic} is hidden, or not in this run. ` : "";
    show("no-topic", `${why}Choose a topic from the list.`);
    show("topic-title");
    return;
  }
  const { model } = shown;
  const topic = model.topics[index];
  show("topic-title", `${topic.id} · ${titleOf(topic)}`);
  show("topic-facts", summaryOf(topic));
  showTerms();
  show("trend", trendOf(model, topic));
  show("effects", effectsOnTopic(model, index));
  show("continuations", continuationsOf(topic));
  show("topic-command", notesCommand(`--model ${model.name} --topic ${topic.id}`));
}

/** Returns the command that prints this run's notes with these options. */
function notesCommand(options) {
  return `clintopics notes --run ${byId("run-id").textContent} ${options}`;
}

/** Marks a topic on the map and in the list, and scrolls the list to it if it is out of sight. */
function highlightTopic(index) {
  for (const circle of byId("map").querySelectorAll("g")) {
    circle.classList.toggle("chosen", circle.dataset.index === String(index));
  }
  const list = byId("list");
  for (const item of list.children) {
    const isChosen = item.dataset.index === String(index);
    item.setAttribute("aria-selected", isChosen);
    item.tabIndex = item.dataset.index === String(Math.max(index, 0)) ? 0 : -1;
    if (isChosen) {
      const offset = item.getBoundingClientRect().top - list.getBoundingClientRect().top;
      if (offset < 0 || offset > list.clientHeight - 30) {
        list.scrollTop += offset - 60;
      }
    }
  }
}

/** Returns the choices that open a topic. */
function choiceOf(model, topic) {
  return { model: model.name, topic: topic.id };
}

/** Makes a link that opens a topic of any model. */
function topicLink(model, index, suffix = "") {
  const topic = model.topics[index];
  return choiceLink(`${topic.id} ${titleOf(topic)}${suffix}`, choiceOf(model, topic), "topic");
}

/** Returns the name that a user gave the topic, or else its label of top terms. */
function titleOf(topic) {
  return topic.name ?? topic.label;
}

/** Returns the line under a topic's title. */
function summaryOf(topic) {
  const parts = [];
  if (topic.name && topic.label) {
    parts.push(topic.label);
  }
  parts.push(`${formatPercent(topic.share)} of the average note`);
  if (topic.merged.length > 0) {
    parts.push(`with ${topic.merged.map((id) => `topic ${id}`).join(" and ")}`);
  }
  if (topic.style) {
    parts.push("about how notes are written");
  }
  if (topic.npmi !== null) {
    parts.push(`coherence ${topic.npmi} (at 0 its terms share notes only by chance, at 1 always)`);
  }
  return parts.join(" · ");
}

// ---- The list and the map

/** Makes a topic's line in the list. */
function listItem(model, index) {
  const topic = model.topics[index];
  const newMark = topic.new ? " (new)" : "";
  const styleMark = topic.style ? " (writing style)" : "";
  const seededMark = topic.seeded ? " (seeded)" : "";
  return html(
    "div",
    { role: "option", "data-index": index, onclick: () => choose(choiceOf(model, topic)) },
    html("span", { class: "quiet" }, String(topic.id)),
    html("span", {}, titleOf(topic) + newMark + styleMark + seededMark),
    html("span", { class: "quiet" }, formatPercent(topic.share)),
  );
}

/** Lets the arrow keys, Home and End move through the list. */
function moveInList(event) {
  const itemByKey = {
    ArrowDown: event.target.nextElementSibling,
    ArrowUp: event.target.previousElementSibling,
    Home: byId("list").firstChild,
    End: byId("list").lastChild,
  };
  if (event.key in itemByKey) {
    event.preventDefault();
    itemByKey[event.key]?.click();
    itemByKey[event.key]?.focus();
  }
}

/** Draws a circle for each topic. Screen readers skip it, since the list offers the same. */
function topicMap(model) {
  const columns = Math.max(...model.topics.map((topic) => topic.place[0])) + 1;
  const rows = Math.max(...model.topics.map((topic) => topic.place[1])) + 1;
  const spacing = Math.min(MAP_WIDTH / columns, 64);
  const fontSize = Math.min(spacing * 0.36, 14);
  const largestShare = Math.max(...model.topics.map((topic) => topic.share));

  function drawTopic(topic, index) {
    const [x, y] = topic.place.map((coordinate) => (coordinate + 0.5) * spacing);
    // Even the smallest circle holds its id, and the largest does not touch its neighbours.
    const radius = spacing * (0.26 + 0.21 * Math.sqrt(topic.share / largestShare));
    const text = { x, y, dy: "0.35em", "text-anchor": "middle", style: `font-size:${fontSize}px` };
    return svg(
      "g",
      { "data-index": index, onclick: () => choose(choiceOf(model, topic)) },
      svg("title", {}, titleOf(topic)),
      svg("circle", { cx: x, cy: y, r: radius }),
      svg("text", text, String(topic.id)),
    );
  }

  const left = (spacing * columns - MAP_WIDTH) / 2; // centres a map that is narrower than its box
  const viewBox = `${left} 0 ${MAP_WIDTH} ${spacing * rows}`;
  return svg("svg", { viewBox, "aria-hidden": "true" }, model.topics.map(drawTopic));
}

// ---- A topic's terms

/** Lists the chosen topic's phrases and words by group, ranked as the slider says. */
function showTerms() {
  const lambda = Number(byId("relevance").value);
  const ranked = shown.model.topics[shown.index].terms.map(([term, uses, totalUses]) => {
    const relevance = Math.log(uses) - (1 - lambda) * Math.log(totalUses);
    return { term, uses, relevance };
  });
  ranked.sort((a, b) => b.relevance - a.relevance || b.uses - a.uses);
  const phrases = ranked.filter(({ term }) => term >= data.words);
  const words = ranked.filter(({ term }) => term < data.words);

  const columns = [];
  for (const [group, title] of GROUP_TITLES.entries()) {
    const phraseList = termList(phrases, group);
    const wordList = termList(words, group);
    if (phraseList || wordList) {
      columns.push(html("div", {}, html("h4", {}, title), phraseList, wordList));
    }
  }
  if (columns.length > 0) {
    show("terms", columns);
  } else {
    show("terms", smallPrint("No term is common enough in this topic to be shown."));
  }
}

/** Lists the first ranked terms of one group, each on a bar. Returns null if there are none. */
function termList(ranked, group) {
  const inGroup = ranked.filter(({ term }) => Number(data.groups[term]) === group);
  if (inGroup.length === 0) {
    return null;
  }
  const mostUses = Math.max(...ranked.map(({ uses }) => uses)); // all groups share one scale
  const items = inGroup.slice(0, data.listLength).map(({ term, uses }) => {
    const style = `--size:${(100 * uses) / mostUses}%`;
    const opening = choiceLink(data.labels[term], searchFor(data.labels[term]), "topics");
    return html("li", { style }, opening, html("span", {}, formatNumber(uses)));
  });
  return html("ul", { class: "terms" }, items);
}

/** Says how the topic's phrases go on, as in "coronary artery: disease 120, bypass 45". */
function continuationsOf(topic) {
  if (topic.continuations.length === 0) {
    return [];
  }
  const paragraphs = topic.continuations.map(([beginning, endings]) => {
    const items = endings.map(([ending, uses], position) => [
      position > 0 && ", ",
      ending,
      html("span", { class: "quiet small" }, `\u00a0${formatNumber(uses)}`),
    ]);
    return html("p", {}, html("strong", {}, `${beginning}: `), items);
  });
  return [html("h4", {}, "How its phrases go on"), paragraphs];
}

// ---- Trends

/** Names a period by its first day: "2024-04-01" is "2024 Q2" if the unit is a quarter. */
function periodName(day, unit) {
  if (day === null) {
    return "No date";
  }
  const [year, month] = day.split("-");
  const nameByUnit = {
    week: day,
    month: `${year}-${month}`,
    quarter: `${year} Q${Math.ceil(Number(month) / 3)}`,
    year,
  };
  return nameByUnit[unit];
}

/** Shows a topic's prevalence over time, as a chart with a caption and as a table. */
function trendOf(model, topic) {
  const points = model.periods.map(([day, status, notes], period) => {
    const [prevalence, low, high] = topic.trend[period];
    const label = periodName(day, model.unit);
    return { x: period, y: prevalence, low, high, label, day, status, notes };
  });
  const drawn = points.filter((point) => point.day && point.y !== null);
  if (drawn.length === 0) {
    return [];
  }
  const drawnWithGaps = points.slice(drawn[0].x, drawn.at(-1).x + 1);

  // The peak is where the interval's lower end is highest, so a thin period's chance high is none.
  let peak = drawn[0];
  for (const point of drawn) {
    if ((point.low ?? 0) > (peak.low ?? 0)) {
      peak = point;
    }
  }
  const summary = `Its clearest peak is in ${peak.label}, at ${formatPercent(peak.y)}.`;

  const caption = [summary, "The band is a 95% interval."];
  if (drawnWithGaps.length > drawn.length) {
    caption.push("The line breaks where a period has too few patients or none.");
  }
  const undated = points.find((point) => !point.day);
  if (undated) {
    caption.push(`Undated notes: ${prevalenceText(undated)}.`);
  }

  const title = `Topic ${topic.id} (${titleOf(topic)}): share of the average note`;
  const draw = () => lineChart(drawnWithGaps, { title: summary, suffix: "%", fromZero: true });
  const header = ["period", "notes", "percent", "low", "high"];
  const rows = points.map(({ label, notes, y, low, high }) => [label, notes, y, low, high]);
  const figures = table(["Period", "Notes", "Share", "Interval"], points.map(trendRow));
  return [
    html("figure", {}, html("h4", {}, "Its share over time"), draw(), smallPrint(caption.join(" "))),
    savingLinks(title, [header, ...rows], draw),
    html("details", {}, html("summary", {}, "As a table"), figures),
  ];
}

/** Writes a period's prevalence, or why it has none. */
function prevalenceText(point) {
  if (point.y !== null) {
    return formatPercent(point.y);
  }
  return point.status === "gap" ? "no notes" : "too few patients";
}

/** Lists the cells of a period's row in the table under the trend. */
function trendRow(point) {
  const { low, high } = point;
  const notes = point.notes ? formatNumber(point.notes) : "";
  const interval = low === null ? "" : `${formatPercent(low)} to ${formatPercent(high)}`;
  return [point.label, notes, prevalenceText(point), interval];
}
