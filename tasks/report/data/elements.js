"use strict";
// Everything from the notes enters the page as a text node, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function show(id, ...children) {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
}

function offer(id, names) {
  show(id, names.map((name) => html("option", { value: name }, name)));
}

const aside = (text) => html("p", { class: "quiet small" }, text);
const link = (text, onclick) => html("button", { class: "link", type: "button", onclick }, text);
const whole = (number) => number.toLocaleString("en");
const percent = (number) => `${number.toFixed(number < 1 ? 2 : 1)}%`;
const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(Math.abs(number) < 1 ? 2 : 1)}`;
