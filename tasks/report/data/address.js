// Keeps all that the reader has chosen in the address, as in report.html#model=tpm&topic=12.
//
// A control or a link only changes the address, and `showPage` in page.js draws the page from it.
// So reloading, Back and a link that is sent to a colleague all show the same.

/** The choices: model, topic, search, term, relevance, field and value. Each may be missing. */
let choices = {};

/** Reads the choices from the address. */
function readAddress() {
  choices = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Returns the address of the present choices with these changes. An empty one is dropped. */
function addressWith(changes) {
  const kept = Object.entries({ ...choices, ...changes }).filter(([, choice]) => choice !== "");
  return `#${new URLSearchParams(kept)}`;
}

/** Changes some choices. A `minor` change, such as one more letter, is no step for Back. */
function choose(changes, { minor = false } = {}) {
  const address = addressWith(changes);
  choices = Object.fromEntries(new URLSearchParams(address.slice(1)));
  try {
    history[minor || address === location.hash ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A frame without an address of its own, such as MLflow's, works all the same.
  }
  showPage();
}

/** Makes a link that changes some choices, and brings the element with this id into view. */
function choiceLink(text, changes, id) {
  function follow(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) {
      return; // it opens in another tab
    }
    event.preventDefault();
    choose(changes);
    bringIntoView(id);
  }

  return html("a", { href: addressWith(changes), onclick: follow }, text);
}

/** Scrolls to an element, unless its top is already in the upper half of the window. */
function bringIntoView(id) {
  const { top } = byId(id).getBoundingClientRect();
  if (top < 0 || top > window.innerHeight / 2) {
    byId(id).scrollIntoView();
  }
}
