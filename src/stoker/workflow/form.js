// Composes the command from the fields that differ from what they were.
const command = document.getElementById("command");
const fields = document.querySelectorAll("[data-kind]");
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function wordsOf({ name, value, checked, dataset }) {
  if (dataset.kind === "switch") return checked ? [name] : [];
  if (value === dataset.was) return [];
  return dataset.kind === "option" ? [`${name}=${value}`] : [name, value];
}

function compose() {
  command.textContent = [command.dataset.start, ...[...fields].flatMap(wordsOf).map(quoted)].join(" ");
}

for (const event of ["input", "change"]) document.addEventListener(event, compose);
document.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("copy").addEventListener("click", () => {
  getSelection().selectAllChildren(command);
  navigator.clipboard?.writeText(command.textContent).catch(() => {});
});
compose();
