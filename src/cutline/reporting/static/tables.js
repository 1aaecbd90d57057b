// Search, sorting and saving for every table. The rows arrive as markup in which all text is escaped.

// Stacks the cells of the tables that would otherwise have to be scrolled sideways.
function fitTables(within) {
  const tables = [...within.querySelectorAll(".scroll table")];
  for (const each of tables) each.classList.remove("stacked");
  const wide = tables.filter((each) => each.offsetWidth > each.parentNode.clientWidth);
  for (const each of wide) each.classList.add("stacked");
}

// For searching: in lower case, and without accents.
const UNSPLIT = { ł: "l", ø: "o", đ: "d", ı: "i", ß: "ss", æ: "ae", œ: "oe" }; // NFKD leaves these whole.
const plain = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[łøđıßæœ]/gu, (letter) => UNSPLIT[letter]);

function table(element, { rows, ranks, first, csv }) {
  const bodies = [...element.querySelectorAll("tbody")];
  const search = element.querySelector("input");
  const status = element.querySelector("[role=status]");
  const all = element.querySelector(".all");
  const save = element.querySelector(".save");
  const numbers = [...rows[0].keys()];
  const count = (number) => number.toLocaleString("en-US");
  let sorted = null; // A column's number, and 1 for rising or −1 for falling.
  let isOpen = false;
  let texts = null;

  // Each row's names and other text, without its figures.
  function rowTexts() {
    const parsed = rows.map((block) => Object.assign(document.createElement("template"), { innerHTML: block.join("") }));
    const cells = parsed.map((block) => [...block.content.children].map((row) => [...row.querySelectorAll("th, td:not(.figure)")]));
    return numbers.map((row) => cells.flatMap((block) => block[row].map((cell) => cell.textContent)).join(" ")).map(plain);
  }

  // Each word finds the rows that have it whole; if none has, those with a word that starts so; or else any
  // that holds it. The name of a key, as in `country=DE`, counts only if the word has it too.
  function having(word) {
    const pattern = word.replace(/[^\p{L}\p{N}]/gu, (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`);
    const start = `(?<![\\p{L}\\p{N}])${pattern}`;
    const inValue = word.includes("=") ? "" : "(?![\\p{L}\\p{N}_]*=)";
    for (const form of [`${start}(?![\\p{L}\\p{N}])${inValue}`, start + inValue, pattern]) {
      const finder = new RegExp(form, "u");
      const found = numbers.filter((row) => finder.test(texts[row]));
      if (found.length) return new Set(found);
    }
    return new Set();
  }

  function matching() {
    const words = plain(search?.value ?? "").split(/\s+/).filter(Boolean);
    if (!words.length) return numbers;
    texts ??= rowTexts();
    const found = words.map(having);
    return numbers.filter((row) => found.every((rows) => rows.has(row)));
  }

  // Rows with no value come last, whichever way the column is sorted.
  function inOrder(matches) {
    if (!sorted) return matches;
    const rank = ranks[sorted.column];
    return [...matches].sort((a, b) => (rank[a] === null) - (rank[b] === null) || sorted.way * (rank[a] - rank[b]));
  }

  function show() {
    const matches = inOrder(matching());
    const shown = isOpen ? matches : matches.slice(0, first);
    bodies.forEach((body, block) => (body.innerHTML = shown.map((row) => rows[block][row]).join("")));
    const isSearched = matches.length < numbers.length;
    status.textContent = [
      isSearched ? `${count(matches.length)} of ${count(numbers.length)} rows match.` : "",
      shown.length < matches.length ? `The first ${count(shown.length)} of ${count(matches.length)} rows.` : "",
    ].join(" ").trim();
    all.hidden = matches.length <= first;
    all.textContent = isOpen ? `Show the first ${count(first)}` : "Show all";
    save.textContent = isSearched ? "Save all as CSV" : "Save as CSV";
    fitTables(element);
  }

  // Rising, falling, and then as the table came.
  function sortBy(column) {
    if (sorted?.column !== column) sorted = { column, way: 1 };
    else if (sorted.way === 1) sorted = { column, way: -1 };
    else sorted = null;
    for (const button of element.querySelectorAll("[data-sorts]")) {
      const isSorted = sorted?.column === Number(button.dataset.sorts);
      if (isSorted) button.parentNode.setAttribute("aria-sort", sorted.way > 0 ? "ascending" : "descending");
      else button.parentNode.removeAttribute("aria-sort");
    }
    show();
  }

  for (const button of element.querySelectorAll("[data-sorts]")) {
    button.addEventListener("click", () => sortBy(Number(button.dataset.sorts)));
  }
  search?.addEventListener("input", show);
  all.hidden = numbers.length <= first;
  all.addEventListener("click", () => {
    isOpen = !isOpen;
    show();
    if (!isOpen) all.scrollIntoView({ block: "nearest" });
  });
  save.addEventListener("click", () => {
    const mark = /[^\0-\x7f]/.test(csv) ? "\ufeff" : ""; // Without it, Excel does not take the file for UTF-8.
    saveFile(`${element.id.replace("table-", "")}.csv`, mark + csv, "text/csv");
  });
}
