// Draws the Altair charts at the width that the page gives them.

const LEAST_PANEL = 225;
const MOST_WIDTH = 560;
const AXIS_ROOM = 62;
const TWO_FIXED_PANELS = 860;
const TEXT = {
  font: getComputedStyle(document.body).fontFamily,
  axis: { labelFontSize: 11, titleFontSize: 12 },
  header: { labelFontSize: 12, labelLineHeight: 14 },
  title: { fontSize: 14 },
  text: { fontSize: 12 },
};

// A label that is wider than its panel would widen the drawing, and the page would then shrink all of it.
function withLabelsWithin(spec, width) {
  const within = (name, value) => (name === "labelLimit" && value > width ? width : value);
  return JSON.parse(JSON.stringify(spec, within));
}

function fitted(spec, room) {
  if (spec.usermeta?.fixed) return spec.facet && room < TWO_FIXED_PANELS ? { ...spec, columns: 1 } : spec;
  if (!spec.facet) {
    const width = Math.min(room, MOST_WIDTH);
    return { ...withLabelsWithin(spec, width - AXIS_ROOM), width, autosize: { type: "fit-x", contains: "padding" } };
  }
  const columns = Math.max(1, Math.min(spec.columns, Math.floor(room / LEAST_PANEL)));
  const width = Math.floor((room - AXIS_ROOM - (columns - 1) * spec.spacing) / columns);
  const limited = withLabelsWithin(spec, width + spec.spacing / 2);
  return { ...limited, columns, spec: { ...limited.spec, width } };
}

// Each chart's element, and its view and width as last drawn.
const drawn = new Map();

async function draw(element, spec) {
  const width = element.clientWidth;
  if (!width || drawn.get(element)?.width === width) return;
  drawn.get(element)?.finalize();
  const patch = (compiled) => ({ ...compiled, legends: [] }); // The page has legends of its own.
  // The element has a label, and the tables have the figures.
  const config = { aria: false, padding: 8, background: "transparent", ...TEXT };
  const options = { actions: false, renderer: "svg", defaultStyle: false, config, patch };
  const { view, finalize } = await vegaEmbed(element, fitted(spec, width), options);
  drawn.set(element, { view, finalize, width });
}
