// The forms work without this script. It adds live progress, printing and early word of a file's size.
"use strict";

for (const button of document.querySelectorAll("[data-print]")) {
  button.hidden = false;
  button.addEventListener("click", () => window.print());
}

for (const input of document.querySelectorAll("input[data-limit]")) {
  input.addEventListener("change", () => {
    const size = [...input.files].reduce((sum, file) => sum + file.size, 0);
    input.setCustomValidity(size > Number(input.dataset.limit) ? input.dataset.tooLarge : "");
    if (input.files.length) input.reportValidity();
  });
}

// The reason for a suggestion no longer holds once another choice is made.
for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => document.getElementById(`${select.id}-why`)?.remove());
}

// Only the parts that have changed are replaced, so a screen reader says each step once.
async function follow(box) {
  try {
    const response = await fetch("/progress");
    if (response.status === 204) return location.replace(location.pathname);
    if (!response.ok) throw new Error("The app was started again, with another token.");
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of fresh.querySelectorAll("[data-part]")) {
      const shown = box.querySelector(`[data-part="${part.dataset.part}"]`);
      if (shown.innerHTML !== part.innerHTML) shown.replaceChildren(...part.childNodes);
    }
    box.hidden = false;
  } catch {
    box.hidden = true;
  }
  document.getElementById("gone").hidden = !box.hidden;
  setTimeout(follow, 500, box);
}

const progress = document.getElementById("progress");
if (progress) follow(progress);
