// getPass(slug, onProgress) requests a pass for a sale, through its challenge and waiting room if it has them.
//
// It resolves to one of these, and does not reject on a network or server error:
//   { pass, expiresIn }  the Bearer token, and its lifetime in seconds (at most 60 from a waiting room)
//   { error }            "sign_in", "unconfirmed_email", "terms", "not_found" or "csrf"; from a waiting room also
//                        "sold_out", "closed" or "limit_reached"; "busy" after MAX_CONSECUTIVE_FAILURES
//
// Until then it calls onProgress with:
//   { step: "challenge" }                       the browser is solving the challenge
//   { step: "waiting", state, place, waiting }  state: "upcoming", "open", "paused" or "all_held";
//                                               place starts at 1, and is null before the opening
//   { step: "retrying" }                        the server returned an error or timed out
//   { step: "reconnecting" }                    the connection failed
//
// On a sale with a waiting room, call it before the opening: that enters the buyer in the draw.

import { fetchJson, sleep } from "../shop/http.js";
import { solveChallenge } from "./altcha.js";

const MAX_CONSECUTIVE_FAILURES = 8; // Does not apply to a buyer with a ticket.
const MAX_BACKOFF_MS = 10_000;

export async function getPass(slug, onProgress = () => {}) {
  const baseUrl = `/api/sales/${encodeURIComponent(slug)}`;
  let ticket, solution;
  for (let failureCount = 0; ticket || failureCount < MAX_CONSECUTIVE_FAILURES; ) {
    const response = await (ticket
      ? fetchJson(`${baseUrl}/room`, { headers: { Authorization: `Bearer ${ticket}` } })
      : fetchJson(`${baseUrl}/pass`, {
          method: "POST",
          headers: { "X-CSRFToken": document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1] ?? "" },
          body: solution && new URLSearchParams({ altcha: solution }),
        }));
    if (response.pass) return { pass: response.pass, expiresIn: response.expires_in };
    if (response.ticket) {
      [ticket, solution, failureCount] = [response.ticket, undefined, 0];
      onProgress({ step: "waiting", state: response.state, place: response.place, waiting: response.waiting });
      await sleep(response.retry_after * 1000, 1);
      continue;
    }
    failureCount += 1;
    if (response.code === "challenge") {
      onProgress({ step: "challenge" });
      solution = await solveChallenge(response.challenge);
    } else if (response.code === "rejoin" || response.code === "bad_pass") {
      [ticket, failureCount] = [undefined, 0];
    } else if (response.code === "busy" || response.code === "too_fast") {
      onProgress({ step: response.isNetworkError ? "reconnecting" : "retrying" });
      await sleep(Math.min(1000 * 1.5 ** (failureCount - 1), MAX_BACKOFF_MS), 1);
    } else if (response.code !== "csrf" || failureCount === MAX_CONSECUTIVE_FAILURES) {
      return { error: response.code }; // "csrf" is retried, because that response sets the cookie.
    }
  }
  return { error: "busy" };
}
