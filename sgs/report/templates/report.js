const form = document.getElementById("filters");
const matches = document.getElementById("matches");
const noMatch = document.getElementById("no-match");
const cardList = document.querySelector(".cards");
const cards = [...cardList.children]; // By descending suspicion.
const dialog = document.getElementById("zoom");
// Unicode does not decompose these letters into a base letter and an accent.
const BASE_LETTERS = { ø: "o", ł: "l", đ: "d", ı: "i", ß: "ss", æ: "ae", œ: "oe" };

/** Return `text` in lower case, without accents, quotation marks and apostrophes. */
function normalizeText(text) {
  return text
    .replace(/[\p{Quotation_Mark}`´′″ʻʼ]/gu, "")
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[øłđıßæœ]/g, (letter) => BASE_LETTERS[letter])
    .trim();
}

/** Return whether `card` matches a normalized `query`: "row 12", "id 3156", or all its terms. */
function matchesSearch(card, query) {
  const [, field, value] = query.match(/^(row|id)[\s:#=]+(.+)$/) ?? [];
  const id = normalizeText(card.querySelector(".id").textContent);
  if (field && value === (field === "row" ? card.dataset.row : id)) return true;
  if (field && /^\S*\d\S*$/.test(value)) return false; // "id card" can be words, "id 31" cannot.
  const parts = [...card.querySelectorAll(".caption, .searched")];
  const text = normalizeText(parts.map((part) => part.textContent).join(" "));
  return query.split(/\s+/).every((term) => text.includes(term));
}

function listShownCards() {
  return [...cardList.children].filter((card) => !card.hidden);
}

function applyFilters() {
  const { words, outcome, order, ...selections } = Object.fromEntries(new FormData(form));
  const query = normalizeText(words);
  for (const card of cards) {
    card.hidden =
      (outcome && !card.dataset.outcomes.split(",").includes(outcome)) ||
      Object.entries(selections).some(([name, value]) => value && card.dataset[name] !== value) ||
      !matchesSearch(card, query);
  }
  // Cards without a score stay last in both orders.
  const ranked = cards.filter((card) => !("unranked" in card.dataset));
  if (order) ranked.reverse();
  if (ranked[0] !== cardList.firstElementChild) cardList.prepend(...ranked);
  const shownCount = listShownCards().length;
  form.elements.shown.value = `${shownCount} shown`;
  form.elements.export.disabled = shownCount === 0;
  noMatch.textContent = shownCount ? "" : noMatch.dataset.message;
}

function saveFilters() {
  const url = new URL(location);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", url);
}

function restoreFilters() {
  const parameters = new URLSearchParams(location.search);
  form.reset();
  for (const name of ["outcome", "type", "outlet", "order", "words"]) {
    const control = form.elements[name];
    if (control) control.value = parameters.get(name) ?? "";
    if (control?.selectedIndex === -1) control.value = "";
  }
  applyFilters();
}

function exportShownCards() {
  const lines = [form.elements.export, ...listShownCards()].map((e) => JSON.parse(e.dataset.csv));
  const link = document.createElement("a");
  // Without the byte order mark, Excel does not read the file as UTF-8.
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = "gallery.csv";
  link.click();
}

form.addEventListener("input", () => {
  const wasScrolled = matches.getBoundingClientRect().top < 0;
  applyFilters();
  if (wasScrolled) matches.scrollIntoView();
  saveFilters();
});
form.addEventListener("submit", (event) => event.preventDefault());
form.elements.export.addEventListener("click", exportShownCards);
addEventListener("popstate", restoreFilters);
restoreFilters();

for (const plot of document.querySelectorAll(".zoomable")) {
  plot.addEventListener("click", () => {
    dialog.lastElementChild.replaceChildren(plot.firstElementChild.cloneNode(true));
    dialog.showModal();
  });
}
dialog.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.lastElementChild.replaceChildren());
