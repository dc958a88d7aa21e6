const GROUPS = ["Disorders", "Findings", "Drugs", "Procedures", "Other"];
const MATCHES = 8;
const RISING = 4;
const state = { model: data.models[0], topic: 0 };

const titleOf = (topic) => topic.name ?? topic.label;
const topicLink = (model, place, more = "") =>
  link(`${model.topics[place].id} ${titleOf(model.topics[place])}${more}`, () => visit(model, place));

function periodName(day, unit) {
  if (day === null) return "No date";
  const quarter = `${day.slice(0, 4)} Q${Math.ceil(day.slice(5, 7) / 3)}`;
  return { week: day, month: day.slice(0, 7), quarter, year: day.slice(0, 4) }[unit];
}

const lastPeriod = (model) => model.periods.findLastIndex(([day, status]) => day && status === "shown");
const isRising = (model, topic) => topic.rising.includes(lastPeriod(model));

function visit(model, place) {
  if (model !== state.model) showModel(model);
  showTopic(place);
  byId("topic").focus({ preventScroll: true });
  byId("topic-title").scrollIntoView({ block: "nearest" });
}

function showModel(model) {
  state.model = model;
  byId("model").value = model.name;
  const order = [...model.topics.keys()].sort((a, b) => model.topics[b].share - model.topics[a].share);
  show("list", order.map((place) => listItem(model.topics[place], place)));
  show("map", topicMap(model));
  show("rising", risingIn(model));
  showTopic(order[0]);
  showMatches();
}

// Those that gained most on the period before.
function risingIn(model) {
  const last = lastPeriod(model);
  const gain = (place) => model.topics[place].trend[last][0] - (model.topics[place].trend[last - 1]?.[0] ?? 0);
  const rising = [...model.topics.keys()].filter((place) => isRising(model, model.topics[place])).sort((a, b) => gain(b) - gain(a));
  return rising.length ? [
    html("strong", {}, `Rising in ${periodName(model.periods[last][0], model.unit)}:`),
    rising.slice(0, RISING).map((place) => topicLink(model, place)),
    rising.length > RISING && html("span", { class: "quiet" }, `and ${rising.length - RISING} more, marked ▲`),
  ] : [];
}

function listItem(topic, place) {
  const flags = `${isRising(state.model, topic) ? "\u00a0▲" : ""}${topic.new ? " (new)" : ""}`;
  return html(
    "div", { role: "option", "data-place": place, onclick: () => showTopic(place) },
    html("span", { class: "quiet" }, String(topic.id)),
    html("span", {}, titleOf(topic) + flags),
    html("span", { class: "quiet" }, percent(100 * topic.share)),
  );
}

function moveInList(event) {
  const [item, list] = [event.target, byId("list")];
  const moves = { ArrowDown: item.nextElementSibling, ArrowUp: item.previousElementSibling, Home: list.firstChild, End: list.lastChild };
  if (!(event.key in moves)) return;
  event.preventDefault();
  moves[event.key]?.click();
  moves[event.key]?.focus();
}

// The list does the same for the keyboard and for screen readers.
function topicMap(model) {
  const extent = (axis) => Math.max(...model.topics.map((topic) => topic.place[axis])) + 1;
  const cell = Math.min(350 / extent(0), 64);
  const largest = Math.max(...model.topics.map((topic) => topic.share));
  const box = `${(cell * extent(0) - 350) / 2} 0 350 ${cell * extent(1)}`;
  return svg("svg", { viewBox: box, "aria-hidden": "true" }, model.topics.map((topic, place) => {
    const [x, y] = topic.place.map((at) => (at + 0.5) * cell);
    const radius = cell * (0.26 + 0.21 * Math.sqrt(topic.share / largest));
    return svg(
      "g", { "data-place": place, class: isRising(model, topic) ? "rising" : "", onclick: () => showTopic(place) },
      svg("title", {}, titleOf(topic)),
      svg("circle", { cx: x, cy: y, r: radius }),
      svg("text", { x, y, dy: "0.35em", "text-anchor": "middle", style: `font-size:${Math.min(cell * 0.36, 14)}px` }, String(topic.id)),
    );
  }));
}

function showTopic(place) {
  const topic = state.model.topics[(state.topic = place)];
  for (const node of byId("map").querySelectorAll("g")) node.classList.toggle("chosen", node.dataset.place === String(place));
  for (const item of byId("list").children) {
    const chosen = item.dataset.place === String(place);
    item.setAttribute("aria-selected", chosen);
    item.tabIndex = chosen ? 0 : -1;
    const above = item.getBoundingClientRect().top - byId("list").getBoundingClientRect().top;
    if (chosen && (above < 0 || above > byId("list").clientHeight - 30)) byId("list").scrollTop += above - 60;
  }
  show("topic-title", `${topic.id} · ${titleOf(topic)}`);
  const facts = [topic.name && topic.label, `${percent(100 * topic.share)} of the average note`, topic.npmi !== null && `coherence ${topic.npmi}`];
  show("topic-facts", facts.filter(Boolean).join(" · "));
  showTerms();
  show("trend", trendOf(state.model, topic));
  show("effects", effectsOfTopic(state.model, place));
  show("continuations", topic.continuations.length ? continuationsOf(topic) : []);
}

