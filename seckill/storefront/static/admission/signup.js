// Solves the sign-up form's challenge while the visitor types. An earlier submit is deferred until it is solved.

import { solveChallenge } from "./altcha.js";

const input = document.querySelector("input[data-challenge]");
let isSubmitted = false;

function deferSubmit(event) {
  event.preventDefault();
  isSubmitted = true;
  input.form.ariaBusy = "true";
}

input.form.addEventListener("submit", deferSubmit);
input.value = await solveChallenge(JSON.parse(input.dataset.challenge));
input.form.removeEventListener("submit", deferSubmit);
if (isSubmitted) input.form.submit();
