// The section "Topics": the map and the list, the chosen topic, and the search.
//
// A topic is passed around as its `index` in its model's list. Only its `id` is shown, which is
// the id that the tables have.

const GROUP_TITLES = ["Disorders", "Findings", "Drugs", "Procedures", "Other"]; // as in groups.py
const MOST_MATCHES = 8;
const MOST_RISING = 4;
const MAP_WIDTH = 350;

/** What the reader has chosen. There is no model if none of the run's models has topics. */
const chosen = { model: data.models[0], index: 0 };

// ---- Choosing a model and a topic

/** Shows a model's map and list, and opens its first topic. */
function showModel(model) {
  chosen.model = model;
  byId("model").value = model.name;
  show("list", model.topics.map((_, index) => listItem(model, index)));
  show("map", topicMap(model));
  show("rising", risingTopics(model));
  showTopic(0);
  showMatches();
}

/** Opens a topic of the chosen model. */
function showTopic(index) {
  chosen.index = index;
  const topic = chosen.model.topics[index];
  highlightTopic(index);
  show("topic-title", `${topic.id} · ${titleOf(topic)}`);
  show("topic-facts", summaryOf(topic));
  showTerms();
  show("trend", trendOf(chosen.model, topic));
  show("effects", effectsOnTopic(chosen.model, index));
  show("continuations", continuationsOf(topic));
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
    item.tabIndex = isChosen ? 0 : -1;
    if (isChosen) {
      const offset = item.getBoundingClientRect().top - list.getBoundingClientRect().top;
      if (offset < 0 || offset > list.clientHeight - 30) {
        list.scrollTop += offset - 60;
      }
    }
  }
}

/** Makes a link that opens a topic of any model, and moves the focus to it. */
function topicLink(model, index, suffix = "") {
  const topic = model.topics[index];
  return link(`${topic.id} ${titleOf(topic)}${suffix}`, () => {
    if (model !== chosen.model) {
      showModel(model);
    }
    showTopic(index);
    byId("topic").focus({ preventScroll: true });
    byId("topic-title").scrollIntoView({ block: "nearest" });
  });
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
  parts.push(`${formatPercent(100 * topic.share)} of the average note`);
  if (topic.merged.length > 0) {
    parts.push(`with ${topic.merged.map((id) => `topic ${id}`).join(" and ")}`);
  }
  if (topic.style) {
    parts.push("about how notes are written");
  }
  if (topic.npmi !== null) {
    parts.push(`coherence ${topic.npmi}`);
  }
  return parts.join(" · ");
}

// ---- The list and the map

