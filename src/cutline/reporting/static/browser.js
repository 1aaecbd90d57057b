// What the page asks of the browser: its address, the clipboard, and saving a file.

const byId = (id) => document.getElementById(id);

// In a notebook's frame the page has no address of its own.
const hasAddress = location.protocol !== "about:";

const SAME_MOVE = 1000; // Changes to one control within so many milliseconds are one step for Back.
const WRITE_EVERY = 120; // Browsers refuse a page that rewrites its address too often.

// Keeps names and values in the address's fragment. `restore` gets them back after Back or a new fragment.
function address(restore) {
  const read = () => new URLSearchParams(location.hash.slice(1));
  let last = { control: null, time: 0 };
  let pending = null;

  function write() {
    if (pending !== null) history.replaceState(null, "", pending);
    pending = null;
  }

  function remember(values, control) {
    const fragment = `#${values}`;
    if (!hasAddress || fragment === (pending ?? location.hash)) return;
    const time = performance.now();
    if (control === last.control && time - last.time < SAME_MOVE) {
      if (pending === null) setTimeout(write, WRITE_EVERY);
      pending = fragment;
    } else {
      write();
      history.pushState(null, "", fragment);
    }
    last = { control, time };
  }

  addEventListener("popstate", () => {
    pending = null;
    last = { control: null, time: 0 };
    restore(read());
  });
  return { read, remember, link: (values) => `${location.href.split("#")[0]}#${values}` };
}

// Gives whether it worked. A notebook's frame is refused the clipboard, but may copy what is selected.
async function copyText(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (isCopied) return true;
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

function saveFile(name, text, type) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let k = 0; k < text.length; k += 1) bytes[k] = text.charCodeAt(k);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
