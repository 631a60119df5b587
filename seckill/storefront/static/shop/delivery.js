// Adapts the address form and the order's total to the selected country, from the data of its <option>.

export function renderCountry() {
  const form = document.getElementById("delivery");
  const option = form?.elements.country?.selectedOptions[0];
  if (!option?.value) return;
  for (const name of ["city", "region", "postal_code"]) {
    const input = form.elements[name];
    if (option.dataset[name]) input.labels[0].textContent = option.dataset[name];
    input.closest(".field").hidden = !option.dataset[name] && !input.value;
  }
  if (!option.dataset.total || !document.getElementById("shipping-fee")) return;
  document.getElementById("shipping-fee").textContent = option.dataset.fee;
  document.getElementById("order-total").textContent = option.dataset.total;
  const totalLabel = document.getElementById("order-total-label");
  totalLabel.textContent = totalLabel.dataset.withFee;
}

addEventListener("change", renderCountry);
addEventListener("pageshow", renderCountry); // After Back, the browser restores the selection without an event.
