// The sale page's variant picker. A plain sale has one variant, named "", and no radio buttons.

import { setText } from "./clock.js";

export const picker = document.getElementById("variants");
const list = picker.querySelector("div");
const getInputs = () => [...list.querySelectorAll("input")];

export const getSelectedVariant = () => list.querySelector(":checked")?.value ?? "";
export const isSelectedVariantSoldOut = () => list.querySelector(":checked")?.parentElement.dataset.units === "0";

export function selectVariant(name) {
  for (const input of getInputs()) input.checked = input.value === name;
}

export function renderVariants(statusVariants) {
  const variants = statusVariants.filter(({ name }) => name);
  const names = variants.map(({ name }) => name);
  // Staff can replace the variants until the sale opens, while buyers already have the page open.
  if (JSON.stringify(names) !== JSON.stringify(getInputs().map((input) => input.value))) {
    const selectedName = getSelectedVariant();
    list.replaceChildren(...names.map(createOption));
    selectVariant(selectedName);
    picker.hidden = !names.length;
  }
  for (const [index, option] of [...list.children].entries()) {
    option.dataset.units = variants[index].units_left;
    setText(option.querySelector("[data-left]"), variants[index].units_left);
  }
}

function createOption(name) {
  const option = document.getElementById("variant-option").content.firstElementChild.cloneNode(true);
  option.querySelector("input").value = option.querySelector("strong").textContent = name;
  return option;
}
