"use strict";
// Helpers that build the page's elements and write its numbers.
//
// stage.py joins the scripts into one, with this file first and page.js last, so they all share
// one scope. Everything from the notes enters the page as a text node, never as markup.

/** What the page shows. content.py describes every part of it. */
const data = JSON.parse(document.getElementById("data").textContent);

/** Returns the element of report.html with this id. */
function byId(id) {
  return document.getElementById(id);
}

/**
 * Gives an element attributes and children, and returns it.
 *
 * An attribute such as `onclick` is a function that listens to that event. A child is an element,
 * a text or a list of children. False and null are skipped, so `isShown && child` is a child too.
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice("on".length), value);
    } else {
      element.setAttribute(name, value);
    }
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Makes an HTML element, as in `html("p", { class: "quiet" }, "Some text")`. */
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** Makes an SVG element, in the same way as `html`. */
function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the content of the element with this id. */
function show(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

/** Replaces the options of the drop-down list with this id. They are sorted, as 2 before 10. */
function showOptions(id, names) {
  const sorted = [...new Set(names)].sort(new Intl.Collator("en", { numeric: true }).compare);
  show(id, sorted.map((name) => html("option", { value: name }, name)));
}

/** Makes a paragraph of small print. */
function smallPrint(text) {
  return html("p", { class: "quiet small" }, text);
}

/** Makes a button that looks like a link. */
function link(text, onclick) {
  return html("button", { class: "link", type: "button", onclick }, text);
}

/** Makes a table with a header. Each row starts with its own heading. */
function table(header, rows) {
  const drawRow = ([heading, ...cells]) => {
    const others = cells.map((cell) => html("td", {}, cell));
    return html("tr", {}, html("th", { scope: "row" }, heading), others);
  };
  const headings = header.map((heading) => html("th", { scope: "col" }, heading));
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), rows.map(drawRow));
}

/**
 * Draws `first`, says how many of `total` that is, and offers to draw `all` instead.
 *
 * `all` has fewer than `total` if the page is abridged. `draw` makes the elements of a list.
 */
function shortList(first, all, total, draw) {
  const box = html("div");

  function showItems(items) {
    const showAll = () => showItems(all);
    const offer = all.length === total ? "Show all" : `Show ${all.length}`;
    const count = [`${items.length} of ${total} are shown. `, items.length < all.length && link(offer, showAll)];
    box.replaceChildren();
    fill(box, {}, [draw(items), items.length < total && smallPrint(count)]);
  }

  showItems(first);
  return box;
}

/** Writes 12345 as "12,345". */
function formatNumber(number) {
  return number.toLocaleString("en");
}

/** Writes 12.345 as "12.3%", and 0.123 as "0.12%". */
function formatPercent(number) {
  const decimals = number < 1 ? 2 : 1;
  return `${number.toFixed(decimals)}%`;
}

/** Writes 12.345 as "+12.3", and -0.123 as "−0.12". */
function formatSigned(number) {
  const sign = number < 0 ? "−" : "+";
  const size = Math.abs(number);
  const decimals = size < 1 ? 2 : 1;
  return sign + size.toFixed(decimals);
}
