// The threshold explorer. It computes no metric: every figure arrives counted and worded.

function explorer(data) {
  const byId = (id) => document.getElementById(id);
  const [model, segment, slider, reset] = ["model", "segment", "threshold", "reset"].map(byId);
  const picked = (select) => Number(select?.value ?? 0);
  const start = () => data.starts[picked(model)][picked(segment)];
  const numeric = (text) => Number(text.replaceAll(",", ""));
  let atStart = true;

  // A group's figures: for each column, its text at each step. Null where the model has no such rows.
  function figures(modelNumber) {
    const columns = data.groups[modelNumber][picked(segment)];
    return columns && Object.fromEntries(data.columns.map((name, k) => [name, columns[k].split(" ")]));
  }

  function curve(texts, series, name, x, y) {
    const points = data.steps.map((at, step) => ({
      series, name, at, step, what: y,
      x: x ? numeric(texts[x][step]) : data.places[step],
      y: numeric(texts[y][step]),
      outside: !x && data.places[step] !== Number(at),
    }));
    return points.filter((point) => Number.isFinite(point.x) && Number.isFinite(point.y)).reverse();
  }

  function curves({ x, y, metrics, names }) {
    const own = figures(picked(model));
    if (metrics) return own ? metrics.flatMap((name, k) => curve(own, k, names[k], null, name)) : [];
    const onTop = picked(model);
    return [...[...data.models.keys()].filter((k) => k !== onTop), onTop].flatMap((k) => {
      const texts = figures(k);
      return texts ? curve(texts, k, data.models[k], x, y) : [];
    });
  }

  function showFigures() {
    const step = picked(slider);
    const texts = figures(picked(model));
    const text = (column) => texts?.[column][step] ?? data.undefined;
    for (const cell of document.querySelectorAll("[data-column]")) cell.textContent = text(cell.dataset.column);
    for (const row of byId("matrix").tBodies[0].rows) {
      const cells = [...row.querySelectorAll("[data-column]")];
      const counts = cells.map((cell) => numeric(cell.textContent));
      cells.forEach((cell, k) => cell.parentNode.style.setProperty("--share", counts[k] / (counts[0] + counts[1]) || 0));
    }
    byId("explorer").style.setProperty("--model", data.colours[picked(model)]);
    if (!slider) return;
    byId("cut").textContent = data.steps[step];
    slider.setAttribute("aria-valuetext", data.steps[step]);
    reset.disabled = step === start();
  }

  async function showCharts(withCurves) {
    for (const [id, plot] of Object.entries(data.plots)) {
      const view = drawn.get(byId(id))?.view;
      if (withCurves) view?.data("curves", curves(plot)).resize();
      await view?.signal("step", picked(slider)).signal("model", picked(model)).runAsync();
    }
  }

  // Vega takes one update at a time.
  let updates = Promise.resolve();
  let changes = 0;
  function show(withCurves) {
    changes += 1;
    showFigures();
    return (updates = updates.then(() => showCharts(withCurves)));
  }

  function moveTo(step) {
    slider.value = step;
    atStart = picked(slider) === start();
    show(false);
  }

  slider?.addEventListener("input", () => moveTo(slider.value));
  reset?.addEventListener("click", () => {
    moveTo(start());
    slider.focus();
  });
  for (const select of [model, segment]) {
    // Until the reader moves it, the threshold is the one that was decided for the group.
    select?.addEventListener("change", () => {
      if (slider && atStart) slider.value = start();
      show(true);
    });
  }
  showFigures();

  // A chart's spec, showing what is picked now.
  function current(id, spec) {
    const values = { step: picked(slider), model: picked(model) };
    const params = spec.params.map((param) => ({ ...param, value: values[param.name] }));
    return { ...spec, params, datasets: { curves: curves(data.plots[id]) } };
  }
  return { current, changes: () => changes, refresh: () => show(true) };
}