/** Makes a topic's line in the list. */
function listItem(model, index) {
  const topic = model.topics[index];
  const risingMark = isRising(model, topic) ? "\u00a0▲" : "";
  const newMark = topic.new ? " (new)" : "";
  const styleMark = topic.style ? " (style)" : "";
  const seededMark = topic.seeded ? " (seeded)" : "";
  return html(
    "div",
    { role: "option", "data-index": index, onclick: () => showTopic(index) },
    html("span", { class: "quiet" }, String(topic.id)),
    html("span", {}, titleOf(topic) + risingMark + newMark + styleMark + seededMark),
    html("span", { class: "quiet" }, formatPercent(100 * topic.share)),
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
      {
        "data-index": index,
        class: isRising(model, topic) ? "rising" : "",
        onclick: () => showTopic(index),
      },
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
  const ranked = chosen.model.topics[chosen.index].terms.map(([term, uses, totalUses]) => {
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
    return html("li", { style }, data.labels[term], html("span", {}, formatNumber(uses)));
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

/** Returns the index of the latest dated period that has figures, or -1. */
function latestPeriod(model) {
  return model.periods.findLastIndex(([day, status]) => day && status === "shown");
}

/** Tells whether a topic rises in the latest period. */
function isRising(model, topic) {
  return topic.rising.includes(latestPeriod(model));
}

/** Links to the topics that rise in the latest period, those that gained most first. */
function risingTopics(model) {
  const rising = [...model.topics.keys()].filter((index) => isRising(model, model.topics[index]));
  if (rising.length === 0) {
    return [];
  }
  const latest = latestPeriod(model);

  function gain(index) {
    const prevalences = model.topics[index].trend.map(([prevalence]) => prevalence);
    return prevalences[latest] - (prevalences[latest - 1] ?? 0);
  }

  rising.sort((a, b) => gain(b) - gain(a));
  const [day] = model.periods[latest];
  const unlisted = rising.length - MOST_RISING;
  return [
    html("strong", {}, `Rising in ${periodName(day, model.unit)}:`),
    rising.slice(0, MOST_RISING).map((index) => topicLink(model, index)),
    unlisted > 0 && html("span", { class: "quiet" }, `and ${unlisted} more, marked ▲`),
  ];
}

/** Shows a topic's prevalence over time, as a chart with a caption and as a table. */
function trendOf(model, topic) {
  const points = model.periods.map(([day, status, notes], period) => {
    const [prevalence, low, high] = topic.trend[period];
    const label = periodName(day, model.unit);
    const marked = topic.rising.includes(period);
    return { x: period, y: prevalence, low, high, label, marked, day, status, notes };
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

  const caption = [summary, "The band is a 95% interval, and ▲ marks a rise."];
  if (drawnWithGaps.length > drawn.length) {
    caption.push("The line breaks where a period has too few patients or none.");
  }
  const undated = points.find((point) => !point.day);
  if (undated) {
    caption.push(`Undated notes: ${prevalenceText(undated)}.`);
  }

  const table = html("table", {}, points.map(trendRow));
  return [
    html("h4", {}, "Over time"),
    lineChart(drawnWithGaps, { title: summary, suffix: "%", fromZero: true }),
    smallPrint(caption.join(" ")),
    html("details", {}, html("summary", {}, "As a table"), table),
  ];
}

/** Writes a period's prevalence, or why it has none. */
function prevalenceText(point) {
  if (point.y !== null) {
    return formatPercent(point.y);
  }
  return point.status === "gap" ? "no notes" : "too few patients";
}

/** Makes a period's row in the table under the trend. */
function trendRow(point) {
  const { low, high } = point;
  const mark = point.marked ? " ▲" : "";
  const notes = point.notes ? `${formatNumber(point.notes)} notes` : "";
  const interval = low === null ? "" : `${formatPercent(low)} to ${formatPercent(high)}`;
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, point.label + mark),
    html("td", {}, notes),
    html("td", {}, prevalenceText(point)),
    html("td", {}, interval),
  );
}

// ---- The search

/** Each text that can be searched for, with its term: the labels, and then the written forms. */
const SEARCHABLE = [
  ...data.labels.map((label, term) => [label.toLowerCase(), term]),
  ...data.aliases,
];

/** Drops a common ending. A label is one spelling of its word, and "seizures" must find it too. */
function stem(text) {
  return text.replace(/(?<=\p{L}{3})(?:ies|es|s|ed|ing|e|y)$/u, "");
}

/** Returns the terms of the chosen model that match a lower-case query, the best matches first. */
function matchesOf(query) {
  const queryStem = stem(query);
  const exact = [];
  const otherForms = [];
  const atWordStart = [];
  const insideWord = [];
  for (const [text, term] of SEARCHABLE) {
    if (!text.includes(queryStem) || chosen.model.homes[term].length === 0) {
      continue;
    }
    const stems = text.split(" ").map(stem).join(" ");
    if (text === query) {
      exact.push(term);
    } else if (stem(text) === queryStem) {
      otherForms.push(term);
    } else if (` ${text}`.includes(` ${query}`) || ` ${stems} `.includes(` ${queryStem} `)) {
      atWordStart.push(term);
    } else if (text.includes(query)) {
      insideWord.push(term);
    }
  }
  return [...new Set([...exact, ...otherForms, ...atWordStart, ...insideWord])];
}

/** Lists the terms that match the search box, and opens the main topic of the first. */
function showMatches() {
  const query = byId("search").value.trim().toLowerCase().replace(/\s+/g, " ");
  if (!query) {
    show("found");
    return;
  }
  const terms = matchesOf(query);
  if (terms.length === 0) {
    const advice = "No term matches. It may be too rare to be modelled, or spelt otherwise.";
    show("found", smallPrint(advice));
    return;
  }
  const unlisted = terms.length - MOST_MATCHES;
  const more = unlisted > 0 ? `, and ${formatNumber(unlisted)} more terms match` : "";
  const lines = terms.slice(0, MOST_MATCHES).map(matchLine);
  show("found", lines, smallPrint(`Percentages are of the term's uses${more}.`));
  const [mainTopic] = chosen.model.homes[terms[0]];
  showTopic(mainTopic);
}

/** Makes a line with a term, and links to the topics that use it most. */
function matchLine(term) {
  const homes = chosen.model.homes[term]; // topic, percentage, topic, percentage, ...
  const links = [];
  for (let position = 0; position < homes.length; position += 2) {
    links.push(topicLink(chosen.model, homes[position], ` (${homes[position + 1]}%)`));
  }
  return html("p", {}, html("strong", {}, data.labels[term]), links);
}
