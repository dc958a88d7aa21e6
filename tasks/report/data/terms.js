// The search, and what the page says of one term: its own trend and associations.
//
// A term is passed around as its index in `data.labels`.

const MOST_MATCHES = 6;
const FIRST_ASSOCIATIONS = 8;

// ---- The search

/** Drops case, accents, quotes and other signs, as `search_key` does for `clintopics notes`. */
function searchKey(text) {
  const plain = text.normalize("NFKD").toLowerCase().replace(/\p{M}|['’]s\b/gu, "");
  return plain.replace(/[^\p{L}\p{N}]+/gu, " ").trim();
}

/** Each text that can be searched for, with its term: the labels, and then the written forms. */
const SEARCHABLE = [...data.labels.map((label, term) => [label, term]), ...data.aliases].map(
  ([text, term]) => [searchKey(text), term],
);

/** Drops a common ending. A label is one spelling of its word, and "seizures" must find it too. */
function stem(text) {
  return text.replace(/(?<=\p{L}{3})(?:ies|es|s|ed|ing|e|y)$/u, "");
}

/** Returns the terms that match what was typed: the best first, and what is negated last. */
function matchesOf(typed) {
  const query = searchKey(typed);
  const queryStem = stem(query);
  const exact = [];
  const otherForms = [];
  const atWordStart = [];
  const insideWord = [];
  for (const [text, term] of SEARCHABLE) {
    if (!query || !text.includes(queryStem)) {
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
  const others = [...atWordStart, ...insideWord];
  others.sort((a, b) => isNegated(a) - isNegated(b));
  return [...new Set([...exact, ...otherForms, ...others])];
}

function isNegated(term) {
  return data.labels[term].startsWith("no ");
}

/** Returns the choices of a new search, which leave it to the search what is opened. */
function searchFor(text) {
  return { search: text, term: "", topic: "" };
}

/** Shows what the search finds. Returns the index of the topic that it leads to, or -1. */
function showSearch(model) {
  const typed = choices.search ?? "";
  byId("search").value = typed;
  show("found");
  show("term");
  if (!typed.trim()) {
    return model.topics.length > 0 ? 0 : -1;
  }

  const id = typed.match(/^\s*(?:topic\s*|#)(\d+)|^\s*(\d+)\s*$/i);
  const index = id ? indexOfTopic(model, id[1] ?? id[2]) : -1;
  if (index >= 0) {
    return index;
  }
  const terms = matchesOf(typed);
  if (terms.length === 0) {
    const advice = "No term matches. It may be too rare to be shown here, or spelt otherwise. ";
    show("found", smallPrint([advice, "To look in the notes: ", termCommand(typed)]));
    return -1;
  }

  const term = terms.find((one) => data.labels[one] === choices.term) ?? terms[0];
  const lines = (some) => some.map((one) => matchLine(model, one));
  const list = shortList(terms.slice(0, MOST_MATCHES), terms.slice(0, 200), terms.length, lines);
  show("found", list, smallPrint("Beside each term are its topics, with their share of its uses."));
  showTerm(term);
  return model.homes[term][0] ?? -1;
}

/** Makes a line with a term, and links to the topics that use it most. */
function matchLine(model, term) {
  const homes = model.homes[term]; // topic, percentage, topic, percentage, ...
  const links = [];
  for (let position = 0; position < homes.length; position += 2) {
    links.push(topicLink(model, homes[position], ` (${homes[position + 1]}%)`));
  }
  const label = data.labels[term];
  const opening = choiceLink(label, { term: label, topic: "" }, "term");
  return html("p", {}, html("strong", {}, opening), links);
}

// ---- One term

function showTerm(term) {
  const label = data.labels[term];
  const halves = [html("div", {}, trendOfTerm(term)), html("div", {}, associationsOf(term))];
  show(
    "term",
    html("h3", {}, `The term “${label}”`),
    html("div", { class: "halves" }, halves),
    !isNegated(term) && smallPrint(["To read the notes of patients who have it: ", termCommand(label)]),
  );
}

/** Writes the command that finds a term's notes. A key has no sign that a shell would act on. */
function termCommand(text) {
  return html("code", {}, notesCommand(`--term "${searchKey(text)}"`));
}

/** Shows the share of each period's patients whose notes use the term. */
function trendOfTerm(term) {
  if (Object.keys(data.periods).length === 0) {
    return [];
  }
  const heading = html("h4", {}, "Patients whose notes use it");
  const tooFew = `fewer than ${data.minPatients}`;
  if (!data.trends[term]) {
    return [heading, smallPrint(orAbridged(`In each year, they are ${tooFew}`))];
  }

  const [unit, ...counts] = data.trends[term]; // period, patients, period, patients, ...
  const points = data.periods[unit].map(([day, all], x) => {
    return { x, y: null, label: periodName(day, unit), patients: null, all };
  });
  for (let position = 0; position < counts.length; position += 2) {
    const point = points[counts[position]];
    point.patients = counts[position + 1];
    point.y = Number(((100 * point.patients) / point.all).toPrecision(3));
  }

  const peak = points.reduce((best, point) => (point.patients > best.patients ? point : best));
  const most = `${formatNumber(peak.patients)} of ${formatNumber(peak.all)}`;
  const summary = `They were most in ${peak.label}: ${most} patients.`;
  const caption = `${summary} A ${unit} with ${tooFew} of them is left blank.`;
  const title = `“${data.labels[term]}”: share of the patients, by ${unit}`;
  const draw = () => lineChart(points, { title: summary, suffix: "%", fromZero: true });
  const rows = points.map(({ label, patients, all, y }) => [label, patients, all, y]);
  const cells = rows.map(([label, patients, all]) => {
    return [label, patients ? formatNumber(patients) : tooFew, all ? formatNumber(all) : tooFew];
  });
  const figures = table(["Period", "With the term", "All patients"], cells);
  return [
    html("figure", {}, heading, draw(), smallPrint(caption)),
    savingLinks(title, [["period", "patients", "all_patients", "percent"], ...rows], draw),
    html("details", {}, html("summary", {}, "As a table"), figures),
  ];
}

/** Shows the metadata values whose patients have the term more often than similar patients do. */
function associationsOf(term) {
  if (data.values.length === 0) {
    return [];
  }
  const heading = html("h4", {}, "Whom it concerns");
  if (!data.associations[term]) {
    return [heading, smallPrint(orAbridged("No group has it clearly more often than expected"))];
  }
  const [total, ...found] = data.associations[term];
  const rows = found.map(([value, ...counts]) => [...data.values[value], ...counts]);

  function draw(some) {
    const cells = some.map(([field, name, patients, expected]) => {
      return [`${field}: ${name}`, formatNumber(patients), expected ? formatNumber(expected) : "under 0.1"];
    });
    return table(["Group", "Patients", "Expected"], cells);
  }

  const caption =
    "“Expected” is the number that similar patients outside the group would suggest. " +
    "Only clear excesses are listed, at a false-discovery rate of 5%, and none shows a cause.";
  const list = shortList(rows.slice(0, FIRST_ASSOCIATIONS), rows, total, draw);
  return [
    html("figure", {}, heading, list, smallPrint(caption)),
    savingLinks(`${data.labels[term]} by group`, [["field", "value", "patients", "expected"], ...rows]),
  ];
}

/** Ends a sentence on why a term has no figures. */
function orAbridged(reason) {
  return data.abridged ? `${reason}, or this is left out to keep the page small.` : `${reason}.`;
}
