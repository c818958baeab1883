// Figures and times as people read them. Every time is in the browser's zone, and has its year.

export function percent(share) {
  if (share == null) return "–";
  if (share > 0.99 && share < 1) return ">99%";
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
}

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export function span(seconds, units = UNITS) {
  if (seconds == null) return "–";
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? units.at(-1);
  return `${(+(seconds / size).toFixed(1)).toLocaleString()}${unit}`;
}

// An SLA's clock may run only in working hours, and then 24 of them make no day.
export const slaSpan = (seconds, working) => span(seconds, UNITS.slice(working ? 1 : 0));

// Work is always in hours, since nobody works for 24 of them in a day.
export const workSpan = (seconds) => slaSpan(seconds >= 60 && seconds < 3600 ? 60 * Math.round(seconds / 60) : seconds, true);

export const inWorkingTime = (health, sla) => health.clocks[sla]?.working_time;

export function fromNow(time, now) {
  const seconds = (new Date(time) - new Date(now)) / 1000;
  return seconds < 0 ? `${span(-seconds)} ago` : `in ${span(seconds)}`;
}

function format(options) {
  const formatter = new Intl.DateTimeFormat(undefined, options);
  return (time) => (time ? formatter.format(new Date(time)) : "–");
}

export const when = format({ year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
export const utcDay = format({ dateStyle: "medium", timeZone: "UTC" });
export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const count = (number) => number.toLocaleString();
export const about = (number) => (number > 0 && number < 0.5 ? "<1" : count(Math.round(number)));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replace("_", " ");
export const noteBy = (name) => name && `— ${name}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`.replace(/(?<![.?])$/, ".");
