// Draws the Altair charts at the width that the page gives them.

const LEAST_PANEL = 225;
const MOST_WIDTH = 560;
const AXIS_ROOM = 62;

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function fitted(spec, width) {
  if (spec.usermeta?.fixed) return spec;
  if (!spec.facet) return { ...spec, width: Math.min(width, MOST_WIDTH), autosize: { type: "fit-x", contains: "padding" } };
  const columns = Math.max(1, Math.min(spec.columns, Math.floor(width / LEAST_PANEL)));
  const gaps = (columns - 1) * spec.spacing;
  return { ...spec, columns, spec: { ...spec.spec, width: Math.floor((width - AXIS_ROOM - gaps) / columns) } };
}

// Each chart's element, and its view and width as last drawn.
const drawn = new Map();

async function draw(element, spec) {
  const width = element.clientWidth;
  if (!width || drawn.get(element)?.width === width) return;
  drawn.get(element)?.finalize();
  const patch = (compiled) => ({ ...compiled, legends: [] }); // The page has legends of its own.
  const config = { aria: false, padding: 8 }; // The element has a label, and the tables have the figures.
  const options = { actions: false, renderer: "svg", defaultStyle: false, config, patch };
  const { view, finalize } = await vegaEmbed(element, fitted(spec, width), options);
  drawn.set(element, { view, finalize, width });
}
