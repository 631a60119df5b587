// Runs on every page. It applies what a publicly cached page cannot contain: time zone, sign-in and language.

import { localizeTimes } from "./clock.js";

const getCookie = (name) => document.cookie.match(`(?:^|; )${name}=([\\w-]+)`)?.[1];

localizeTimes();

if (document.querySelector("[data-public]")) {
  for (const link of document.querySelectorAll("[data-signed]")) {
    link.hidden = link.dataset.signed !== (getCookie("signed_in") ? "in" : "out");
  }
  const language = getCookie("django_language") ?? document.documentElement.lang;
  if (language !== document.documentElement.lang && !new URLSearchParams(location.search).has("lang")) {
    location.replace(`?lang=${language}`);
  }
}

// A double click would submit a form twice and display the second response, such as "challenge already used".
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.form?.method === "post" && event.target.type === "submit") event.preventDefault();
});
