/** Gives each `<pre class="command">` within `root` a button that copies it. It needs no other script. */
function addCopyButtons(root) {
  for (const command of root.querySelectorAll("pre.command")) {
    const [box, button] = ["div", "button"].map((tag) => document.createElement(tag));
    box.className = "copyable";
    Object.assign(button, { type: "button", textContent: "Copy", ariaLive: "polite" });
    button.addEventListener("click", async () => (button.textContent = await copy(command)));
    button.addEventListener("blur", () => (button.textContent = "Copy"));
    command.replaceWith(box);
    box.append(command, button);
  }
}

/** Resolves to what became of the element's text. */
async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return "Copied";
  } catch {
    // A page that is served over plain HTTP has no `navigator.clipboard`.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy") ? "Copied" : "Selected";
  }
}

addCopyButtons(document);
