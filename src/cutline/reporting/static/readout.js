// Writes the explorer's state into its controls, its figures and its lines of text. All of it goes in as text.

function readout(data, swept) {
  const slider = byId("threshold");
  const along = (step) => `${(100 * step) / Math.max(swept.size - 1, 1)}%`;

  function showFigures(state) {
    const texts = swept.figures(state);
    for (const cell of document.querySelectorAll("[data-column]")) {
      cell.textContent = texts?.[cell.dataset.column][state.step] ?? data.undefined;
    }
    for (const row of byId("matrix").tBodies[0].rows) {
      const cells = [...row.querySelectorAll("[data-column]")];
      const counts = cells.map((cell) => numeric(cell.textContent));
      cells.forEach((cell, k) => cell.parentNode.style.setProperty("--share", counts[k] / (counts[0] + counts[1]) || 0));
    }
    byId("explorer").style.setProperty("--model", data.colours[state.model]);
  }

  function showMark(id, step) {
    const mark = byId(id);
    mark.hidden = step === null || step === swept.size;
    if (!mark.hidden) mark.style.left = along(step);
  }

  function showThreshold(state) {
    const group = swept.group(state);
    const isSingle = state.step < swept.size;
    slider.value = isSingle ? state.step : data.usual;
    slider.classList.toggle("unset", !isSingle);
    slider.setAttribute("aria-valuetext", data.steps[state.step] ?? "no single threshold");
    Object.assign(byId("cut"), { value: data.steps[state.step] ?? "", placeholder: "none" });
    byId("lower").disabled = state.step === 0;
    byId("higher").disabled = state.step === swept.size - 1;
    byId("copy-threshold").disabled = !isSingle;
    byId("copy-rule").disabled = !isSingle;
    byId("copy-sql").disabled = !swept.condition(state);
    byId("copy-sql").hidden = !data.sql[state.model][state.segment];
    byId("reset").hidden = !group;
    showMark("decided-mark", group?.start ?? null);
    showMark("cheapest-mark", swept.cheapest(state));
    if (!group) return;
    const decided = data.steps[group.start] ?? (group.origin.startsWith("Top") ? null : "by segment");
    byId("reset").textContent = decided === null ? group.origin : `${group.origin}: ${decided}`;
    byId("reset").classList.toggle("marked", group.start < swept.size);
    byId("reset").disabled = state.step === group.start;
  }

  // Words for the rows that the goal is put to, where they are not the ones that are picked.
  const judgedRows = (state) => (swept.judged(state).segment === state.segment ? "" : " on all rows");

  function showGoal(state) {
    const goal = swept.goal(state);
    if (!byId("goal") || !goal) return;
    const holds = goal.holds[state.step];
    const verdict = document.createElement("b");
    verdict.className = holds ? "good" : "bad";
    verdict.textContent = `The goal ${holds ? "holds" : "does not hold"}${judgedRows(state)}:`;
    const named = goal.conditions.filter((condition) => holds || !condition.holds[state.step]);
    const reasons = named.map(({ text, sides }) => `${text}, at ${sides[state.step]}`);
    byId("goal").replaceChildren(verdict, ` ${reasons.join("; ")}.`);
    const stops = swept.unmet(state).flatMap(([from, to]) => {
      const start = along(from - 0.5);
      const end = along(to + 0.5);
      return [`transparent ${start}`, `var(--unmet) ${start} ${end}`, `transparent ${end}`];
    });
    byId("rail").style.backgroundImage = stops.length ? `linear-gradient(to right, ${stops})` : "none";
  }

  function showPrices(state) {
    if (!byId("priced")) return;
    const isRepriced = swept.isRepriced(state);
    const step = swept.cheapest(state);
    byId("reset-prices").hidden = !isRepriced;
    byId("cheapest").hidden = step === null || step === state.step;
    byId("priced").className = isRepriced ? "" : "note hint";
    byId("priced").textContent = isRepriced ? repriced(state, step) : "Change a price to see the cheapest threshold move.";
  }

  function repriced(state, step) {
    const rest = "The rest of the page keeps the report's prices.";
    if (!swept.group(state)) return rest;
    if (step === null) return `The goal holds at no step. ${rest}`;
    const cheapest = swept.goal(state) ? "cheapest step that meets the goal" : "cheapest step";
    const cost = swept.figures(swept.judged(state))[data.cost][step];
    return `▽ At these prices the ${cheapest}${judgedRows(state)} is ${data.steps[step]}, with a cost of ${cost}. ${data.caveat} ${rest}`;
  }

  // What a reader could take amiss in this state.
  function remark(state) {
    const texts = swept.figures(state);
    if (!texts) return `${data.models[state.model]} has no rows in ${data.segments[state.segment]}.`;
    if (!slider) return "";
    const group = swept.group(state);
    if (state.step === swept.size) return `${data.rule} Move the slider to try one threshold instead.`;
    const isNone = (cells) => cells.every((cell) => !numeric(texts[cell][state.step]));
    if (isNone(["tp", "fp"])) return "This threshold flags nothing.";
    if (isNone(["fn", "tn"])) return "This threshold flags everything.";
    if (group.start < swept.size) return "";
    if (group.origin === "Top class") return "The class is flagged by its own score here, and not by being the top one.";
    return "One threshold applies here to all these rows.";
  }

  function say(state, message) {
    byId("notice").textContent = [message, remark(state)].join(" ").trim();
  }

  function show(state, message) {
    if (byId("model")) byId("model").value = state.model;
    data.lists.forEach(([noun], list) => {
      if (byId(noun)) byId(noun).value = swept.picked(state, list);
    });
    showFigures(state);
    if (slider) {
      showThreshold(state);
      showGoal(state);
      showPrices(state);
    }
    say(state, message);
  }

  return { show, say };
}
