const form = document.getElementById("filters");
const matches = document.getElementById("matches");
const cards = [...document.querySelectorAll("#gallery article")];
const dialog = document.getElementById("zoom");

function matchesSearch(card, query) {
  const rowQuery = query.match(/^\s*row\s+(\d+)\s*$/i);
  if (rowQuery) return card.dataset.row === rowQuery[1];
  const parts = [...card.querySelectorAll(".caption, .searched")];
  const text = parts.map((part) => part.textContent).join(" ").toLowerCase();
  return query.toLowerCase().split(/\s+/).every((term) => text.includes(term));
}

function applyFilters() {
  const { words, outcome, ...selections } = Object.fromEntries(new FormData(form));
  for (const card of cards) {
    card.hidden =
      (outcome && !card.dataset.outcomes.split(",").includes(outcome)) ||
      Object.entries(selections).some(([name, value]) => value && card.dataset[name] !== value) ||
      !matchesSearch(card, words);
  }
  form.elements.shown.value = `${cards.filter((card) => !card.hidden).length} shown`;
}

function saveFilters() {
  const url = new URL(location);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", url);
}

function restoreFilters() {
  const parameters = new URLSearchParams(location.search);
  for (const name of ["outcome", "type", "outlet", "words"]) {
    const control = form.elements[name];
    if (control) control.value = parameters.get(name) ?? "";
    if (control?.selectedIndex === -1) control.value = "";
  }
  applyFilters();
}

form.addEventListener("input", () => {
  const wasScrolled = matches.getBoundingClientRect().top < 0;
  applyFilters();
  if (wasScrolled) matches.scrollIntoView();
  saveFilters();
});
form.addEventListener("submit", (event) => event.preventDefault());
restoreFilters();

for (const plot of document.querySelectorAll(".zoomable")) {
  plot.addEventListener("click", () => {
    dialog.lastElementChild.replaceChildren(plot.firstElementChild.cloneNode(true));
    dialog.showModal();
  });
}
dialog.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.lastElementChild.replaceChildren());
