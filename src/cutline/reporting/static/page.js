// Starts the page. `data-drawn` on the body tells that every chart is there.

const figures = await unpack(byId("figures").textContent);
document.documentElement.classList.add("scripted");
for (const [id, data] of Object.entries(figures.tables)) table(byId(id), data);
fitTables(document); // Before a link scrolls to the explorer.
const live = explorer(figures.explorer);

async function drawAll() {
  for (const element of document.querySelectorAll(".chart")) {
    const spec = figures.charts[element.id];
    const changes = live.changes();
    await draw(element, element.id in figures.explorer.plots ? live.current(element.id, spec) : spec);
    if (live.changes() !== changes) await live.refresh(); // The reader moved while it was drawn.
    await new Promise((resume) => setTimeout(resume)); // Lets the browser paint, and answer the reader.
  }
  document.body.dataset.drawn = "";
}

let drawing = drawAll();
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    fitTables(document);
    drawing = drawing.then(drawAll);
  }, 150);
});

// In a notebook's frame, a link to `#section` would load the notebook itself. Elsewhere it would take
// the explorer's state out of the address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const section = byId(link.hash.slice(1));
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });
}

// The page follows the system's theme until the reader switches. A notebook's frame is refused any storage.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement.dataset;
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // The theme then lasts until the page is loaded again.
  }
}
withStorage((storage) => {
  if (["light", "dark"].includes(storage.getItem("cutline-theme"))) root.theme = storage.getItem("cutline-theme");
});
byId("theme").addEventListener("click", () => {
  const isDark = root.theme ? root.theme === "dark" : prefersDark.matches;
  root.theme = isDark ? "light" : "dark";
  withStorage((storage) => storage.setItem("cutline-theme", root.theme));
});
