// The explorer's figures for a state: { model, segment, step, prices }. They arrive counted and worded,
// and only a cost at the reader's own prices is worked out here.

const numeric = (text) => Number(text.replaceAll(",", "").replace("inf", "Infinity"));

// A number as a reader types or pastes it, or NaN. A comma could stand for thousands or for the point.
function typedNumber(text) {
  const bare = text.replace(/^\s*([<>]=?|[≥≤])/, "").replace("−", "-").trim().toLowerCase();
  if (/^[-+]?inf(inity)?$/.test(bare)) return bare.startsWith("-") ? -Infinity : Infinity;
  return /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/.test(bare) ? Number(bare) : NaN;
}

// A price may have commas between its thousands.
const typedPrice = (text) => typedNumber(/^\s*[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*$/.test(text) ? text.replaceAll(",", "") : text);

function decimalsFor(values) {
  if (values.every(Number.isInteger)) return 0;
  return Math.max(...values.map(Math.abs)) < 100 ? 4 : 2;
}

function sweeps(data) {
  const thresholds = data.steps.map(numeric);
  const size = thresholds.length; // As a step, it stands for the figures as decided, at no single threshold.
  const fewestFirst = (bySteps) => (data.sign.startsWith("<") ? bySteps : bySteps.reverse()); // By rows flagged.
  const group = ({ model, segment }) => data.groups[model][segment];
  const isRepriced = ({ prices }) => Object.keys(prices).some((cell) => prices[cell] !== data.prices[cell]);

  // The rows that a threshold is decided for, and that the goal is put to.
  const judged = (state) => ({ ...state, segment: state.segment % data.deciding });
  const goal = (state) => group(judged(state))?.goal;

  // `state.segment` numbers the combinations of the lists to pick from, with the first changing fastest.
  const stride = (list) => (list ? data.lists[0][1].length : 1);
  const picked = ({ segment }, list) => Math.floor(segment / stride(list)) % data.lists[list][1].length;
  const withPick = (state, list, place) => state.segment + (place - picked(state, list)) * stride(list);

  function costs(state) {
    const { texts, exact } = group(state);
    const values = (name) => (exact[name] ?? texts[data.columns.indexOf(name)]).split(" ").map(numeric);
    const parts = Object.entries(state.prices).map(([cell, price]) => values(cell).map((count) => count * price));
    if (exact.rows) parts.push(values("rows"));
    return parts[0].map((_, step) => parts.reduce((sum, part) => sum + part[step], 0));
  }

  function costTexts(state) {
    const values = costs(state);
    const digits = decimalsFor(values);
    const format = new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
    return values.map((value) => format.format(value));
  }

  // For each column, its text at each step. Null where the model has no such rows.
  function figures(state) {
    const counted = group(state);
    if (!counted) return null;
    const texts = Object.fromEntries(data.columns.map((name, k) => [name, counted.texts[k].split(" ")]));
    return isRepriced(state) ? { ...texts, [data.cost]: costTexts(state) } : texts;
  }

  // At the reader's prices, among the steps at which the goal holds. Of equals, the one that flags fewest.
  function cheapest(state) {
    if (!isRepriced(state) || !group(judged(state))) return null;
    const values = costs(judged(state));
    const holds = goal(state)?.holds;
    const isCheaper = (step, best) => values[step] < values[best] - 1e-9 * Math.abs(values[best]);
    const allowed = fewestFirst([...thresholds.keys()]).filter((step) => holds?.[step] ?? true);
    return allowed.length ? allowed.reduce((best, step) => (isCheaper(step, best) ? step : best)) : null;
  }

  function nearest(value) {
    if (thresholds.includes(value)) return thresholds.indexOf(value);
    const finite = thresholds.filter(Number.isFinite);
    const within = Math.max(finite[0], Math.min(value, finite.at(-1)));
    const distance = (step) => Math.abs(thresholds[step] - within);
    return [...thresholds.keys()].reduce((best, step) => (distance(step) < distance(best) ? step : best));
  }

  // The runs of steps at which the goal does not hold, each as its first and last.
  function unmet(state) {
    const runs = [];
    goal(state)?.holds.slice(0, size).forEach((holds, step) => {
      if (holds) return;
      if (runs.at(-1)?.[1] === step - 1) runs.at(-1)[1] = step;
      else runs.push([step, step]);
    });
    return runs;
  }

  // The points of one line. Those `outside` can carry a mark, but are no part of the line.
  function curve(texts, series, name, x, y) {
    const points = texts[y].map((text, step) => ({
      series, name, step, what: y, at: data.steps[step],
      x: x ? numeric(texts[x][step]) : data.places[step],
      y: numeric(text),
      outside: step === size || (!x && data.places[step] !== thresholds[step]),
    }));
    return fewestFirst(points.filter((point) => Number.isFinite(point.x) && Number.isFinite(point.y)));
  }

  // The picked model's line comes last, and so lies on top.
  function curves(state, { x, y, metrics, names }) {
    if (metrics) {
      const texts = figures(state);
      return texts ? metrics.flatMap((name, k) => curve(texts, k, names[k], null, name)) : [];
    }
    const otherModels = [...data.models.keys()].filter((model) => model !== state.model);
    return [...otherModels, state.model].flatMap((model) => {
      const texts = figures({ ...state, model });
      return texts ? curve(texts, model, data.models[model], x, y) : [];
    });
  }

  // The goal changes somewhere between two steps, so a shade ends halfway.
  function shades(state) {
    const between = (step, other) => (data.places[step] + (data.places[other] ?? data.places[step])) / 2;
    return unmet(state).map(([from, to]) => ({ x: between(from, from - 1), end: between(to, to + 1) }));
  }

  function condition({ model, segment, step }) {
    const template = data.sql[model][segment];
    if (!template || step === size) return null;
    return template.before + data.constants[template.constants][step] + template.after;
  }

  return {
    size, thresholds, group, picked, withPick, judged, goal, isRepriced, figures, cheapest, nearest, unmet, curves, shades, condition,
  };
}
