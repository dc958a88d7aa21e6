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

/** Replaces the options of the drop-down list with this id. A repeated name is offered once. */
function showOptions(id, names) {
  const distinct = [...new Set(names)];
  show(id, distinct.map((name) => html("option", { value: name }, name)));
}

/** Makes a paragraph of small print. */
function smallPrint(text) {
  return html("p", { class: "quiet small" }, text);
}

/** Makes a button that looks like a link. */
function link(text, onclick) {
  return html("button", { class: "link", type: "button", onclick }, text);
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
