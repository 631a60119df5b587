// The server's clock, and the display of times. The device's clock may be wrong, so it only measures intervals.

let offsetMs = -Infinity;

// Returns -Infinity until the first response.
export const getServerTime = () => Date.now() + offsetMs;

// `serverTime` was read at most `roundTripMs` ago. The offset starts at the lower bound of that range and
// changes only when a later range excludes it, so that a slow response does not make a countdown jump.
export function syncClock(serverTime, roundTripMs) {
  const minOffsetMs = Date.parse(serverTime) - Date.now();
  offsetMs = Math.min(Math.max(offsetMs, minOffsetMs), minOffsetMs + roundTripMs);
}

export function renderCountdown(countdown, deadline) {
  const digits = countdown.querySelector(".digits");
  const seconds = Math.max(0, Math.ceil((Date.parse(deadline) - getServerTime()) / 1000));
  const parts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  parts.forEach((part, index) => {
    digits.children[index].hidden = seconds < [86400, 3600, 0, 0][index];
    setText(digits.children[index].firstChild, String(part).padStart(index ? 2 : 1, "0"));
  });
  countdown.hidden = digits.hidden = false;
}

// Skips an unchanged text, because assigning it would clear the user's selection.
export function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

// Names the zone by its UTC offset, because abbreviations such as CST and IST are ambiguous.
const timeFormat = new Intl.DateTimeFormat(document.documentElement.lang, {
  year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "shortOffset",
});

export const formatTime = (time) => timeFormat.format(new Date(time));

export function localizeTimes() {
  for (const time of document.querySelectorAll("time")) setText(time, formatTime(time.dateTime));
}
