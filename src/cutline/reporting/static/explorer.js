// The threshold explorer: its state, the controls that change it, and the address that keeps it.

function explorer(data) {
  const swept = sweeps(data);
  const shown = readout(data, swept);
  const slider = byId("threshold");
  const priceFields = [...document.querySelectorAll("[data-price]")];
  const opening = () => ({ model: data.leader, segment: 0, step: 0, prices: { ...data.prices } });
  let state = opening();
  let isFollowing = true; // Until the reader moves it, the threshold is the best one for what is picked.

  function best() {
    const start = swept.group(state)?.start;
    if (start === undefined) return state.step;
    return start === swept.size ? start : (swept.cheapest(state) ?? start);
  }

  // The charts

  // Only a chart along the threshold is shaded.
  function datasets(plot) {
    const curves = swept.curves(state, plot);
    return plot.x ? { curves } : { curves, unmet: swept.shades(state) };
  }

  const signals = () => ({
    step: state.step,
    model: state.model,
    decided: swept.group(state)?.start ?? -1,
    cheapest: swept.cheapest(state) ?? -1,
  });

  async function showCharts(withCurves) {
    for (const [id, plot] of Object.entries(data.plots)) {
      const view = drawn.get(byId(id))?.view;
      if (!view) continue;
      if (withCurves) {
        for (const [name, rows] of Object.entries(datasets(plot))) view.data(name, rows).resize();
      }
      for (const [name, value] of Object.entries(signals())) view.signal(name, value);
      await view.runAsync();
    }
  }

  // Vega takes one update at a time.
  let updates = Promise.resolve();
  function updateCharts(withCurves) {
    updates = updates.then(() => showCharts(withCurves));
    return updates;
  }

  let changes = 0;
  let said = ""; // Of the last move, such as that it went to the nearest step.
  function show(withCurves, message = "") {
    changes += 1;
    said = message;
    shown.show(state, message);
    updateCharts(withCurves);
  }

  // A chart's spec, showing what is picked now.
  function current(id, spec) {
    const values = signals();
    const params = spec.params.map((param) => ({ ...param, value: values[param.name] }));
    return { ...spec, params, datasets: datasets(data.plots[id]) };
  }

  // The address

  function values() {
    const parameters = new URLSearchParams();
    if (data.models.length > 1) parameters.set("model", data.models[state.model]);
    data.lists.forEach(([noun, labels], list) => {
      if (labels.length > 1) parameters.set(noun, labels[swept.picked(state, list)]);
    });
    if (slider && state.step < swept.size) parameters.set("threshold", data.steps[state.step]);
    if (swept.isRepriced(state)) {
      for (const [cell, price] of Object.entries(state.prices)) parameters.set(`cost_${cell}`, price);
    }
    return parameters;
  }

  // Whatever the address holds is only looked up among the page's own names, or read as a number.
  function restore(parameters) {
    const messages = [];
    state = opening();
    function placeOf(name, names, usual) {
      if (names.includes(parameters.get(name))) return names.indexOf(parameters.get(name));
      if (parameters.has(name)) messages.push(`The link names a ${name} that is not in this list.`);
      return usual;
    }
    state.model = placeOf("model", data.models, state.model);
    data.lists.forEach(([noun, labels], list) => (state.segment = swept.withPick(state, list, placeOf(noun, labels, 0))));
    for (const cell of Object.keys(data.prices).filter((cell) => parameters.has(`cost_${cell}`))) {
      const price = typedNumber(parameters.get(`cost_${cell}`));
      if (Number.isFinite(price)) state.prices[cell] = price;
      else messages.push("The link has a price that is not a number.");
    }
    state.step = data.groups[state.model][0].start;
    state.step = best();
    isFollowing = true;
    if (slider && parameters.has("threshold")) {
      const { step = state.step, message } = stepFor(parameters.get("threshold"));
      isFollowing = step === state.step;
      state.step = step;
      messages.push(message);
    }
    showPriceFields();
    show(true, messages.join(" "));
  }

  const bookmark = address(restore);
  const remember = (control) => bookmark.remember(values(), control);

  // The controls

  function stepFor(text) {
    const value = typedNumber(text);
    if (Number.isNaN(value)) return { message: "A threshold is a number with a point, such as 0.43." };
    const step = swept.nearest(value);
    const isCounted = swept.thresholds[step] === value;
    return { step, message: isCounted ? "" : `${value} was not counted. This is the nearest step, ${data.steps[step]}.` };
  }

  function moveTo(step, message) {
    state.step = step;
    isFollowing = step === best();
    show(false, message);
  }

  function change(part) {
    Object.assign(state, part);
    if (isFollowing) state.step = best();
    show(true);
  }

  function showPriceFields() {
    for (const field of priceFields) {
      field.value = state.prices[field.dataset.price];
      field.removeAttribute("aria-invalid");
    }
  }

  async function copy(text) {
    const outcome = (await copyText(text)) ? `Copied: ${text}` : `The browser would not copy this: ${text}`;
    shown.say(state, `${said} ${outcome}`);
  }

  // After an event that changes the state, the address gets the new one.
  function on(id, type, act, control = id) {
    byId(id)?.addEventListener(type, (event) => {
      act(event.target);
      remember(control);
    });
  }

  const stepBy = (way) => moveTo(state.step < swept.size ? state.step + way : data.usual);
  on("model", "change", (select) => change({ model: Number(select.value) }));
  data.lists.forEach(([noun], list) => {
    on(noun, "change", (select) => change({ segment: swept.withPick(state, list, Number(select.value)) }));
  });
  slider?.addEventListener("input", () => moveTo(Number(slider.value)));
  slider?.addEventListener("change", () => remember("threshold"));
  on("lower", "click", () => stepBy(-1), "threshold");
  on("higher", "click", () => stepBy(1), "threshold");
  on("cut", "change", (field) => {
    const { step, message } = stepFor(field.value);
    moveTo(step ?? state.step, message);
  });
  on("reset", "click", () => {
    moveTo(swept.group(state).start);
    slider.focus({ preventScroll: true });
  });
  on("cheapest", "click", () => moveTo(swept.cheapest(state)));
  on("reset-prices", "click", () => {
    change({ prices: { ...data.prices } });
    showPriceFields();
  });
  for (const field of priceFields) {
    // While the text is no number, the price is the one from before the typing, and not its first digits.
    let before;
    const keep = () => (before = state.prices[field.dataset.price]);
    field.addEventListener("focus", keep);
    field.addEventListener("change", keep);
    on(field.id, "input", () => {
      const price = typedPrice(field.value);
      const isNumber = Number.isFinite(price);
      field.setAttribute("aria-invalid", !isNumber);
      change({ prices: { ...state.prices, [field.dataset.price]: isNumber ? price : before } });
      if (!isNumber) shown.say(state, "A price is a number with a point, such as 1,000 or 2.5.");
    });
    field.addEventListener("change", showPriceFields); // A field that is left shows the price in use.
  }
  byId("copy-threshold")?.addEventListener("click", () => copy(data.steps[state.step]));
  byId("copy-rule")?.addEventListener("click", () => copy(`${data.sign} ${data.steps[state.step]}`));
  byId("copy-sql")?.addEventListener("click", () => copy(swept.condition(state)));
  byId("copy-link")?.addEventListener("click", () => copy(bookmark.link(values())));
  if (!hasAddress) byId("copy-link")?.remove();

  const linked = bookmark.read();
  restore(linked);
  if (["model", "class", "segment", "threshold"].some((name) => linked.get(name))) byId("explorer").scrollIntoView();
  return { current, changes: () => changes, refresh: () => updateCharts(true) };
}