function showTerms() {
  const weight = Number(byId("relevance").value);
  const relevance = ([, uses, total]) => Math.log(uses) - (1 - weight) * Math.log(total);
  const ranked = [...state.model.topics[state.topic].terms].sort((a, b) => relevance(b) - relevance(a) || b[1] - a[1]);
  const lists = [true, false].map((phrases) => ranked.filter(([term]) => term >= data.words === phrases));
  const columns = GROUPS.map((title, group) => {
    const own = lists.map((list) => {
      const most = Math.max(...list.map(([, uses]) => uses));
      const some = list.filter(([term]) => Number(data.groups[term]) === group).slice(0, data.listLength);
      return some.length > 0 && html("ul", { class: "terms" }, some.map(([term, uses]) =>
        html("li", { style: `--size:${(100 * uses) / most}%` }, data.labels[term], html("span", {}, whole(uses)))));
    });
    return own.some(Boolean) && html("div", {}, html("h4", {}, title), own);
  });
  show("terms", columns.some(Boolean) ? columns : aside("No term is common enough in this topic to be shown."));
}

function continuationsOf(topic) {
  return [html("h4", {}, "How its phrases go on"), topic.continuations.map(([start, endings]) =>
    html("p", {}, html("strong", {}, `${start}: `), endings.map(([ending, uses], n) =>
      [n ? ", " : "", ending, html("span", { class: "quiet small" }, `\u00a0${whole(uses)}`)])))];
}

function trendOf(model, topic) {
  const all = model.periods.map(([day, status, notes], n) => {
    const [y, low, high] = topic.trend[n];
    return { x: n, day, status, notes, label: periodName(day, model.unit), y, low, high, marked: topic.rising.includes(n) };
  });
  const shown = all.filter((point) => point.day && point.y !== null);
  const heading = html("h4", {}, "Over time");
  if (!shown.length) return [];
  const peak = shown.reduce((best, point) => ((point.low ?? 0) > (best.low ?? 0) ? point : best));
  const summary = `Its clearest peak is in ${peak.label}, at ${percent(peak.y)}.`;
  const dated = all.slice(shown[0].x, shown.at(-1).x + 1);
  const share = (point) => (point.y === null ? { gap: "no notes", too_few: "too few patients" }[point.status] : percent(point.y));
  const undated = all.filter((point) => !point.day).map((point) => ` Undated notes: ${share(point)}.`);
  const gaps = dated.length > shown.length ? " The line breaks where a period has too few patients or none." : "";
  const rows = all.map((point) => html(
    "tr", {},
    html("th", { scope: "row" }, point.label + (point.marked ? " ▲" : "")),
    html("td", {}, point.notes ? `${whole(point.notes)} notes` : ""),
    html("td", {}, share(point)),
    html("td", {}, point.low === null ? "" : `${percent(point.low)} to ${percent(point.high)}`),
  ));
  return [
    heading,
    lineChart(dated, { title: summary, suffix: "%", fromZero: true }),
    aside(`${summary} The band is a 95% interval, and ▲ marks a rise.${gaps}${undated}`),
    html("details", {}, html("summary", {}, "As a table"), html("table", {}, rows)),
  ];
}

const SOUGHT = [...data.labels.map((label, term) => [label.toLowerCase(), term]), ...data.aliases];

// A label is one spelling of its word, so "seizures" must find "seizure".
const base = (text) => text.replace(/(?<=\p{L}{3})(?:ies|es|s|ed|ing|e|y)$/u, "");

// Whole matches first, then other forms, then those at the start of a word. Labels come the commonest first.
function matchesOf(query) {
  const [found, stem] = [[[], [], [], []], base(query)];
  for (const [label, term] of SOUGHT) {
    if (!label.includes(stem) || !state.model.homes[term].length) continue;
    const words = label.split(" ").map(base).join(" ");
    const fits = [label === query, base(label) === stem, ` ${label}`.includes(` ${query}`) || ` ${words} `.includes(` ${stem} `), label.includes(query)];
    found[fits.indexOf(true)]?.push(term);
  }
  return [...new Set(found.flat())];
}

function showMatches() {
  const query = byId("search").value.trim().toLowerCase().replace(/\s+/g, " ");
  if (!query) return show("found");
  const found = matchesOf(query);
  const rows = found.slice(0, MATCHES).map((term) => {
    const homes = state.model.homes[term];
    const places = homes.flatMap((place, n) => (n % 2 ? [] : [topicLink(state.model, place, ` (${homes[n + 1]}%)`)]));
    return html("p", {}, html("strong", {}, data.labels[term]), places);
  });
  const rest = found.length > MATCHES ? `, and ${whole(found.length - MATCHES)} more terms match` : "";
  show("found", rows, aside(found.length ? `Percentages are of the term's uses${rest}.` : "No term matches. It may be too rare to be modelled, or spelt otherwise."));
  if (found.length) showTopic(state.model.homes[found[0]][0]);
}
