const getElement = (id) => document.getElementById(id);
const [form, caption, preview, result] = ["pair", "caption", "preview", "result"].map(getElement);
const attention = getElement("attention"); // Null if no model has an attention map.
let photo = null;
let exampleCaption = null; // The caption of `photo`, if `photo` is an example.
let controller = new AbortController();

function showStatus(text, className = "") {
  Object.assign(getElement("status"), { textContent: text, className });
}

// Every change of an input calls this, so a verdict on screen always belongs to the inputs.
function clearVerdict(statusText) {
  controller.abort();
  controller = new AbortController();
  result.replaceChildren();
  if (attention) attention.hidden = true;
  showStatus(statusText);
}

function readBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`Cannot read ${file.name}: ${reader.error.message}`));
    reader.readAsDataURL(file);
  });
}

async function postPair(path, body, abortSignal) {
  const { timeoutSeconds } = form.dataset;
  const timeout = AbortSignal.timeout(1000 * timeoutSeconds);
  const signal = AbortSignal.any([abortSignal, timeout]);
  const headers = { "Content-Type": "application/json" };
  let response, text;
  try {
    response = await fetch(path, { method: "POST", headers, body, signal });
    text = await response.text();
  } catch {
    const limit = timeout.aborted ? ` within ${timeoutSeconds} seconds` : "";
    throw new Error(`The server did not answer${limit}. Check that it is running, and try again.`);
  }
  abortSignal.throwIfAborted();
  if (!response.ok) throw new Error(text);
  return JSON.parse(text);
}

async function checkPair() {
  clearVerdict("Checking…");
  const { signal } = controller;
  try {
    if (!photo) throw new Error("Choose a photo first.");
    const { maxBytes } = form.dataset;
    if (photo.size > maxBytes) throw new Error(`${photo.name} is over the limit of ${maxBytes / 1e6} MB.`);
    const body = JSON.stringify({ name: photo.name, text: caption.value, image: await readBase64(photo) });
    result.innerHTML = (await postPair("verdict", body, signal)).html;
    const [headline, reason] = result.querySelector(".headline").children;
    showStatus(`${headline.textContent}. ${reason.textContent}`, "announcement");
    result.scrollIntoView({ block: "nearest" });
    if (!attention) return;
    attention.firstElementChild.src = (await postPair("attention", body, signal)).url;
    attention.hidden = false;
  } catch (error) {
    if (!signal.aborted) showStatus(error.message, "error");
  }
}

function setPhoto(file) {
  photo = file;
  getElement("file-name").textContent = file.name;
  URL.revokeObjectURL(preview.src);
  Object.assign(preview, { src: URL.createObjectURL(file), hidden: false });
}

function selectUpload(file) {
  if (!file) return;
  if (caption.value === exampleCaption) caption.value = "";
  exampleCaption = null;
  setPhoto(file);
  clearVerdict(`${caption.value ? "Confirm that the caption is this photo's" : "Add the photo's caption"}, then press Check.`);
  caption.focus();
}

function selectExample(button) {
  const base64 = button.firstElementChild.src.split(",")[1];
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  setPhoto(new File([bytes], `Example: ${button.textContent}`, { type: "image/jpeg" }));
  caption.value = exampleCaption = button.dataset.text;
  checkPair();
}

preview.addEventListener("error", () => (preview.hidden = true)); // Most browsers cannot show HEIC.
form.addEventListener("submit", (event) => {
  event.preventDefault();
  checkPair();
});
caption.addEventListener("input", () => clearVerdict(photo ? "Press Check to judge the photo with this caption." : ""));
caption.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  checkPair();
});
getElement("photo").addEventListener("change", ({ target }) => {
  selectUpload(target.files[0]);
  target.value = ""; // Otherwise choosing the same file again fires no event.
});
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (event.target !== caption || event.dataTransfer.files.length) event.preventDefault();
  selectUpload(event.dataTransfer.files[0]);
});
document.addEventListener("paste", (event) => {
  const [file] = event.clipboardData.files;
  const text = event.clipboardData.getData("text/plain").trim();
  // Word processors add a picture to copied text, and file managers add the name to a copied file.
  const isText = text && text !== file?.name && (photo || event.target === caption);
  if (!file || isText) return;
  event.preventDefault();
  selectUpload(file);
});
for (const button of getElement("examples").children) {
  button.addEventListener("click", () => selectExample(button));
}
