const getElement = (id) => document.getElementById(id);
const [form, caption, attention] = ["pair", "caption", "attention"].map(getElement);
let photo = null;
let controller = null;

function showStatus(text, isError = false) {
  getElement("status").textContent = text;
  getElement("status").classList.toggle("error", isError);
}

function readBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("Cannot read that file."));
    reader.readAsDataURL(blob);
  });
}

async function postPair(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body, signal }).catch(() => {
    throw new Error("The server did not answer. Check that it is still running.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function checkPair() {
  controller?.abort(); // An earlier request's result must not replace this one's.
  const { signal } = (controller = new AbortController());
  getElement("result").replaceChildren();
  attention.hidden = true;
  try {
    if (!photo) throw new Error("Choose a photo first.");
    if (photo.size > form.dataset.maxBytes) throw new Error(form.dataset.sizeMessage);
    showStatus("Checking…");
    const body = JSON.stringify({ text: caption.value, image: await readBase64(photo) });
    getElement("result").innerHTML = (await postPair("verdict", body, signal)).html;
    showStatus("");
    const map = await postPair("attention", body, signal);
    attention.firstElementChild.hidden = !map.url;
    if (map.url) attention.firstElementChild.src = map.url;
    attention.lastElementChild.textContent = map.description;
    attention.hidden = false;
  } catch (error) {
    if (!signal.aborted) showStatus(error.message, true);
  }
}

function selectPhoto(file, name = file?.name) {
  if (!file) return;
  photo = file;
  getElement("file-name").textContent = name;
  checkPair();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  checkPair();
});
caption.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  checkPair();
});
getElement("photo").addEventListener("change", ({ target }) => {
  selectPhoto(target.files[0]);
  target.value = ""; // Otherwise choosing the same file again fires no event.
});
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (event.target !== caption || event.dataTransfer.files.length) event.preventDefault();
  selectPhoto(event.dataTransfer.files[0]);
});
document.addEventListener("paste", (event) => selectPhoto(event.clipboardData.files[0]));
for (const button of getElement("examples").children) {
  button.addEventListener("click", async () => {
    caption.value = button.dataset.text;
    const response = await fetch(button.firstElementChild.src);
    selectPhoto(await response.blob(), `Example: ${button.textContent}`);
  });
}
